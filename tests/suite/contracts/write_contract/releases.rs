//! Line 4: a release comes after the writes that were begun under the hold.

use futures_util::future::{join_all, try_join_all};
use zk_recipes::retry::FixedDelay;
use zk_recipes::toolkit::DeleteGuard;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;

use super::*;
use crate::client::field_cases::lock;
use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

/// The zxid of the last create or delete of a child, once there are none.
async fn emptied_at(context: &TestContext, parent: &str) -> i64 {
    wait_for_contender_count(&context.admin, parent, 0).await;
    context.admin.exists(parent).await.unwrap().unwrap().pzxid()
}

#[tokio::test]
async fn line_4_no_write_lands_after_the_release_however_many_are_queued() {
    for is_dropped in [false, true] {
        let context = TestContext::new().await;
        context.put("/a /l").await;
        let guard = lock(&context.client).await;
        context.proxy.delay(SECOND / 10);
        let _sets: Vec<_> = (0..10_000).map(|_| begin(context.client.set("/a", ""))).collect();
        if is_dropped {
            drop(guard);
        } else {
            // On a busy machine it may run out of time, and follow in the background.
            let _ = guard.release().await;
        }
        let _next = with_timeout(lock(&context.admin)).await;
        assert_eq!(version(&context, "/a").await, 10_000);
    }
}

#[tokio::test]
async fn line_4_every_kind_of_hold_waits_for_a_write_that_is_being_retried() {
    let context = TestContext::new().await;
    let client = &context.client;
    context.put("/a /l /s/leases /e /busy /jobs /round").await;
    let queue = Queue::new(client, "/jobs").unwrap();
    let check = async |parent: &str, release: BoxFuture<'_, ()>| {
        // No lease is renewed so soon after it was taken.
        context.proxy.throttle_next(1);
        let set = begin(client.set("/a", "").retry_policy(FixedDelay::new(SECOND / 2, 1)));
        wait_until(async || client.stats().requests_in_flight() == 0).await;
        with_timeout(release).await;
        assert!(
            emptied_at(&context, parent).await > with_timeout(set).await.unwrap().mzxid(),
            "{parent}"
        );
    };

    let guard = lock(client).await;
    check("/l", async { guard.release().await.unwrap() }.boxed()).await;
    let permit = Semaphore::new(client, "/s", 1).unwrap().try_acquire().await.unwrap();
    check("/s/leases", async { drop(permit) }.boxed()).await;
    let latch = LeaderLatch::builder(client, "/e").start().await.unwrap();
    latch.elected().await.unwrap();
    check("/e", async { latch.close().await.unwrap() }.boxed()).await;
    client.create("/busy/me", "").await.unwrap();
    let guard = DeleteGuard::new(client.delete("/busy/me"));
    check("/busy", async { drop(guard) }.boxed()).await;
    queue.put("").await.unwrap();
    let job = queue.receive().await.unwrap();
    check("/jobs.claims", async { drop(job) }.boxed()).await;
    let job = queue.receive().await.unwrap();
    check("/jobs", async { job.ack().await.unwrap() }.boxed()).await;
}

#[tokio::test]
async fn line_4_a_release_waits_for_the_calls_of_recipes_though_they_are_not_polled() {
    let context = TestContext::new().await;
    let client = &context.client;
    context.put("/l /set/x /old/x/y").await;
    let queue = Queue::new(client, "/jobs").unwrap();
    let counter = Counter::new(client, "/n").unwrap();
    for call in ["put", "add", "or_set", "detach"] {
        let guard = lock(client).await;
        context.proxy.delay(SECOND / 50);
        let (_begun, path) = match call {
            "put" => (Some(begin(queue.put(""))), "/jobs"),
            "add" => (Some(begin(counter.add(1).map(|sum| sum.map(drop)))), "/n"),
            "or_set" => (
                Some(begin(client.create("/set", "").or_set().into_future().map(|r| r.map(drop)))),
                "/set",
            ),
            _ => {
                client.delete("/old/x").recursive().detach();
                (None, "/old")
            }
        };
        guard.release().await.unwrap();
        let stat = context.admin.exists(path).await.unwrap().expect(call);
        let expected = if call == "detach" {
            (0, 0)
        } else if call == "put" {
            (0, 1)
        } else {
            (1, usize::from(call == "or_set"))
        };
        assert_eq!((stat.version(), stat.num_children()), expected, "{call}");
    }
}

#[tokio::test]
async fn line_4_a_release_that_has_to_wait_too_long_fails_and_follows_in_the_background() {
    let context = TestContext::new().await;
    let client = &context.client;
    context.put("/a /b /l").await;
    let slow = |path: &str, pause: u32| {
        context.proxy.throttle_next(1);
        begin(client.set(path, "").retry_policy(FixedDelay::new(pause * SECOND, 1)))
    };
    // It passes a write from before the acquire.
    let _before = slow("/a", 3600);
    lock(client).await.release().await.unwrap();

    let guard = lock(client).await;
    let under = slow("/b", 6);
    assert_eq!(expect_error(guard.release()).await, (ErrorKind::ConnectionLoss, true));
    assert!(emptied_at(&context, "/l").await > with_timeout(under).await.unwrap().mzxid());
}

