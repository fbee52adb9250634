//! Locks.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

const SECOND: Duration = Duration::from_secs(1);

fn create_mutex(client: &Client) -> Lock {
    Lock::new(client, "/l").unwrap()
}

pub(crate) async fn wait_for_contender_count(client: &Client, path: &str, count: usize) {
    wait_until(async || client.children(path).await.unwrap_or_default().len() == count).await;
}

#[tokio::test]
async fn waiters_acquire_in_order_and_each_watches_one_node() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/l/!foreign /l/lock- /l/0 /l/zlock-x000000000").await;
    let first = create_mutex(&context.admin).acquire().await.unwrap();
    assert!(create_mutex(&context.client).try_acquire().await.unwrap().is_none());
    assert!(create_mutex(&context.client).acquire_timeout(SECOND / 20).await.unwrap().is_none());
    wait_for_contender_count(&context.admin, "/l", 5).await;

    let (order, mut tokens) = tokio::sync::mpsc::unbounded_channel();
    for number in 0..5 {
        let lock = create_mutex(&context.client);
        let order = order.clone();
        tokio::spawn(async move { order.send((number, lock.acquire().await.unwrap().token())) });
        wait_for_contender_count(&context.admin, "/l", 6 + number).await;
    }
    // Five waiters and the holder, which watches its own node.
    wait_until(async || server.watch_count().await.unwrap() == 6).await;
    let mut last = first.token();
    first.release().await.unwrap();
    for expected in 0..5 {
        let (number, token) = with_timeout(tokens.recv()).await.unwrap();
        assert!(number == expected && token > std::mem::replace(&mut last, token));
    }
    wait_for_contender_count(&context.admin, "/l", 4).await;
    assert!(create_mutex(&context.client).try_acquire().await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn readers_share_and_wait_behind_a_writer() {
    let context = TestContext::new().await;
    let lock = ReadWriteLock::new(&context.client, "/l").unwrap();
    let readers =
        [lock.read().acquire().await.unwrap(), with_timeout(lock.read().acquire()).await.unwrap()];
    assert!(create_mutex(&context.client).try_acquire().await.unwrap().is_none());
    let write = lock.write();
    let writer = tokio::spawn(async move { write.acquire().await.unwrap() });
    wait_for_contender_count(&context.admin, "/l", 3).await;
    assert!(lock.read().try_acquire().await.unwrap().is_none());
    let [first, second] = readers;
    second.release().await.unwrap();
    assert!(lock.read().try_acquire().await.unwrap().is_none() && !writer.is_finished());
    drop(first);
    let writer = with_timeout(writer).await.unwrap();
    assert!(lock.read().try_acquire().await.unwrap().is_none());
    writer.release().await.unwrap();
    assert!(lock.read().try_acquire().await.unwrap().is_some());
}

/// CURATOR-206
#[tokio::test]
async fn partitioned_holder_detects_the_loss_before_a_competitor_acquires() {
    let run_with_partition = async |is_bidirectional: bool| {
        let context = TestContext::with_options(|client| client.session_timeout(4 * SECOND)).await;
        context.put("/data=0 /noise").await;
        let guard =
            create_mutex(&context.client).tolerate_suspension(true).acquire().await.unwrap();
        guard.transaction([Op::set("/data", "1")]).await.unwrap();
        // Notifications make a connection appear alive even though all its requests are lost.
        let _cache = NodeCache::builder(&context.client, "/noise")
            .start_mode(StartMode::BuildInitialCache)
            .start()
            .await;
        if is_bidirectional {
            context.proxy.silence()
        } else {
            context.proxy.hold_requests()
        }
        let noise = wait_until(async || context.admin.set("/noise", "").await.is_err());
        let lock = create_mutex(&context.admin);
        let competitor = tokio::select! { () = noise => unreachable!(), competitor = lock.acquire() => competitor.unwrap() };
        assert!(
            !guard.is_held()
                && guard.lost().now_or_never().is_some()
                && competitor.token() > guard.token()
        );
        context.proxy.heal();
        assert_eq!(
            expect_error(guard.transaction([Op::set("/data", "2")])).await,
            (ErrorKind::NotHeld, false)
        );
        assert_eq!(context.admin.get("/data").await.unwrap().0, b"1");
    };
    tokio::join!(run_with_partition(true), run_with_partition(false));
}

#[tokio::test]
async fn server_rejects_a_guarded_write_after_the_lock_node_is_deleted() {
    let context = TestContext::new().await;
    let guard = create_mutex(&context.client).acquire().await.unwrap();
    let error = guard.transaction([Op::check("/"), Op::delete("/missing")]).await.unwrap_err();
    assert_eq!((error.failed_op(), guard.is_held()), (Some(1), true));
    context.proxy.hold_replies();
    context.admin.delete("/l").recursive().await.unwrap();
    context.put("/data=0").await;
    let write = expect_error(guard.transaction([Op::set("/data", "1")]));
    let (write, ()) = tokio::join!(biased; write, async { context.proxy.release() });
    assert_eq!(write, (ErrorKind::NotHeld, false));
    assert_eq!(context.admin.get("/data").await.unwrap().0, b"0");
}

#[tokio::test]
async fn all_holders_share_one_lease_heartbeat_that_stops_with_the_last_release() {
    let context = TestContext::on_real_server(|client| client.session_timeout(6 * SECOND)).await;
    let hold = async |n: u32| {
        Lock::new(&context.client, format!("/{n}")).unwrap().acquire().await.unwrap()
    };
    let guards = join_all((0..20).map(hold)).await;
    // The guards first set their watches. They have finished once two round trips pass without any
    // other request.
    wait_until(async || {
        let before = context.proxy.traffic().requests();
        tokio::join!(context.client.exists("/"), toolkit::sleep(SECOND / 20)).0.unwrap();
        context.client.exists("/").await.unwrap();
        context.proxy.traffic().requests() == before + 2
    })
    .await;
    let before = context.proxy.traffic().requests();
    let started_at = std::time::Instant::now();
    std::thread::sleep(4 * SECOND);
    let syncs = context.proxy.traffic().requests() - before;
    let elapsed_intervals = started_at.elapsed().as_millis() as u64 / 600;
    assert!(
        (2..=elapsed_intervals + 1).contains(&syncs) && guards.iter().all(LockGuard::is_held),
        "{syncs}"
    );
    drop(guards);
    wait_until_idle(&context).await;
}

/// Waits for one second without a request, which is longer than the lease renewal interval.
async fn wait_until_idle(context: &TestContext) {
    wait_until(async || {
        let before = context.proxy.traffic().requests();
        tokio::time::sleep(SECOND).await;
        context.proxy.traffic().requests() == before
    })
    .await;
}

/// CURATOR-62
#[tokio::test]
async fn dropping_an_acquire_at_any_await_leaves_no_node() {
    let context = TestContext::new().await;
    let lock = create_mutex(&context.client);
    let _holder = create_mutex(&context.admin).acquire().await.unwrap();
    context.proxy.delay(SECOND / 100);
    for polls in 1..=6 {
        for lose_reply in [false, true] {
            context.client.sync().await.unwrap();
            let lost = lose_reply.then(|| context.proxy.lose_next_reply());
            let mut acquire = Box::pin(lock.acquire());
            let mut remaining_polls = polls;
            let some_polls = std::future::poll_fn(|cx| {
                assert!(acquire.poll_unpin(cx).is_pending());
                remaining_polls -= 1;
                if remaining_polls == 0 {
                    std::task::Poll::Ready(())
                } else {
                    std::task::Poll::Pending
                }
            });
            let heal = async {
                if let Some(lost) = lost {
                    lost.await;
                    context.proxy.heal();
                }
                // Once the future waits for its predecessor, it is not polled again.
                wait_for_contender_count(&context.admin, "/l", 2).await;
                for _ in 0..4 {
                    context.client.sync().await.unwrap();
                }
            };
            let _ = tokio::time::timeout(
                5 * SECOND,
                futures_util::future::select(pin!(some_polls), pin!(heal)),
            )
            .await;
            drop(acquire);
            // The disconnect may still be pending, if the create whose reply is to be lost is in
            // flight.
            wait_until(async || {
                context.proxy.heal();
                context.client.sync().timeout(SECOND).await.is_ok()
            })
            .await;
            wait_for_contender_count(&context.admin, "/l", 1).await;
        }
    }
    assert!(context.admin.exists("/l").await.unwrap().unwrap().cversion() > 12);
}

/// Pulsar 14736
#[tokio::test]
async fn thousand_locks_each_report_their_loss_and_then_send_no_requests() {
    let context = TestContext::simulated(|client| client.session_timeout(8 * SECOND)).await;
    let hold = async |n: u32| {
        Lock::new(&context.client, format!("/{n}")).unwrap().acquire().await.unwrap()
    };
    let guards = join_all((0..1000).map(hold)).await;
    assert!(guards.iter().all(LockGuard::is_held));
    context.expire().await;
    context.heal().await;
    with_timeout(join_all(guards.iter().map(LockGuard::lost))).await;
    wait_until_idle(&context).await;
    assert!(!guards.iter().any(LockGuard::is_held));
}

#[tokio::test]
async fn waiter_rejoins_the_queue_after_its_session_expires() {
    let context = TestContext::new().await;
    let holder = create_mutex(&context.admin).acquire().await.unwrap();
    let lock = create_mutex(&context.client);
    let waiter = tokio::spawn(async move { lock.acquire().await.unwrap() });
    wait_for_contender_count(&context.admin, "/l", 2).await;
    context.expire().await;
    drop(holder);
    context.heal().await;
    assert!(with_timeout(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn lost_lease_stays_lost_after_a_reconnect() {
    let context = TestContext::new().await;
    let lease = context.client.session().await.unwrap().lease().await.unwrap();
    context.cut().await;
    context.heal().await;
    assert!(!lease.tolerate_suspension(true).is_held());
}

#[tokio::test]
async fn zero_timeout_acquires_a_free_lock_and_closing_the_client_releases_it() {
    let context = TestContext::new().await;
    let guard =
        create_mutex(&context.client).acquire_timeout(Duration::ZERO).await.unwrap().unwrap();
    context.client.close().await.unwrap();
    guard.release().await.unwrap();
}
