use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::{Semaphore, mpsc};
use zk_recipes::retry::Never;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use super::subject::{Kind, Subject};
use super::{GatedListener, wait_for_status};

async fn tree(context: &TestContext, path: &str) -> (Subject, EventRecorder) {
    let cache = start!(context, TreeCache, path);
    let recorder = cache.recorder_after_load().await;
    (cache, recorder)
}

#[tokio::test]
async fn line_01_events_replay_to_the_servers_contents() {
    let context = TestContext::new().await;
    let cache = start!(context, TreeCache, "/a");
    let mut recorder = cache.recorder();
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..400 {
        let path = format!("/a/{}/{}", rng.u8(..4), rng.u8(..4));
        match rng.u8(..6) {
            0 => context.admin.delete(&path[..4]).recursive().if_exists().await.unwrap(),
            _ => context.put(&format!("{path}={round}")).await,
        }
    }
    let expected = read_server_nodes(&context.admin, "/a").await.unwrap();
    let mut replica = Replica::default();
    while replica.nodes != expected {
        replica.apply(&recorder.next().await.unwrap()).unwrap();
    }
    assert_eq!(collect_cached_nodes(&cache.snapshot()), expected);
}

#[tokio::test]
async fn line_02_a_hot_nodes_states_are_skipped_but_never_reordered_or_repeated() {
    let context = TestContext::new().await;
    context.put("/a=0").await;
    let (_cache, mut recorder) = tree(&context, "/a").await;
    context.proxy.delay(Duration::from_millis(20));
    let sets = (1..=2000).map(|n| context.admin.set("/a", n.to_string()).into_future());
    futures_util::future::try_join_all(sets).await.unwrap();
    let states: Vec<u32> =
        recorder.until("~/a=2000").await.iter().map(|e| e[4..].parse().unwrap()).collect();
    assert!(states.is_sorted_by(|a, b| a < b) && states.len() < 1999, "{states:?}");
}

#[tokio::test]
async fn line_03_recreated_child_is_removed_then_added_and_still_followed() {
    let context = TestContext::new().await;
    context.put("/a/x=1").await;
    let cache = start!(context, PathChildrenCache, "/a");
    let mut recorder = cache.recorder_after_load().await;
    context.commit("-/a/x +/a/x=1").await;
    recorder.expect("-/a/x=1 +/a/x=1").await;
    context.put("/a/x=1").await;
    recorder.expect("~/a/x=1").await;
    context.put("/a/x/grandchild /a=parent").await;
    context.admin.set_acl("/a/x", [Acl::anyone(Permissions::ALL)]).await.unwrap();
    context.put("/a/marker").await;
    recorder.expect("+/a/marker=").await;
}

