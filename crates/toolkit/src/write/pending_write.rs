//! Orders the multi-request writes of recipes before the releases that follow them.

use zk_recipes_connection::{PendingWriteGuard, WriteClass, WriteSequence};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Client, Result};

use crate::task::spawn_eager;

/// Registers a call that has begun and can still submit requests. Releases wait until it is dropped, as they do for
/// a request. [`run`](Self::run) makes that independent of whether the caller is polled.
#[derive(Debug)]
pub struct PendingWrite(PendingWriteGuard);

impl PendingWrite {
    /// Begins the write now.
    pub fn begin(client: &Client) -> Self {
        Self(client.connection().begin_write(WriteClass::Compound, None))
    }

    /// Begins an acknowledgement: the write that ends the hold on a queue's item.
    pub(crate) fn begin_ack(client: &Client) -> Self {
        Self(client.connection().begin_write(WriteClass::InnerRelease, None))
    }

    /// Runs `work`, which finishes this write, after the writes from `since` onward that it depends on.
    pub(crate) async fn run_after<T: Clone + Send + Sync + 'static>(
        self,
        client: &Client,
        since: WriteSequence,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let work = async move {
            self.0.wait_for_dependencies(since, None).await;
            work.await
        };
        spawn_eager(client, work).await
    }

    /// Runs `work`, which finishes this write, whether or not the caller keeps polling. Dropping
    /// the future drops `work`.
    ///
    /// # Errors
    /// Those of `work`, and if the client has no runtime.
    pub async fn run<T: Clone + Send + Sync + 'static>(
        self,
        client: &Client,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.run_after(client, WriteSequence::END, work).await
    }
}
