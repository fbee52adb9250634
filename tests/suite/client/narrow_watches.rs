//! Each subscriber of a path gets the narrowest sufficient watch, whatever other subscribers the
//! path has.

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::caches::costs::measure_received_bytes;

/// Returns the client's traffic during 2,000 writes to a deep node. Their notifications would take
/// 100 KB.
async fn measure_write_traffic(context: &TestContext) -> u64 {
    let writes = async {
        context.admin.transaction((0..2000).map(|_| Op::set("/top/mid/low/x", ""))).await.unwrap();
        context.client.exists("/").await.unwrap();
    };
    measure_received_bytes(context, writes).await
}

async fn wait_until_loaded(cache: impl Into<Cache>) -> Cache {
    let cache = cache.into();
    with_timeout(cache.ready()).await.unwrap();
    cache
}

#[tokio::test]
async fn deep_writes_send_no_notifications_to_a_narrow_watch() {
    let context = TestContext::new().await;
    let client = &context.client;
    context.put("/top/mid/low/x").await;
    let caches = [
        wait_until_loaded(NodeCache::builder(client, "/top").start().await.unwrap()).await,
        wait_until_loaded(
            PathChildrenCache::builder(client, "/top").names_only().start().await.unwrap(),
        )
        .await,
        wait_until_loaded(
            PathChildrenCache::builder(client, "/top").watch_each_node(true).start().await.unwrap(),
        )
        .await,
        wait_until_loaded(
            TreeCache::builder(client, "/top")
                .max_depth(2)
                .watch_each_node(true)
                .start()
                .await
                .unwrap(),
        )
        .await,
    ];
    let _stream = client.watch("/top/mid").await.unwrap();
    let mut watcher = client.children("/top/mid").watch().await.unwrap().1;
    let mut absent = Box::pin(client.wait_until_absent("/top/mid/low"));
    assert!((&mut watcher).now_or_never().is_none() && (&mut absent).now_or_never().is_none());
    caches[0].sync().await.unwrap();
    assert!(measure_write_traffic(&context).await < 2000);

    // A recursive watch lasts only as long as its subscriber.
    let whole = wait_until_loaded(TreeCache::builder(client, "/top").start().await.unwrap()).await;
    assert!(is_one_shot().await || measure_write_traffic(&context).await > 50_000);
    whole.close().await;
    wait_until(async || measure_write_traffic(&context).await < 2000).await;
}

#[tokio::test]
async fn a_children_watch_fires_for_a_child_that_only_its_creator_may_read() {
    let context = TestContext::new().await;
    context.put("/p").await;
    let mut watcher = context.client.children("/p").watch().await.unwrap().1;
    let mut stream = context.client.watch("/p").await.unwrap();
    // The watcher has compared its stat by now, so only a notification can fire it.
    for _ in 0..3 {
        assert!((&mut watcher).now_or_never().is_none());
        context.client.sync().await.unwrap();
    }
    let (other, _proxy) = context.connect_another(|client| client.digest_auth("other", "x")).await;
    other.create("/p/private", "").acl([Acl::creator(Permissions::ALL)]).await.unwrap();
    assert_eq!(with_timeout(watcher).await.unwrap().kind(), WatchEventKind::ChildrenChanged);
    assert_eq!(with_timeout(stream.next()).await.unwrap().kind(), WatchEventKind::ChildrenChanged);
}

#[tokio::test]
async fn names_alone_cost_one_listing_for_each_change_and_include_unreadable_children() {
    let context = TestContext::new().await;
    let cache = PathChildrenCache::builder(&context.client, "/p").names_only().max_nodes(3);
    let cache = cache.start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    context.put("/p/a=1").await;
    recorder.expect("+/p/a").await;
    cache.sync().await.unwrap();
    let requests = context.proxy.traffic().requests();
    context.put("/p/a=2 /p/a/below").await;
    context.admin.create("/p/b", "").acl([Acl::anyone(Permissions::ADMIN)]).await.unwrap();
    recorder.expect("+/p/b").await;
    // With one-shot watches a listing of the root is followed by an `exists`.
    assert_eq!(context.proxy.traffic().requests() - requests, 1 + u64::from(is_one_shot().await));

    context.expire().await;
    context.commit("-/p/b +/p/c +/p/d +/p/e").await;
    context.heal().await;
    recorder.expect("SUSPENDED LOST RECONNECTED -/p/b +/p/c +/p/d RESYNCED").await;
    assert_eq!(cache.snapshot().problems().next().unwrap().path(), "/p/e");
    context.commit("-/p/c").await;
    recorder.expect("-/p/c +/p/e").await;
    let snapshot = cache.consistent_snapshot().unwrap();
    assert_eq!(
        (format_snapshot(&snapshot), snapshot.problems().count()),
        ("/p/a /p/d /p/e".to_owned(), 0)
    );
}