#[tokio::test]
async fn line_04_parents_come_first_and_go_last() {
    let context = TestContext::new().await;
    let (_cache, mut recorder) = tree(&context, "/a").await;
    context.commit("+/a +/a/b +/a/b/c").await;
    recorder.expect("+/a= +/a/b= +/a/b/c=").await;
    context.commit("-/a/b/c -/a/b -/a +/a +/a/b +/a/b/c").await;
    recorder.expect("-/a/b/c= -/a/b= -/a= +/a= +/a/b= +/a/b/c=").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn line_05_snapshots_never_change_and_are_ahead_of_their_events() {
    let context = TestContext::new().await;
    context.put("/a=0").await;
    let (cache, _) = tree(&context, "/a").await;
    let (first, mut events) = cache.snapshot_and_subscribe();
    for n in 1..200 {
        let (_, event) = tokio::join!(context.admin.set("/a", n.to_string()), async {
            let event = with_timeout(events.next()).await.unwrap();
            assert_eq!(cache.snapshot().get("/a"), event.node());
            event
        });
        assert_eq!(describe(&event), format!("~/a={n}"));
    }
    assert_eq!(format_snapshot(&first), "/a=0");
    assert!(std::ptr::eq(cache.snapshot().get("/a").unwrap(), cache.snapshot().get("/a").unwrap()));
}

#[tokio::test]
async fn line_06_a_missing_path_is_initialized_once_and_awaited() {
    let context = TestContext::new().await;
    let cache = start!(context, PathChildrenCache, "/no/such");
    let mut recorder = cache.recorder();
    recorder.expect("INITIALIZED").await;
    assert_eq!((cache.snapshot().status(), cache.snapshot().len()), (CacheStatus::Live, 0));
    context.expire().await;
    context.heal().await;
    recorder.expect("SUSPENDED LOST RECONNECTED RESYNCED").await;
    context.put("/no/such/x=1").await;
    recorder.expect("+/no/such/x=1").await;
}

#[tokio::test]
async fn line_07_an_outage_keeps_the_data_and_ends_with_the_differences() {
    let context = TestContext::with_options(|client| client.retry_policy(Never)).await;
    context.put("/a/gone=1 /a/same=1 /a/set=1").await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    context.cut().await;
    context.put("/a/new=2 /a/set=2").await;
    context.admin.delete("/a/gone").await.unwrap();
    let stale = wait_for_status(&cache, CacheStatus::Stale).await;
    assert_eq!(format_snapshot(&stale), "/a= /a/gone=1 /a/same=1 /a/set=1");
    assert!(stale.stale_since().is_some());
    context.heal().await;
    recorder.expect("SUSPENDED RECONNECTED -/a/gone=1 +/a/new=2 ~/a/set=2 RESYNCED").await;
    assert_eq!((cache.snapshot().stale_since(), cache.stats().resyncs()), (None, 1));
}

#[tokio::test]
async fn line_07_a_wiped_server_is_followed_though_its_zxids_repeat() {
    let mut server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/a=1 /a/x=old").await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    let old = cache.snapshot().get("/a").unwrap().clone();
    context.cut().await;
    context.admin.close().await.unwrap();
    server.wipe().unwrap();
    server.restart().await.unwrap();
    let admin = context.direct_builder().connect().await.unwrap();
    admin.ensure_path("/").await.unwrap();
    while admin.set("/", "").await.unwrap().mzxid() < old.czxid() - 1 {}
    assert_eq!(admin.create("/a", "1").await.unwrap().stat().czxid(), old.czxid());
    context.heal().await;
    recorder.expect("SUSPENDED LOST RECONNECTED -/a/x=old -/a=1 +/a=1 RESYNCED").await;
}

#[tokio::test]
async fn line_08_a_late_listener_gets_the_contents_then_the_changes() {
    let context = TestContext::new().await;
    context.put("/a=1 /a/x=2").await;
    let (cache, _) = tree(&context, "/a").await;
    context.cut().await;
    wait_for_status(&cache, CacheStatus::Stale).await;
    let mut late = cache.recorder();
    let (snapshot, mut rest) = cache.snapshot_and_subscribe();
    context.put("/a/x=3").await;
    context.heal().await;
    late.expect("+/a=1 +/a/x=2 INITIALIZED SUSPENDED RECONNECTED ~/a/x=3 RESYNCED").await;
    assert_eq!(format_snapshot(&snapshot), "/a=1 /a/x=2");
    for expected in ["RECONNECTED", "~/a/x=3", "RESYNCED"] {
        assert_eq!(describe(&with_timeout(rest.next()).await.unwrap()), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn line_08_listeners_added_during_writes_receive_each_event_once() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let cache = start!(context, PathChildrenCache, "/a");
    let mut listeners = Vec::new();
    for n in 0..100 {
        context.admin.create(format!("/a/{n:03}"), "").await.unwrap();
        listeners.push(cache.recorder());
    }
    for mut recorder in listeners {
        let mut replica = Replica::default();
        while replica.nodes.len() < 100 {
            replica.apply(&recorder.next().await.unwrap()).unwrap();
        }
    }
}

#[tokio::test]
async fn line_09_a_stuck_listener_lags_then_catches_up_and_receives_connection_lost() {
    let context = TestContext::new().await;
    context.put("/a=0 /a/gone").await;
    let gate = Arc::new(Semaphore::new(0));
    let (sender, mut slow) = mpsc::unbounded_channel();
    let cache = start!(context, TreeCache, "/a", max_backlog_bytes(4000));
    cache.add_listener(GatedListener(gate.clone(), sender));
    let mut quick = cache.recorder_after_load().await;
    for n in 1..=50 {
        context.put(&format!("/a={n}")).await;
        quick.expect(&format!("~/a={n}")).await;
    }
    context.expire().await;
    context.admin.delete("/a/gone").await.unwrap();
    context.heal().await;
    quick.until("RESYNCED").await;
    let stats = cache.stats();
    let [stuck, keeping_up] = stats.subscribers() else { panic!("{stats:?}") };
    assert!(stuck.is_lagging() && stuck.backlog_bytes() <= 4000);
    assert_eq!((stuck.lags(), keeping_up.lags()), (1, 0));

    gate.add_permits(1000);
    while with_timeout(slow.recv()).await.unwrap() != CacheEvent::Lagged {}
    for expected in ["-/a/gone=", "~/a=50", "SUSPENDED", "LOST", "RECONNECTED", "RESYNCED"] {
        assert_eq!(describe(&with_timeout(slow.recv()).await.unwrap()), expected);
    }
}

#[tokio::test]
async fn line_09_a_listener_may_panic_and_may_use_the_client_and_the_cache() {
    struct Echo(Cache);
    #[async_trait]
    impl CacheListener for Echo {
        async fn on_event(&mut self, event: CacheEvent, cx: &ListenerContext) {
            assert_ne!(event, CacheEvent::Initialized, "this listener panics on purpose");
            if describe(&event) == "+/a=ping" {
                cx.client().create("/a/pong", "").await.unwrap();
                self.0.sync().await.unwrap();
                // A typed listener's context is copied before the call.
                let now = if KIND == Kind::Typed { self.0.snapshot() } else { cx.snapshot() };
                assert!(now.get("/a/pong").is_some());
                self.0.close().await;
            }
        }
    }
    let context = TestContext::new().await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    cache.add_listener(Echo(Cache::clone(&cache)));
    context.put("/a=ping").await;
    recorder.expect("+/a=ping +/a/pong=").await;
    assert_eq!(recorder.next().await, None);
}

#[tokio::test]
async fn line_10_bad_nodes_are_left_out_and_listed_until_they_are_fixed() {
    let context = TestContext::new().await;
    const DAMAGED_GZIP: &[u8] = b"\x1f\x8b, and no more";
    context.put("/a/damaged/below /a/secret/below").await;
    context.admin.set("/a/damaged", DAMAGED_GZIP).await.unwrap();
    context.admin.create("/a/good", "1").compressed().await.unwrap();
    context.admin.set_acl("/a/secret", [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
    let cache = start!(context, TreeCache, "/a", compressed(true));
    let mut recorder = cache.recorder();
    recorder.expect("+/a= +/a/good=1 INITIALIZED").await;
    let problems = || {
        let snapshot = Cache::snapshot(&cache);
        let problems = snapshot.problems().map(|p| format!("{} {:?}", p.path(), p.error().kind()));
        problems.collect::<Vec<_>>()
    };
    assert_eq!(problems(), ["/a/damaged InvalidData", "/a/secret NoAuth"]);

    context.admin.set("/a/damaged", "2").compressed().await.unwrap();
    recorder.expect("+/a/damaged=2 +/a/damaged/below=").await;
    context.admin.set("/a/good", DAMAGED_GZIP).await.unwrap();
    recorder
        .expect(if matches!(cache, Subject::Typed(_)) { "!/a/good" } else { "-/a/good=1" })
        .await;
    context.admin.set_acl("/a/secret", [Acl::anyone(Permissions::ALL)]).await.unwrap();
    cache.refresh().await.unwrap();
    recorder.expect("+/a/secret= +/a/secret/below=").await;
    assert_eq!(problems(), ["/a/good InvalidData"]);
}

#[tokio::test]
async fn line_11_a_cache_never_writes_and_sends_nothing_when_idle() {
    let context = TestContext::new().await;
    context.put("/a/x").await;
    let _missing = tree(&context, "/missing/deep").await;
    let (cache, _) = tree(&context, "/a").await;
    let before = context.proxy.traffic().requests();
    // The stretch of idleness is what is being tested.
    tokio::time::sleep(Duration::from_secs(2)).await;
    context.put("/elsewhere").await;
    assert_eq!(format_snapshot(&cache.snapshot()), "/a= /a/x=");
    context.client.sync().await.unwrap();
    assert_eq!(
        (context.proxy.traffic().requests(), context.proxy.traffic().writes()),
        (before + 1, 0)
    );
}

#[tokio::test]
async fn line_12_sync_waits_for_a_delayed_write_and_fails_while_disconnected() {
    let context = TestContext::new().await;
    let (cache, _) = tree(&context, "/a").await;
    context.proxy.delay(Duration::from_millis(100));
    context.put("/a/b/c=1").await;
    cache.sync().await.unwrap();
    assert_eq!(format_snapshot(&cache.snapshot()), "/a= /a/b= /a/b/c=1");

    context.proxy.hold_replies();
    let requests = context.proxy.traffic().requests();
    let (interrupted, ()) = tokio::join!(with_timeout(cache.sync()), async {
        wait_until(async || context.proxy.traffic().requests() > requests).await;
        context.cut().await;
    });
    for failed in [interrupted, with_timeout(cache.sync()).await] {
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::ConnectionLoss);
    }
    context.heal().await;
    cache.sync().await.unwrap();
}

#[tokio::test]
async fn line_13_the_consistent_snapshot_trails_rather_than_show_half_a_transaction() {
    let context = TestContext::new().await;
    context.put("/a=0").await;
    context.proxy.hold_replies();
    let cache = start!(context, TreeCache, "/a");
    assert_eq!(cache.consistent_snapshot().is_some(), KIND == Kind::FromFile);
    context.proxy.release();
    cache.ready().await.unwrap();

    // More writes than fit in one batch of reads, on a connection slow enough to watch them arrive.
    context.proxy.delay(Duration::from_millis(100));
    context.commit(&(0..5000).map(|n| format!("+/a/{n} ")).collect::<String>()).await;
    let mut trailed = false;
    let whole = cache.wait_until(|snapshot| {
        let consistent = cache.consistent_snapshot().unwrap();
        assert!([1, 5001].contains(&consistent.len()), "{consistent:?}");
        if consistent.len() < snapshot.len() {
            assert!(
                consistent.status() == CacheStatus::Stale && consistent.stale_since().is_some()
            );
            trailed = true;
        }
        consistent.len() == 5001
    });
    with_timeout(whole).await.unwrap();
    assert!(trailed && cache.consistent_snapshot().unwrap().status() == CacheStatus::Live);
}

#[tokio::test]
async fn line_14_closing_or_dropping_ends_subscriptions_after_their_last_events() {
    let context = TestContext::new().await;
    context.put("/a=1").await;
    for close in [true, false] {
        let (cache, _) = tree(&context, "/a").await;
        let mut recorder = cache.recorder();
        let mut events = cache.subscribe();
        if close {
            Cache::clone(&cache).close().await;
            assert_eq!(
                (cache.snapshot().status(), cache.snapshot().len()),
                (CacheStatus::Closed, 1)
            );
            assert_eq!(cache.sync().await.unwrap_err().kind(), ErrorKind::Closed);
        } else {
            drop(cache);
        }
        recorder.expect("+/a=1 INITIALIZED").await;
        assert_eq!(recorder.next().await, None);
        let rest: Vec<_> = with_timeout((&mut events).collect()).await;
        assert_eq!(rest.len(), 2);
    }
}
