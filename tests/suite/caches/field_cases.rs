//! What has gone wrong for the users of other caches. Each test names the public report.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Semaphore, mpsc};
use zk_recipes::retry::FixedDelay;
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestCluster, TestServer};
use zk_recipes_tests::*;

use crate::caches::contract::{GatedListener, tree, wait_for_status};

/// CURATOR-391
#[tokio::test]
async fn a_node_recreated_with_the_same_bytes_during_a_disconnect_is_removed_then_added() {
    let context = TestContext::new().await;
    context.put("/a=1").await;
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    context.cut().await;
    context.admin.delete("/a").await.unwrap();
    context.put("/a=1").await;
    context.heal().await;
    recorder.expect("SUSPENDED RECONNECTED -/a=1 +/a=1 RESYNCED").await;
}

/// CURATOR-182
#[tokio::test]
async fn each_create_and_delete_of_the_root_is_reported() {
    let context = TestContext::new().await;
    let (_cache, mut recorder) = tree(&context, "/a").await;
    for _ in 0..2 {
        context.put("/a").await;
        recorder.expect("+/a=").await;
        context.admin.delete("/a").await.unwrap();
        recorder.expect("-/a=").await;
    }
}

/// CURATOR-388
#[tokio::test]
async fn children_appear_again_after_their_container_was_reaped_on_new_servers() {
    let server = TestServer::builder().jvm_option("-Dznode.container.checkIntervalMs=50");
    let server = server.start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    let cache = PathChildrenCache::builder(&context.client, "/a").start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    for _ in 0..2 {
        context.admin.create("/a/x", "").with_container_parents().await.unwrap();
        recorder.expect("+/a/x=").await;
        context.admin.delete("/a/x").await.unwrap();
        recorder.expect("-/a/x=").await;
        wait_until(async || context.admin.exists("/a").await.unwrap().is_none()).await;
    }
}

/// CURATOR-422
#[tokio::test]
async fn a_cache_started_with_no_server_becomes_ready_when_one_appears() {
    let mut server = TestServer::start().await.unwrap();
    server.stop();
    let client = builder(server.connect_string()).connection_timeout(Duration::from_millis(200));
    let client = client.retry_policy(FixedDelay::new(Duration::ZERO, 1)).build().unwrap();
    let cache = TreeCache::builder(&client, "/a").create_parents(true).start().await.unwrap();
    assert_eq!(client.get("/a").await.unwrap_err().kind(), ErrorKind::ConnectionLoss);
    assert_eq!(cache.snapshot().status(), CacheStatus::Loading);
    let mut recorder = EventRecorder::from(&cache);
    server.restart().await.unwrap();
    with_timeout(cache.ready()).await.unwrap();
    recorder.expect("+/a= INITIALIZED").await;
}

/// rust-zookeeper 97
#[tokio::test]
async fn a_write_made_only_after_the_resync_is_reported() {
    let context = TestContext::new().await;
    let (_cache, mut recorder) = tree(&context, "/a").await;
    context.cut().await;
    context.heal().await;
    recorder.expect("SUSPENDED RECONNECTED RESYNCED").await;
    context.put("/a=1").await;
    recorder.expect("+/a=1").await;
}

/// Netflix/curator 261
#[tokio::test(flavor = "multi_thread")]
async fn a_child_deleted_between_the_listing_and_its_read_does_not_block_initialized() {
    let context = TestContext::new().await;
    context.put("/a/x /a/y").await;
    // The selector sees a name after the listing, and before that child is read.
    let admin = context.admin.clone();
    let runtime = tokio::runtime::Handle::current();
    let selector = selector_fn(move |path| {
        let delete = admin.delete("/a/x").if_exists().into_future();
        tokio::task::block_in_place(|| runtime.block_on(delete)).unwrap();
        path != "/a/never"
    });
    let cache = TreeCache::builder(&context.client, "/a").selector(selector).start().await.unwrap();
    let mut recorder = EventRecorder::from(&cache);
    recorder.expect("+/a= +/a/y= INITIALIZED").await;
    context.put("/a/marker").await;
    recorder.expect("+/a/marker=").await;
}

/// Curator 1246
#[tokio::test]
async fn a_stalled_first_load_has_the_status_loading() {
    let context = TestContext::new().await;
    context.put("/a=1").await;
    let requests = context.proxy.traffic().requests();
    context.proxy.hold_replies();
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    wait_until(async || context.proxy.traffic().requests() > requests).await;
    assert_eq!((cache.current(), cache.snapshot().status()), (None, CacheStatus::Loading));
    context.proxy.release();
    assert_eq!(format_snapshot(&wait_for_status(&cache, CacheStatus::Live).await), "/a=1");
}

