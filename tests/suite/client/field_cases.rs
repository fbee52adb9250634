//! Regression tests for a client under load, from public bug reports and from our own runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use zk_recipes::ConnectionState::*;
use zk_recipes::discovery::{Discovery, Instance};
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestCluster, TestServer};
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

pub(crate) async fn lock(client: &Client) -> LockGuard {
    Lock::new(client, "/l").unwrap().acquire().await.unwrap()
}

#[tokio::test]
async fn a_request_made_while_ten_thousand_others_are_not_polled_finishes() {
    let context = TestContext::with_options(|client| client.session_timeout(6 * SECOND)).await;
    let guard = lock(&context.client).await;
    let mut gets: FuturesUnordered<_> =
        (0..10_000).map(|_| context.client.get("/").into_future()).collect();
    with_timeout(async {
        while let Some(reply) = gets.next().await {
            reply.unwrap();
            if gets.len() % 10 == 0 {
                context.client.exists("/").await.unwrap();
            }
        }
    })
    .await;
    assert!(guard.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn sixty_large_nodes_load_over_a_slow_connection_in_one_session() {
    let context = TestContext::with_options(|client| client.session_timeout(4 * SECOND)).await;
    populate(&context.admin, (0..60).map(|n| format!("/{n}")), &[7; 900_000]).await;
    let guard = lock(&context.client).await;
    context.proxy.limit_bandwidth(5_000_000);
    let load = async |n: u32| {
        let cache = NodeCache::builder(&context.client, format!("/{n}")).start().await.unwrap();
        cache.ready().await.unwrap();
        cache.current().unwrap().data().unwrap().len()
    };
    assert_eq!(with_timeout(join_all((0..60).map(load))).await, [900_000; 60]);
    assert!(guard.is_held() && context.client.state() == Connected);
}

/// ZOOKEEPER-3683
#[tokio::test]
async fn one_throttled_reply_is_retried_without_affecting_locks_or_caches() {
    for one_shot in [false, true] {
        let context = TestContext::with_options(|client| client.one_shot_watches(one_shot)).await;
        context.put("/a/x=1").await;
        let guard = lock(&context.client).await;
        let cache = PathChildrenCache::builder(&context.client, "/a").start().await.unwrap();
        let mut recorder = EventRecorder::after_load(&cache).await;
        cache.sync().await.unwrap();

        context.proxy.throttle_next(1);
        assert_eq!(context.client.get("/a/x").await.unwrap().0, b"1");
        for value in 2..5 {
            context.proxy.throttle_next(1);
            context.put(&format!("/a/x={value}")).await;
            recorder.expect(&format!("~/a/x={value}")).await;
        }
        assert_eq!(context.proxy.traffic().throttled(), 4);
        assert!(guard.is_held() && context.client.state() == Connected);
    }
}

/// Several clients run at once, so that each order of the hosts is likely to be among them.
#[tokio::test]
async fn a_silent_host_does_not_use_up_the_time_to_resume_on_another() {
    // The raw client times an attempt by the timeout that is asked for, which is longer.
    let server = TestServer::builder().config("maxSessionTimeout", 20_000).start().await.unwrap();
    let server = server.connect_string();
    let run = async |_| {
        let bad = Proxy::start(server).await.unwrap();
        let good = Proxy::start(server).await.unwrap();
        let hosts = [bad.connect_string(), good.connect_string()].join(",");
        let client = builder(&hosts).session_timeout(60 * SECOND).connect().await.unwrap();
        let mut states = client.state_changes();
        // The lengths of these outages are what is being tested.
        bad.cut();
        good.cut();
        sleep(SECOND).await;
        bad.heal();
        bad.silence();
        sleep(3 * SECOND / 2).await;
        good.heal();
        for expected in [Connected, Suspended, Reconnected] {
            assert_eq!(with_timeout(states.next()).await, Some(expected));
        }
    };
    join_all((0..4).map(run)).await;
}

/// ZOOKEEPER-417
#[tokio::test]
async fn a_delayed_handshake_cannot_take_the_session_from_another_host() {
    let server = TestServer::shared().await.unwrap().connect_string();
    let first = Proxy::start(server).await.unwrap();
    let good = Proxy::start(server).await.unwrap();
    let hosts = [first.connect_string(), good.connect_string()].join(",");
    let client = builder(&hosts).session_timeout(20 * SECOND).connect().await.unwrap();
    first.cut();
    good.cut();
    wait_for_state(&client, Suspended).await;
    let late = Proxy::start(server).await.unwrap();
    late.hold_requests();
    client.set_hosts([late.connect_string(), good.connect_string()].join(",")).unwrap();
    wait_until(async || late.traffic().connections() > 0).await;
    good.heal();
    wait_for_state(&client, Reconnected).await;

    let lease = client.session().await.unwrap().lease().await.unwrap();
    let connections = good.traffic().connections();
    late.release();
    // A new client through the same proxy shows that the server has received all held requests.
    builder(late.connect_string()).connect().await.unwrap().sync().await.unwrap();
    client.sync().await.unwrap();
    assert!(lease.is_held() && good.traffic().connections() == connections);
}

#[tokio::test]
async fn a_lease_follows_the_timeout_of_the_current_connection() {
    let mut server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    let session = context.client.session().await.unwrap();
    let tolerant = |path| Lock::new(&context.client, path).unwrap().tolerate_suspension(true);
    let before = tolerant("/before").acquire().await.unwrap();
    server.set_config("maxSessionTimeout", 4000).unwrap();
    server.restart().await.unwrap();
    wait_for_state(&context.client, Reconnected).await;
    let after = tolerant("/after").acquire().await.unwrap();

    context.proxy.silence();
    for (path, guard) in [("/after", after), ("/before", before)] {
        let _other_guard =
            with_timeout(Lock::new(&context.admin, path).unwrap().acquire()).await.unwrap();
        assert!(!guard.is_held(), "two hold {path}");
    }
    assert!(session.has_ended() || session.timeout() == 4 * SECOND);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_on_a_busy_leader_holds_every_acknowledged_write_after_sync() {
    let cluster = TestCluster::start().await.unwrap();
    let leader = cluster.leader().await.unwrap();
    let connect = async |n: usize| builder(cluster.server(n % 3).connect_string()).connect().await;
    let reader = connect(leader).await.unwrap();
    let noisy = connect(leader).await.unwrap();
    let writer = connect(leader + 1).await.unwrap();
    for path in ["/a", "/noise"] {
        writer.create(path, "").await.unwrap();
    }
    let cache = NodeCache::builder(&reader, "/a").start().await.unwrap();

    // The race is rare, so this also checks that the barrier is ordered by the quorum like a write.
    let first = writer.set("/a", "").await.unwrap().mzxid();
    cache.sync().await.unwrap();
    assert!(writer.set("/a", "").await.unwrap().mzxid() > first + 1);

    let is_done = AtomicBool::new(false);
    let noise = join_all((0..8).map(async |_| {
        while !is_done.load(Ordering::Relaxed) {
            noisy.set("/noise", "").await.unwrap();
        }
    }));
    let check = async {
        for _ in 0..1000 {
            let written = writer.set("/a", "").await.unwrap();
            cache.sync().await.unwrap();
            assert_eq!(cache.current().unwrap().mzxid(), written.mzxid());
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(noise, check);
}

#[tokio::test]
async fn closing_the_client_finishes_the_clean_up_in_the_background() {
    let context = TestContext::new().await;
    context.put("/detached /tree/a/b").await;
    let start =
        async |path| PersistentNode::builder(&context.client, path, "").persistent().start().await;
    let dropped = start("/dropped").await.unwrap();
    let _kept = start("/kept").await.unwrap();
    context.proxy.delay(SECOND / 50);
    context.client.delete("/detached").detach();
    context.client.delete("/tree").recursive().detach();
    drop(dropped);
    context.client.close().await.unwrap();
    assert_eq!(context.admin.children("/").await.unwrap(), ["kept"]);
}

/// Amoro 3132 and Dubbo 207
#[tokio::test]
async fn closing_a_recipe_during_an_outage_fails_in_time_and_continues_in_the_background() {
    let context = TestContext::new().await;
    let client = &context.client;
    let latch = async || LeaderLatch::builder(client, "/e").start().await.unwrap();
    let leader = latch().await;
    let follower = latch().await;
    with_timeout(leader.elected()).await.unwrap();
    let discovery = Discovery::new(client, "/s").unwrap();
    let registration = discovery.register(&Instance::new("api", "h", 1)).await.unwrap();
    let member = GroupMember::join(client, "/g", "me", "").await.unwrap();
    let guard = lock(client).await;

    context.cut().await;
    wait_until(async || !leader.is_leader()).await;
    let closed = async {
        tokio::join!(
            leader.close(),
            follower.close(),
            registration.close(),
            member.close(),
            guard.release()
        )
    };
    // The limit is five seconds. The rest allows for a busy machine.
    let results: [Result<()>; 5] = timeout(10 * SECOND, closed).await.unwrap().into();
    assert_eq!(results.map(|o| o.map_err(|e| e.kind())), [Err(ErrorKind::ConnectionLoss); 5]);
    context.heal().await;
    for parent in ["/e", "/s/api", "/g", "/l"] {
        crate::coordination::locks::wait_for_contender_count(&context.admin, parent, 0).await;
    }
}

/// dubbo-admin 1228
#[tokio::test]
async fn a_password_in_the_connect_string_is_rejected_and_not_quoted() {
    let context = TestContext::new().await;
    let host = &context.hosts;
    for text in
        [format!("{host}?username=me&password=s3cret"), format!("{host}/app?password=s3cret")]
    {
        for error in
            [builder(&text).build().unwrap_err(), context.client.set_hosts(&text).unwrap_err()]
        {
            let output = format!("{error} {error:?} {:?}", error.path());
            assert!(output.contains("digest_auth") && !output.contains("s3cret"), "{output}");
        }
    }
}
