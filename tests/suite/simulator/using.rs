//! What a user's test can count on.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, Simulator, TestServer, Version};
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn the_standby_takes_over_a_session_timeout_later() -> Result<()> {
    let zookeeper = Simulator::new(7);
    let link = zookeeper.proxy();
    let first = link.client().connect().await?;
    let second = zookeeper.client().connect().await?;
    let guard = Lock::new(&first, "/lock")?.acquire().await?;
    link.silence();
    let began = Instant::now();
    let _next = Lock::new(&second, "/lock")?.acquire().await?;
    assert!(!guard.is_held());
    assert!((59 * SECOND..61 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_paused_client_loses_its_lock_and_never_claims_to_be_current() {
    let zookeeper = Simulator::new(1);
    let link = zookeeper.proxy();
    let client = link.client().session_timeout(10 * SECOND).connect().await.unwrap();
    let other = zookeeper.client().connect().await.unwrap();
    let guard = Lock::new(&client, "/lock").unwrap().acquire().await.unwrap();
    let cache = NodeCache::builder(&client, "/config").start().await.unwrap();
    cache.ready().await.unwrap();
    link.pause().unwrap();
    other.create("/config", "1").await.unwrap();
    let _next = Lock::new(&other, "/lock").unwrap().acquire().await.unwrap();
    let snapshot = cache.snapshot();
    assert_eq!(
        (guard.is_held(), snapshot.status(), snapshot.len()),
        (false, CacheStatus::Stale, 0)
    );
    link.resume();
    with_timeout(cache.wait_until(|now| now.status() == CacheStatus::Live && now.len() == 1))
        .await
        .unwrap();
    assert_eq!(client.stats().lost_sessions(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_due_by_the_real_wall_clock_comes_at_its_time() {
    let client = Simulator::new(1).client().connect().await.unwrap();
    let queue = Queue::builder(&client, "/q").layout(QueueLayout::Delay).build().unwrap();
    let began = Instant::now();
    queue.put_at("later", SystemTime::now() + 3600 * SECOND).await.unwrap();
    assert_eq!(queue.take().await.unwrap(), b"later");
    assert!((3600 * SECOND..3700 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_old_server_gives_one_shot_watches() {
    for (version, mode) in [
        (Version::V3_4, WatchMode::OneShot),
        (Version::V3_5, WatchMode::OneShot),
        (Version::V3_8, WatchMode::Persistent),
    ] {
        let client =
            Simulator::builder(1).version(version).start().client().connect().await.unwrap();
        let cache = TreeCache::builder(&client, "/t").start().await.unwrap();
        client.create("/t/a/b", "1").with_parents().await.unwrap();
        with_timeout(cache.wait_until(|now| now.len() == 3)).await.unwrap();
        assert_eq!(cache.stats().watch_mode(), Some(mode));
        assert_eq!(client.create("/box", "").container().await.is_ok(), version > Version::V3_4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_file_is_saved_and_restored() {
    let zookeeper = Simulator::new(1);
    let directory = tempfile::tempdir().unwrap();
    let link = zookeeper.proxy();
    let file = directory.path().join("cache");
    let client = link.client().connect().await.unwrap();
    client.create("/config", "1").await.unwrap();
    let cache = NodeCache::builder(&client, "/config").snapshot_file(&file).start().await.unwrap();
    cache.ready().await.unwrap();
    cache.close().await;
    link.cut();
    sleep(SECOND).await;
    let restored =
        NodeCache::builder(&client, "/config").snapshot_file(&file).start().await.unwrap();
    assert_eq!((restored.snapshot().status(), restored.snapshot().len()), (CacheStatus::Stale, 1));
}

#[test]
fn a_seed_fixes_names_stats_and_times_and_another_seed_changes_them() {
    let run = |seed| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let client = Simulator::new(seed).client().connect().await.unwrap();
            let began = Instant::now();
            let created = client.create("/n", "").ephemeral().protected().await.unwrap();
            (created.path().clone(), *created.stat(), began.elapsed())
        })
    };
    assert_eq!(run(1), std::thread::spawn(move || run(1)).join().unwrap());
    assert_ne!(run(1), run(2));
}

#[test]
fn a_runtime_that_cannot_run_a_simulation_is_named() {
    let threads = tokio::runtime::Runtime::new().unwrap();
    for zookeeper in [Simulator::new(1), threads.block_on(async { Simulator::new(1) })] {
        let error = zookeeper.client().build().unwrap_err();
        assert!(error.to_string().contains("start_paused = true"), "{error}");
    }
}

#[tokio::test]
async fn only_simulated_clients_can_be_paused() {
    let proxy = Proxy::start(TestServer::shared().await.unwrap().connect_string()).await.unwrap();
    assert_eq!(proxy.pause().unwrap_err().kind(), std::io::ErrorKind::Unsupported);
}