#[tokio::test]
async fn a_watch_on_each_node_follows_changes_and_leaves_no_watch_behind() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/a/b/c=1").await;
    let cache =
        TreeCache::builder(&context.client, "/a").watch_each_node(true).start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    for (writes, events) in [
        ("~/a/b/c=2", "~/a/b/c=2"),
        ("+/a/b/c/d=3", "+/a/b/c/d=3"),
        ("-/a/b/c/d -/a/b/c +/a/b/c=4", "-/a/b/c/d=3 -/a/b/c=2 +/a/b/c=4"),
    ] {
        context.commit(writes).await;
        recorder.expect(events).await;
    }
    context.cut().await;
    context.heal().await;
    recorder.until("RESYNCED").await;
    context.commit("~/a/b/c=5").await;
    recorder.expect("~/a/b/c=5").await;
    context.commit("-/a/b/c -/a/b -/a").await;
    recorder.expect("-/a/b/c=5 -/a/b= -/a=").await;
    // The server counts the root's one watch once for data and once for children.
    wait_until(async || server.watch_count().await.unwrap() <= 2).await;
}

const SUBSCRIBER_KINDS: [&str; 7] =
    ["node", "children", "names", "each", "tree", "stream", "recursive"];

/// One subscriber of `/p`, with its events as text.
struct Subscriber {
    kind: &'static str,
    events: futures_util::stream::BoxStream<'static, String>,
    cache: Option<Cache>,
}

impl Subscriber {
    async fn start(kind: &'static str, client: &Client) -> Self {
        let children = || PathChildrenCache::builder(client, "/p");
        let cache = match kind {
            "node" => {
                wait_until_loaded(NodeCache::builder(client, "/p").start().await.unwrap()).await
            }
            "children" => wait_until_loaded(children().start().await.unwrap()).await,
            "names" => wait_until_loaded(children().names_only().start().await.unwrap()).await,
            "each" => {
                wait_until_loaded(children().watch_each_node(true).start().await.unwrap()).await
            }
            "tree" => {
                wait_until_loaded(TreeCache::builder(client, "/p").start().await.unwrap()).await
            }
            _ => {
                let watch = if kind == "stream" {
                    client.watch("/p")
                } else {
                    client.watch("/p").recursive()
                };
                let events = watch.await.unwrap().map(|e| format!("{:?} {}", e.kind(), e.path()));
                return Self { kind, events: events.boxed(), cache: None };
            }
        };
        let events = cache.snapshot_and_subscribe().1;
        let text =
            |e: CacheEvent| format!("{} {}", e.name(), e.node().map_or("", |n| n.path().as_str()));
        Self { kind, events: events.map(text).boxed(), cache: Some(cache) }
    }
}

/// Makes each kind of change, and checks that each subscriber receives exactly the expected events.
async fn assert_each_change_is_delivered(context: &TestContext, subscribers: &mut [Subscriber]) {
    for (write, change, event, expected_users) in [
        ("~/p", "DataChanged", "CHILD_UPDATED", "node tree stream recursive"),
        ("+/p/c", "Created", "CHILD_ADDED", "children names each tree stream recursive"),
        ("~/p/c", "DataChanged", "CHILD_UPDATED", "children each tree recursive"),
        ("~/p/a/deep", "DataChanged", "CHILD_UPDATED", "tree recursive"),
        ("-/p/c", "Deleted", "CHILD_REMOVED", "children names each tree stream recursive"),
    ] {
        let path = &write[1..];
        match &write[..1] {
            "~" => drop(context.admin.set(path, "").await.unwrap()),
            "+" => drop(context.admin.create(path, "").await.unwrap()),
            _ => context.admin.delete(path).await.unwrap(),
        }
        for Subscriber { kind, events, cache } in
            subscribers.iter_mut().filter(|subscriber| expected_users.contains(subscriber.kind))
        {
            let expected = match cache {
                Some(_) => format!("{event} {path}"),
                None if *kind == "stream" && path != "/p" => "ChildrenChanged /p".to_owned(),
                None => format!("{change} {path}"),
            };
            let mut received = with_timeout(events.next()).await.unwrap();
            // A stream may repeat a change that comes just as its watch is narrowed.
            while *kind == "stream" && received != expected && received.contains("Changed /p") {
                received = with_timeout(events.next()).await.unwrap();
            }
            assert_eq!(received, expected, "{kind}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_pair_of_subscribers_of_one_path_works_in_both_orders_of_starting_and_closing() {
    let subscribers =
        &SUBSCRIBER_KINDS[..SUBSCRIBER_KINDS.len() - usize::from(is_one_shot().await)];
    let run = async |first: &'static str| {
        let context = TestContext::new().await;
        context.put("/p/a/deep").await;
        for (second, closed) in subscribers.iter().flat_map(|second| [(*second, 0), (*second, 1)]) {
            let mut pair = vec![Subscriber::start(first, &context.client).await];
            pair.push(Subscriber::start(second, &context.client).await);
            assert_each_change_is_delivered(&context, &mut pair).await;
            pair.remove(closed);
            // The first round runs while the watch is being narrowed, and the second afterwards.
            assert_each_change_is_delivered(&context, &mut pair).await;
            assert_each_change_is_delivered(&context, &mut pair).await;
        }
    };
    join_all(subscribers.iter().map(|first| run(first))).await;
}