/// CURATOR-296
#[tokio::test]
async fn a_cache_is_live_again_only_once_all_changes_show() {
    let context = TestContext::new().await;
    context.put("/a=1 /a/b=1 /a/b/c=1").await;
    let (cache, _) = tree(&context, "/a").await;
    context.cut().await;
    wait_for_status(&cache, CacheStatus::Stale).await;
    context.put("/a=2 /a/b=2 /a/b/c=2").await;
    context.proxy.heal();
    context.proxy.delay(Duration::from_millis(40));
    assert_eq!(
        format_snapshot(&wait_for_status(&cache, CacheStatus::Live).await),
        "/a=2 /a/b=2 /a/b/c=2"
    );
}

/// ElasticJob 2195
#[tokio::test(flavor = "multi_thread")]
async fn after_sync_a_cache_on_another_server_has_the_write_even_beside_a_hot_node() {
    let cluster = TestCluster::start().await.unwrap();
    let follower = (cluster.leader().await.unwrap() + 1) % 3;
    let connect = |number: usize| builder(cluster.server(number % 3).connect_string()).connect();
    let reader = connect(follower).await.unwrap();
    let writer = connect(follower + 1).await.unwrap();
    writer.create("/a/n", "").with_parents().await.unwrap();
    writer.create("/a/hot", "").await.unwrap();
    let cache = TreeCache::builder(&reader, "/a").start().await.unwrap();
    let hot = connect(follower + 2).await.unwrap();
    let write_continuously = async {
        loop {
            try_join_all((0..4).map(|_| hot.set("/a/hot", "").into_future())).await.unwrap();
        }
    };
    let rounds = async {
        for round in 0..1000 {
            writer.set("/a/n", round.to_string()).await.unwrap();
            with_timeout(cache.sync()).await.unwrap();
            assert_eq!(cache.get("/a/n").unwrap().data(), Some(round.to_string().as_bytes()));
        }
    };
    tokio::select! { () = write_continuously => {}, () = rounds => {} }
    assert!(cache.get("/a/hot").unwrap().version() > 1000);
}

/// Helix 1118
#[tokio::test]
async fn a_lagging_follower_never_takes_the_cache_back_in_time() {
    let cluster = TestCluster::start().await.unwrap();
    let leader = cluster.leader().await.unwrap();
    let lagging_server = (leader + 1) % 3;
    let context =
        TestContext::on_hosts(cluster.server(leader).connect_string(), |client| client).await;
    let old = builder(cluster.server(lagging_server).connect_string())
        .namespace(context.admin.namespace());
    let old = old.connect().await.unwrap();
    context.put("/a=v1").await;
    let (_cache, mut recorder) = tree(&context, "/a").await;

    let mut proxies = Vec::new();
    // Once with the same session, which the follower resumes, and once with a new one.
    for (expire, value) in [(false, "v2"), (true, "v3")] {
        context.client.set_hosts(context.proxy.connect_string()).unwrap();
        if expire {
            context.proxy.heal();
            recorder.expect("SUSPENDED RECONNECTED RESYNCED").await;
        }
        old.sync().await.unwrap();
        cluster.uplink(lagging_server).hold_replies();
        context.put(&format!("/a={value}")).await;
        recorder.expect(&format!("~/a={value}")).await;
        assert_ne!(old.get("/a").await.unwrap().0, value.as_bytes());
        if expire {
            context.expire().await;
        }
        let direct = Proxy::start(cluster.server(lagging_server).connect_string()).await.unwrap();
        context.client.set_hosts(direct.connect_string()).unwrap();
        recorder.expect("SUSPENDED").await;
        wait_until(async || direct.traffic().connections() > 0).await;
        // By this reply the lagging server has read the client's handshake too.
        assert_ne!(old.get("/a").await.unwrap().0, value.as_bytes());
        proxies.push(direct);
        cluster.uplink(lagging_server).release();
        recorder
            .expect(if expire { "LOST RECONNECTED RESYNCED" } else { "RECONNECTED RESYNCED" })
            .await;
    }
}

