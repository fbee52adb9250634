//! The watch that a lock's waiter sets on its predecessor.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::coordination::locks::wait_for_contender_count;

/// Acquires `/l` in the admin's session, and returns the guard and the path of its node.
async fn acquire_as_admin(context: &TestContext) -> (LockGuard, ZPath) {
    let lock = Lock::new(&context.admin, "/l").unwrap();
    let guard = lock.acquire().await.unwrap();
    (guard, lock.holders().await.unwrap()[0].path().clone())
}

fn spawn_waiter(context: &TestContext) -> tokio::task::JoinHandle<LockGuard> {
    let lock = Lock::new(&context.client, "/l").unwrap();
    tokio::spawn(async move { lock.acquire().await.unwrap() })
}

/// Returns the number of requests that the server has received from `context.client`.
async fn count_received_requests(context: &TestContext) -> u64 {
    let connections = TestServer::shared().await.unwrap().command("cons").await.unwrap();
    let session = format!("sid={:#x},", i64::from(context.client.stats().session().unwrap()));
    let line = connections.lines().find(|line| line.contains(&session)).unwrap();
    line.split(',').find_map(|field| field.strip_prefix("recved=")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn waiter_sends_one_request_for_its_watch() {
    let context = TestContext::on_real_server(|client| client).await;
    let (guard, _) = acquire_as_admin(&context).await;
    let before = count_received_requests(&context).await;
    let mut waiter = spawn_waiter(&context);
    wait_until(async || count_received_requests(&context).await - before >= 3).await;
    assert_pending(&mut waiter).await;
    // The create, the listing and the watch.
    let sent = count_received_requests(&context).await - before;
    assert!(sent == 3 || is_one_shot().await, "{sent}");
    guard.release().await.unwrap();
    assert!(with_timeout(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn cancelled_waiters_leave_no_watch_on_new_servers() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    let (_guard, _) = acquire_as_admin(&context).await;
    // The holder watches its own node.
    wait_until(async || server.watch_count().await.unwrap() == 1).await;
    for _ in 0..10 {
        let waiter = spawn_waiter(&context);
        wait_until(async || server.watch_count().await.unwrap() == 2).await;
        waiter.abort();
        wait_for_contender_count(&context.admin, "/l", 1).await;
        let expected = if is_one_shot().await { 2 } else { 1 };
        wait_until(async || server.watch_count().await.unwrap() == expected).await;
    }
}

#[tokio::test]
async fn waiter_and_cache_watch_the_same_node_independently() {
    for case in 0..8 {
        let [cache_is_first, waiter_leaves, is_recursive] = [1, 2, 4].map(|bit| case & bit != 0);
        let context = TestContext::new().await;
        let (guard, node) = acquire_as_admin(&context).await;
        let start_cache = async || -> Cache {
            let cache: Cache = match is_recursive {
                true => TreeCache::builder(&context.client, &node).start().await.unwrap().into(),
                false => NodeCache::builder(&context.client, &node).start().await.unwrap().into(),
            };
            with_timeout(cache.ready()).await.unwrap();
            cache
        };
        let early_cache = if cache_is_first { Some(start_cache().await) } else { None };
        let mut waiter = spawn_waiter(&context);
        wait_for_contender_count(&context.admin, "/l", 2).await;
        assert_pending(&mut waiter).await;
        let cache = if let Some(cache) = early_cache { cache } else { start_cache().await };

        if waiter_leaves {
            waiter.abort();
            wait_for_contender_count(&context.admin, "/l", 1).await;
            assert_pending(&mut std::future::pending::<()>()).await;
            for data in ["1", "2"] {
                context.admin.set(&node, data).await.unwrap();
                let has_data = |s: &Snapshot| s.get(&node).unwrap().data() == Some(data.as_bytes());
                with_timeout(cache.wait_until(has_data)).await.unwrap();
            }
            guard.release().await.unwrap();
            with_timeout(cache.wait_until(Snapshot::is_empty)).await.unwrap();
        } else {
            cache.close().await;
            assert_pending(&mut waiter).await;
            guard.release().await.unwrap();
            assert!(with_timeout(waiter).await.unwrap().is_held());
        }
    }
}

#[tokio::test]
async fn waiter_survives_writes_to_its_predecessor_and_a_disconnect() {
    for disconnects in [false, true] {
        let context = TestContext::new().await;
        let (guard, node) = acquire_as_admin(&context).await;
        let mut waiter = spawn_waiter(&context);
        wait_for_contender_count(&context.admin, "/l", 2).await;
        assert_pending(&mut waiter).await;
        if disconnects {
            context.cut().await;
            guard.release().await.unwrap();
            context.heal().await;
        } else {
            context.admin.set(&node, "x").await.unwrap();
            assert_pending(&mut waiter).await;
            guard.release().await.unwrap();
        }
        assert!(with_timeout(waiter).await.unwrap().is_held());
    }
}

#[tokio::test]
async fn unpolled_waiter_does_not_acquire_from_a_stale_listing() {
    let context = TestContext::new().await;
    let (guard, _) = acquire_as_admin(&context).await;
    let lock = Lock::new(&context.client, "/l").unwrap();
    let mut acquire = Box::pin(lock.acquire());
    wait_until(async || {
        assert!((&mut acquire).now_or_never().is_none());
        context.client.stats().watches() == 1
    })
    .await;
    // The connection's thread lists the queue, and finds the waiter at its front.
    guard.release().await.unwrap();
    tokio::time::sleep(Duration::from_millis(300)).await;
    context.admin.delete("/l").recursive().await.unwrap();
    let (competitor, _) = acquire_as_admin(&context).await;
    assert_pending(&mut acquire).await;
    competitor.release().await.unwrap();
    assert!(with_timeout(acquire).await.unwrap().is_held());
}

#[tokio::test]
async fn all_waiters_acquire_when_they_exceed_the_watch_queue_limit() {
    let context = TestContext::new().await;
    let paths = || (0..3000).map(|n| format!("/l{n}"));
    let acquire = |client: &Client, path: String| {
        let lock = Lock::new(client, path).unwrap();
        async move { lock.acquire().await.unwrap() }
    };
    populate(&context.admin, paths(), b"").await;
    let holders: JoinSet<_> = paths().map(|path| acquire(&context.admin, path)).collect();
    let guards = with_timeout(holders.join_all()).await;

    // With this latency, the listings complete faster than the watches can be set.
    context.proxy.delay(Duration::from_millis(100));
    let mut waiters: JoinSet<_> = paths().map(|path| acquire(&context.client, path)).collect();
    wait_until(async || context.client.stats().watches() >= guards.len()).await;
    assert!(waiters.try_join_next().is_none());
    context.proxy.delay(Duration::ZERO);
    drop(guards);
    assert!(with_timeout(waiters.join_all()).await.iter().all(LockGuard::is_held));
}