#[tokio::test]
async fn line_4_a_close_fails_what_is_unsent_and_then_releases() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let guard = lock(&context.client).await;
    context.proxy.throttle_next(1);
    let set = begin(context.client.set("/a", "").retry_policy(FixedDelay::new(3600 * SECOND, 1)));
    wait_until(async || context.client.stats().retries() == 1).await;
    drop(guard);
    context.client.close().await.unwrap();
    assert_eq!(expect_error(set).await, (ErrorKind::Closed, false));
    assert_eq!(version(&context, "/a").await, 0);
}

#[tokio::test]
async fn line_4_releases_and_acks_do_not_wait_for_each_other() {
    let context = TestContext::new().await;
    let client = &context.client;
    context.put("/a").await;
    let acquire = async |n: u32| Lock::new(client, format!("/locks/{n}"))?.acquire().await;
    let guards = try_join_all((0..200).map(acquire)).await.unwrap();
    let queue = Queue::new(client, "/jobs").unwrap();
    queue.put_many([""; 200]).await.unwrap();
    let jobs = try_join_all((0..200).map(|_| queue.receive())).await.unwrap();
    // One at a time, they would take over 40 seconds, and a release times out within five.
    context.proxy.delay(SECOND / 10);
    let _set = begin(client.set("/a", ""));
    let acks: Vec<_> = jobs.into_iter().map(|job| begin(job.ack())).collect();
    with_timeout(try_join_all(guards.into_iter().map(LockGuard::release))).await.unwrap();
    assert_eq!(names(&context, "/jobs").await, [""; 0]);
    try_join_all(acks).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn line_4_an_attempt_does_not_overtake_the_release_of_a_dropped_guard() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let lock = Lock::new(&context.client, "/l").unwrap();
    let semaphore = Semaphore::new(&context.client, "/s", 1).unwrap();
    let mut sets = Vec::new();
    for round in 0..200 {
        let held = (
            lock.try_acquire().await.unwrap().unwrap(),
            semaphore.try_acquire().await.unwrap().unwrap(),
        );
        sets.extend((round % 2 == 0).then(|| begin(context.client.set("/a", ""))));
        drop(held);
    }
    assert!(join_all(sets).await.iter().all(Result::is_ok));
}

/// The ensemble stores only a session's first timeout, and a restarted server goes by that.
#[tokio::test]
async fn line_4_a_hold_counts_on_the_shortest_timeout_that_its_session_was_ever_granted() {
    let mut server = TestServer::builder().config("maxSessionTimeout", 8000).start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| {
        client.session_timeout(60 * SECOND)
    })
    .await;
    let session = context.client.session().await.unwrap();
    server.set_config("maxSessionTimeout", 60_000).unwrap();
    server.restart().await.unwrap();
    wait_until(async || session.has_ended() || session.timeout() == 60 * SECOND).await;
    let guard = Lock::new(&context.client, "/l")
        .unwrap()
        .tolerate_suspension(true)
        .acquire()
        .await
        .unwrap();

    // It is renewed often enough for the short timeout.
    assert!(tokio::time::timeout(5 * SECOND, guard.lost()).await.is_err());
    context.proxy.silence();
    server.restart().await.unwrap();
    let _competitor = with_timeout(lock(&context.admin)).await;
    assert!(!guard.is_held());
}

#[tokio::test]
async fn line_4_a_release_waits_for_a_call_that_is_still_reading() {
    let context = TestContext::new().await;
    let client = &context.client;
    context.put("/a=1 /l /barriers/b").await;
    let queue = Queue::builder(client, "/jobs").layout(QueueLayout::Id).build().unwrap();
    let other = Lock::new(client, "/other").unwrap();
    queue.put_with_id("", "id").await.unwrap();
    let barrier = Barrier::new(client, "/barriers/b").unwrap();
    let _held = other.acquire().await.unwrap();
    let holder = other.holders().await.unwrap().remove(0);
    let calls = [
        ("/a", client.update_json("/a", |n: u32| n + 1).map(|done| done.map(drop)).boxed()),
        ("/barriers", barrier.lower().boxed()),
        ("/jobs", queue.remove("id").map(|done| done.map(drop)).boxed()),
        (holder.path().as_str(), other.revoke().map(|done| done.map(drop)).boxed()),
    ];
    for (changed, call) in calls {
        let guard = lock(client).await;
        tokio::try_join!(biased; call, guard.release()).unwrap();
        let stat = context.admin.exists(changed).await.unwrap().unwrap();
        assert!(emptied_at(&context, "/l").await > stat.mzxid().max(stat.pzxid()), "{changed}");
    }
}
