//! A cache of any kind, behind one set of methods.

use futures_util::stream::{BoxStream, StreamExt};
use tempfile::TempDir;
use zk_recipes::*;
use zk_recipes_tests::EventRecorder;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bytes,
    Typed,
    FromFile,
}

/// Starts a cache of the calling module's `KIND`.
macro_rules! start {
    ($context:ident, $cache:ident, $path:expr $(, $option:ident($value:expr))*) => {{
        let builder = |client| $cache::builder(client, $path)$(.$option($value))*;
        match KIND {
            Kind::Bytes => Subject::Bytes(builder(&$context.client).start().await.unwrap().into(), None),
            Kind::Typed => {
                let copy = |node: &Znode| Ok::<_, Error>(node.data().map(<[u8]>::to_vec));
                Subject::Typed(builder(&$context.client).decode(copy).start().await.unwrap())
            }
            Kind::FromFile => {
                let directory = tempfile::tempdir().unwrap();
                let file = directory.path().join("file");
                let earlier = builder(&$context.admin).snapshot_file(&file).start().await.unwrap();
                with_timeout(earlier.ready()).await.unwrap();
                earlier.close().await;
                let cache = builder(&$context.client).snapshot_file(&file).start().await.unwrap();
                assert_ne!(cache.snapshot().status(), CacheStatus::Loading);
                Subject::Bytes(cache.into(), Some(directory))
            }
        }
    }};
}

/// The values of a typed one are copies of the data. It is used through its typed methods, and each
/// value that they give is checked.
pub(super) enum Subject {
    Bytes(Cache, #[allow(dead_code, reason = "it keeps the directory")] Option<TempDir>),
    Typed(TypedCache<Vec<u8>>),
}

fn check_snapshot(snapshot: &TypedSnapshot<Vec<u8>>) -> Snapshot {
    assert!(
        snapshot
            .iter()
            .map(|(_, value)| Some(&value[..]))
            .eq(snapshot.raw().iter().map(Znode::data))
    );
    snapshot.raw().clone()
}

fn check_event(event: TypedEvent<Vec<u8>>) -> CacheEvent {
    assert!(event.node().is_none_or(|node| node.data() == Some(node.value())));
    event.raw()
}

impl Subject {
    pub(super) fn snapshot(&self) -> Snapshot {
        match self {
            Self::Bytes(cache, _) => cache.snapshot(),
            Self::Typed(cache) => check_snapshot(&cache.snapshot()),
        }
    }

    pub(super) fn consistent_snapshot(&self) -> Option<Snapshot> {
        match self {
            Self::Bytes(cache, _) => cache.consistent_snapshot(),
            Self::Typed(cache) => cache.consistent_snapshot().as_ref().map(check_snapshot),
        }
    }

    pub(super) async fn wait_until(
        &self,
        mut condition: impl FnMut(&Snapshot) -> bool,
    ) -> Result<()> {
        match self {
            Self::Bytes(cache, _) => cache.wait_until(condition).await.map(drop),
            Self::Typed(cache) => {
                cache.wait_until(|now| condition(&check_snapshot(now))).await.map(drop)
            }
        }
    }

    pub(super) fn subscribe(&self) -> BoxStream<'static, CacheEvent> {
        match self {
            Self::Bytes(cache, _) => cache.subscribe().boxed(),
            Self::Typed(cache) => cache.subscribe().map(check_event).boxed(),
        }
    }

    pub(super) fn snapshot_and_subscribe(&self) -> (Snapshot, BoxStream<'static, CacheEvent>) {
        match self {
            Self::Bytes(cache, _) => {
                let (snapshot, events) = cache.snapshot_and_subscribe();
                (snapshot, events.boxed())
            }
            Self::Typed(cache) => {
                let (snapshot, events) = cache.snapshot_and_subscribe();
                (check_snapshot(&snapshot), events.map(check_event).boxed())
            }
        }
    }

    pub(super) fn add_listener(&self, listener: impl CacheListener) {
        struct AsTyped<L>(L);

        #[async_trait]
        impl<L: CacheListener> TypedListener<Vec<u8>> for AsTyped<L> {
            async fn on_event(
                &mut self,
                event: TypedEvent<Vec<u8>>,
                cx: &TypedListenerContext<Vec<u8>>,
            ) {
                let cx = ListenerContext::new(cx.client()).with_snapshot(cx.snapshot().raw());
                self.0.on_event(check_event(event), &cx).await;
            }
        }

        match self {
            Self::Bytes(cache, _) => cache.add_listener(listener),
            Self::Typed(cache) => cache.add_listener(AsTyped(listener)),
        };
    }

    pub(super) fn recorder(&self) -> EventRecorder {
        let (listener, recorder) = EventRecorder::listener();
        self.add_listener(listener);
        recorder
    }

    pub(super) async fn recorder_after_load(&self) -> EventRecorder {
        let mut recorder = self.recorder();
        recorder.until("INITIALIZED").await;
        recorder
    }
}

impl std::ops::Deref for Subject {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        match self {
            Self::Bytes(cache, _) => cache,
            Self::Typed(cache) => cache,
        }
    }
}