/// kazoo 664
#[tokio::test(flavor = "multi_thread")]
async fn big_caches_that_reconnect_together_read_in_few_batches_with_few_in_flight() {
    let context = TestContext::new().await;
    context.put("/a").await;
    populate(&context.admin, (0..20_000).map(|n| format!("/a/{n}")), b"").await;
    let clients = join_all((0..4).map(|_| context.connect_another(|client| client))).await;
    let resync = async |(client, proxy): &(Client, zk_recipes_testkit::Proxy)| {
        let cache = PathChildrenCache::builder(client, "/a").start().await.unwrap();
        let mut recorder = EventRecorder::after_load(&cache).await;
        proxy.cut();
        recorder.expect("SUSPENDED").await;
        let before = proxy.traffic().requests();
        proxy.heal();
        proxy.delay(Duration::from_millis(300));
        // Past the listing, no reply gets through: what is sent then is what may be in flight.
        wait_until(async || proxy.traffic().requests() > before + 8).await;
        proxy.hold_replies();
        let held_at = proxy.traffic().requests();
        // What is sent in two round trips is what is being measured.
        tokio::time::sleep(Duration::from_millis(700)).await;
        let in_flight = proxy.traffic().requests() - held_at;
        proxy.heal();
        recorder.expect("RECONNECTED RESYNCED").await;
        let requests = proxy.traffic().requests() - before;
        let most = if is_one_shot().await { (2600, 20_200) } else { (8, 60) };
        assert!(in_flight <= most.0 && requests < most.1, "{in_flight} of {requests}");
    };
    join_all(clients.iter().map(resync)).await;
}

/// CURATOR-240
#[tokio::test]
async fn ten_thousand_caches_leave_no_task_and_no_watch_behind() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    populate(&context.admin, (0..50).map(|n| format!("/{n}")), b"").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for _ in 0..100 {
        let open = async |n: u32| tree(&context, &format!("/{n}")).await;
        let caches = join_all((0..100).map(open)).await;
        assert!(tasks() >= before + 200 && caches[0].0.get("/0").is_some());
    }
    wait_until(async || tasks() == before).await;
    // One-shot watches stay, one for each of the 100 paths and one for each of the 50 listings.
    let parked = if is_one_shot().await { 150 } else { 0 };
    wait_until(async || server.watch_count().await.unwrap() <= parked).await;
}

/// ShardingSphere 25576
#[tokio::test]
async fn a_blocked_listener_does_not_delay_another() {
    let context = TestContext::new().await;
    let blocked = GatedListener(Arc::new(Semaphore::new(0)), mpsc::unbounded_channel().0);
    let cache = NodeCache::builder(&context.client, "/a").listener(blocked).start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    context.put("/a=1").await;
    recorder.expect("+/a=1").await;
}

/// ElasticJob 40
#[tokio::test]
async fn an_excluded_subtree_is_neither_read_nor_kept() {
    let context = TestContext::new().await;
    context.put("/a/big /a/small").await;
    populate(&context.admin, (0..100).map(|n| format!("/a/big/{n}")), &[0; 10_000]).await;
    let cache =
        TreeCache::builder(&context.client, "/a").selector(selector_fn(|path| path != "/a/big"));
    let cache = cache.start().await.unwrap();
    let mut recorder = EventRecorder::from(&cache);
    recorder.expect("+/a= +/a/small= INITIALIZED").await;
    context.admin.set("/a/big/7", [1; 10_000]).await.unwrap();
    context.put("/a/marker").await;
    recorder.expect("+/a/marker=").await;
    assert!(context.proxy.traffic().bytes_received() < 5000 && cache.stats().nodes() == 3);
}

/// CURATOR-319
#[tokio::test]
async fn with_only_read_permission_a_deleted_ancestor_is_not_recreated() {
    let context = TestContext::new().await;
    let owner = context.direct_builder().digest_auth("owner", "pw");
    let acl = [Acl::creator(Permissions::ALL), Acl::anyone(Permissions::READ)];
    let owner = owner.default_acl(acl).connect().await.unwrap();
    owner.create("/top/a/x", "1").with_parents().await.unwrap();
    let cache = PathChildrenCache::builder(&context.client, "/top/a").start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    owner.delete("/top").recursive().await.unwrap();
    recorder.expect("-/top/a/x=1").await;
    context.expire().await;
    context.heal().await;
    recorder.expect("SUSPENDED LOST RECONNECTED RESYNCED").await;
    assert_eq!(context.proxy.traffic().writes(), 0);
}
