use tokio::sync::mpsc;
use zk_recipes::iter::{Children, Iter};
use zk_recipes::{
    Cache, CacheEvent, CacheListener, CacheStats, CacheStatus, Client, ErrorKind, ListenerContext,
    ListenerHandle, NodeCache, NodeCacheBuilder, PathChildrenCache, Problem, Selector, Snapshot,
    StartMode, Subscription, TreeCache, WatchMode, ZPath, Znode, async_trait, listener_fn,
    selector_fn,
};

use super::{MINUTE, Outcome, run};

struct Roster(mpsc::Sender<String>);

#[async_trait]
impl CacheListener for Roster {
    async fn on_event(&mut self, event: CacheEvent, cx: &ListenerContext) {
        let line = match &event {
            CacheEvent::ChildAdded { node, .. } => format!("+{}", node.path().name()),
            CacheEvent::ChildUpdated { old, new, .. } => format!("{}", old.path() == new.path()),
            CacheEvent::ChildRemoved { node, .. } => format!("-{}", node.path().name()),
            CacheEvent::Initialized => {
                format!("{} {}", cx.client().namespace(), cx.snapshot().len())
            }
            CacheEvent::ConnectionSuspended
            | CacheEvent::ConnectionLost
            | CacheEvent::ConnectionReconnected
            | CacheEvent::Resynced
            | CacheEvent::Lagged => event.name().to_owned(),
            _ => return,
        };
        let _ = self.0.send(line).await;
    }
}

struct Shallow;

impl Selector for Shallow {
    fn includes(&self, path: &ZPath) -> bool {
        path.name() != "hidden"
    }

    fn descends_into(&self, path: &ZPath) -> bool {
        path.name() != "closed"
    }
}

#[tokio::test]
async fn a_node_cache_with_every_option() -> Outcome {
    run("node-cache", async |client| {
        let builder: NodeCacheBuilder = NodeCache::builder(&client, "/flag")
            .listener(listener_fn(drop))
            .start_mode(StartMode::BuildInitialCache)
            .compressed(true)
            .cache_data(true)
            .create_parents(true)
            .refresh_every(MINUTE)
            .max_inflated_size(100)
            .max_nodes(10)
            .max_bytes(1000)
            .max_backlog_bytes(1 << 20);
        let flag = builder.start().await?;
        let stat = client.set("/flag", "on").compressed().await?;
        flag.sync().await?;
        let node: Znode = flag.current().ok_or("no node")?;
        assert_eq!((node.data(), node.version()), (Some(&b"on"[..]), 1));
        assert_eq!((node.czxid(), node.mzxid()), (stat.czxid(), stat.mzxid()));
        assert_eq!((node.ctime(), node.mtime()), (stat.ctime(), stat.mtime()));
        assert_eq!(node.ephemeral_owner(), None);

        client.set("/flag", b"\x1f\x8b is a broken gzip").await?;
        flag.refresh().await?;
        let problem: Problem = flag.snapshot().problems().next().cloned().ok_or("no problem")?;
        assert_eq!((problem.path(), problem.error().kind()), (flag.path(), ErrorKind::InvalidData));
        let cache: Cache = flag.into();
        cache.close().await;
        assert_eq!(cache.snapshot().status(), CacheStatus::Closed);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_children_cache_with_listeners_and_streams() -> Outcome {
    run("children-cache", async |client| {
        client.create("/workers/w1", "").with_parents().await?;
        let (lines, mut heard) = mpsc::channel(8);
        let workers =
            PathChildrenCache::builder(&client, "/workers").listener(Roster(lines)).start().await?;
        assert_eq!(heard.recv().await.as_deref(), Some("+w1"));
        assert_eq!(heard.recv().await.as_deref(), Some("/children-cache 1"));
        let handle: ListenerHandle = workers.add_listener(listener_fn(|_event| ()));
        handle.remove();

        let mut replay: Subscription = workers.subscribe();
        let (before, mut changes) = workers.snapshot_and_subscribe();
        assert_eq!(replay.next().await, workers.child("w1").map(CacheEvent::child_added));
        client.delete("/workers/w1").await?;
        let after: Snapshot = workers.wait_until(Snapshot::is_empty).await?;
        assert!(after.revision() > before.revision() && after.stale_since().is_none());
        let event = futures_util::StreamExt::next(&mut changes).await.ok_or("no event")?;
        assert_eq!((event.name(), event.node()), ("CHILD_REMOVED", before.get("/workers/w1")));

        let stats: CacheStats = workers.stats();
        assert_eq!((stats.nodes(), stats.bytes(), stats.resyncs()), (0, 0, 0));
        assert!(matches!(stats.watch_mode(), Some(WatchMode::Persistent | WatchMode::OneShot)));
        let is_current = |s: &zk_recipes::SubscriberStats| {
            s.lags() == 0 && !s.is_lagging() && s.backlog_bytes() < 1 << 20
        };
        assert!(stats.subscribers().iter().all(is_current));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn tree_caches_with_selectors() -> Outcome {
    run("tree-cache", async |client| {
        for path in ["/t/closed/x", "/t/hidden", "/t/open/x/y"] {
            client.ensure_path(path).await?;
        }
        let tree = TreeCache::builder(&client, "/t").max_depth(2).selector(Shallow);
        let tree = tree.start_mode(StartMode::Normal).start().await?;
        tree.ready().await?;
        let snapshot = tree.consistent_snapshot().ok_or("not consistent")?;
        let (all, children): (Iter<'_>, Children<'_>) = (snapshot.iter(), snapshot.children("/t"));
        assert_eq!((all.len(), (&snapshot).into_iter().count()), (4, 4));
        assert_eq!(tree.children("/t"), children.cloned().collect::<Vec<_>>());
        assert!(tree.get("/t/open/x").is_some() && snapshot.status() == CacheStatus::Live);

        let root = TreeCache::builder(&client, "/t").selector(selector_fn(|_| false));
        let root = root.start_mode(StartMode::PostInitializedEvent).start().await?;
        assert_eq!(root.wait_until(|now| now.status() != CacheStatus::Loading).await?.len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_listener_is_tested_with_no_server() -> Outcome {
    let cx = ListenerContext::new(&Client::builder("127.0.0.1:1").build()?);
    let (node, (lines, mut heard)) = (Znode::new(ZPath::new("/w1")?, "idle"), mpsc::channel(8));
    let mut roster = Roster(lines);
    roster.on_event(CacheEvent::child_updated(node.clone(), node.clone()), &cx).await;
    roster.on_event(CacheEvent::child_removed(node), &cx).await;
    assert_eq!([heard.try_recv()?, heard.try_recv()?], ["true", "-w1"]);
    Ok(())
}
