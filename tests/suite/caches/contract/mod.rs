//! Each line of `docs/cache-contract.md`, on a real server: for a cache of bytes, a typed one, and one
//! that has started from a snapshot file.

#[macro_use]
mod subject;

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use zk_recipes::*;
use zk_recipes_tests::*;

pub(crate) async fn tree(context: &TestContext, path: &str) -> (TreeCache, EventRecorder) {
    let cache = TreeCache::builder(&context.client, path).start().await.unwrap();
    let recorder = EventRecorder::after_load(&cache).await;
    (cache, recorder)
}

pub(crate) async fn wait_for_status(cache: &Cache, status: CacheStatus) -> Snapshot {
    with_timeout(cache.wait_until(|snapshot| snapshot.status() == status)).await.unwrap()
}

/// Handles one event for each permit, and passes it on.
pub(crate) struct GatedListener(
    pub(crate) Arc<Semaphore>,
    pub(crate) mpsc::UnboundedSender<CacheEvent>,
);

#[async_trait]
impl CacheListener for GatedListener {
    async fn on_event(&mut self, event: CacheEvent, _: &ListenerContext) {
        self.0.acquire().await.unwrap().forget();
        let _ = self.1.send(event);
    }
}

mod bytes {
    const KIND: super::subject::Kind = super::subject::Kind::Bytes;
    include!("lines.rs");
}

mod typed {
    const KIND: super::subject::Kind = super::subject::Kind::Typed;
    include!("lines.rs");
}

mod from_a_file {
    const KIND: super::subject::Kind = super::subject::Kind::FromFile;
    include!("lines.rs");
}
