//! Line 3: requests keep their order.

use futures_util::future::{join_all, try_join_all};
use zk_recipes::ErrorKind::*;
use zk_recipes::retry::{Failure, FixedDelay, RetryPolicy};
use zk_recipes::*;

use super::*;
use crate::client::operations::expect_error;

/// The connection's thread may not ask it.
struct UsersPolicy;

impl RetryPolicy for UsersPolicy {
    fn next_delay(&self, _: &Failure<'_>) -> Option<Duration> {
        Some(SECOND / 100)
    }
}

#[tokio::test]
async fn line_3_lost_writes_are_sent_again_in_order_before_any_later_request() {
    for has_users_policy in [false, true] {
        let context = TestContext::with_options(|c| {
            if has_users_policy { c.retry_policy(UsersPolicy) } else { c }
        })
        .await;
        let client = &context.client;
        client.create("/a", "").await.unwrap();
        let set = |n: i32| begin(client.set("/a", n.to_string()));
        let sets: Vec<_> = lose_requests(&context, 20, || (1..=20).map(set).collect()).await;
        context.proxy.heal();
        // The sets are not being polled.
        assert_eq!(with_timeout(client.get("/a")).await.unwrap().0, b"20");
        let versions = join_all(sets).await.into_iter().map(|stat| stat.unwrap().version());
        assert_eq!(Vec::from_iter(versions), Vec::from_iter(1..=20));
    }
}

#[tokio::test]
async fn line_3_the_ready_node_comes_after_the_data_on_other_paths() {
    let context = TestContext::new().await;
    let client = &context.client;
    let paths: Vec<_> = (0..3000).map(|n| format!("/data-{n}")).collect();
    populate(&context.admin, paths.clone(), b"").await;
    client.exists("/").await.unwrap();
    // Some are in flight, and the rest wait for them.
    let sets: Vec<_> =
        lose_requests(&context, 50, || paths.iter().map(|p| begin(client.set(p, "1"))).collect())
            .await;
    let ready = begin(client.create("/ready", ""));
    context.proxy.heal();
    let (sets, ready) =
        with_timeout(async { tokio::try_join!(try_join_all(sets), ready) }).await.unwrap();
    assert!(sets.iter().map(Stat::mzxid).chain([ready.stat().czxid()]).is_sorted());
}

#[tokio::test]
async fn line_3_a_lost_write_is_not_sent_again_behind_a_later_one_that_has_applied() {
    let context = TestContext::new().await;
    let client = &context.client;
    client.create("/a/b", "").with_parents().await.unwrap();
    context.proxy.hold_replies();
    // The server refuses the first. After the second it would not.
    let parent = begin(client.delete("/a"));
    let child = begin(client.delete("/a/b").if_exists());
    wait_until(async || names(&context, "/a").await.is_empty()).await;
    context.cut().await;
    context.proxy.heal();
    assert_eq!(expect_error(parent).await, (ConnectionLoss, false));
    child.await.unwrap();
    assert_eq!(names(&context, "/").await, ["a"]);
}

#[tokio::test]
async fn line_3_a_throttled_write_fails_only_if_a_later_one_on_a_related_path_has_overtaken_it() {
    for (later, is_overtaken) in [("/p/a", true), ("/p", true), ("/p/a/b", true), ("/p/c", false)] {
        let context = TestContext::new().await;
        context.put("/p/a/b /p/c").await;
        context.proxy.hold_requests();
        let [first, second] =
            [("/p/a", "1"), (later, "2")].map(|(p, data)| begin(context.client.set(p, data)));
        wait_until(async || context.client.stats().requests_in_flight() == 2).await;
        context.proxy.throttle_next(1);
        context.proxy.release();
        second.await.unwrap();
        let failure =
            with_timeout(first).await.err().map(|error| (error.kind(), error.may_have_applied()));
        assert_eq!(failure, is_overtaken.then_some((Throttled, false)), "{later}");
        assert_eq!(text(&context, "/p/a").await == "1", !is_overtaken);
    }
}

#[tokio::test]
async fn line_3_throttled_writes_that_nothing_has_overtaken_are_retried_in_order() {
    // A later write does not have to sit out the whole pause.
    let context =
        TestContext::with_options(|client| client.retry_policy(FixedDelay::new(3600 * SECOND, 1)))
            .await;
    context.put("/a").await;
    let set = |n: i32| begin(context.client.set("/a", n.to_string()));
    context.proxy.throttle_next(3);
    let mut sets: Vec<_> = (1..=3).map(set).collect();
    wait_until(async || context.client.stats().throttled_requests() == 3).await;
    sets.push(set(4));
    let versions =
        with_timeout(join_all(sets)).await.into_iter().map(|stat| stat.unwrap().version());
    assert_eq!(Vec::from_iter(versions), [1, 2, 3, 4]);
}

#[tokio::test]
async fn line_3_later_writes_wait_for_one_that_takes_several_requests_though_it_is_not_polled() {
    for has_user_code in [false, true] {
        let context = TestContext::with_options(|c| {
            if has_user_code { c.retry_policy(UsersPolicy).acl_provider(|_| None) } else { c }
        })
        .await;
        context.put("/a /tree/x/y /old").await;
        let client = &context.client;
        let old = client.exists("/old").await.unwrap().unwrap();
        context.proxy.delay(SECOND / 50);

        let _or_set = begin(client.create("/a", "1").or_set());
        assert_eq!(with_timeout(client.set("/a", "2")).await.unwrap().version(), 2);
        let _with_parents = begin(client.create("/p/q/r", "").with_parents());
        with_timeout(client.create("/p/q/r/s", "")).await.unwrap();
        let _ensured = begin(client.ensure_path("/e/f"));
        with_timeout(client.set("/e", "")).await.unwrap();
        let _recursive = begin(client.delete("/tree").recursive());
        with_timeout(client.create("/tree", "")).await.unwrap();
        let _guaranteed = begin(client.delete("/old").guaranteed(&old));
        with_timeout(client.create("/old", "")).await.unwrap();
        client.delete("/p").recursive().detach();
        with_timeout(client.create("/p", "")).await.unwrap();

        let fresh = client.namespaced("fresh/namespace").unwrap();
        let _first = begin(fresh.create("/a", ""));
        with_timeout(fresh.set("/a", "")).await.unwrap();
        assert_eq!(names(&context, "/").await, ["a", "e", "fresh", "old", "p", "tree"]);
    }
}

#[tokio::test]
async fn line_3_writes_of_one_node_and_creates_of_siblings_stay_pipelined() {
    let context = TestContext::new().await;
    let client = &context.client;
    client.create("/a", "").await.unwrap();
    context.proxy.hold_replies();
    let _sets: Vec<_> = (0..20).map(|_| begin(client.set("/a", ""))).collect();
    let _commits: Vec<_> =
        (0..20).map(|_| begin(client.transaction([Op::set("/a", "")]))).collect();
    let _creates: Vec<_> =
        (0..20).map(|n| begin(client.create(format!("/a/{n}"), "").with_parents())).collect();
    wait_until(async || names(&context, "/a").await.len() == 20).await;
    assert_eq!(version(&context, "/a").await, 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn line_3_puts_keep_their_order_from_a_missing_queue_and_through_an_outage() {
    let context = TestContext::new().await;
    let queue = Queue::new(&context.client, "/jobs").unwrap();
    let items: Vec<_> = (0..600).map(|n: u32| n.to_string().into_bytes()).collect();
    let first: Vec<_> = items[..300].iter().map(|item| begin(queue.put(item))).collect();
    with_timeout(try_join_all(first)).await.unwrap();
    context.cut().await;
    let rest: Vec<_> = items[300..].iter().map(|item| begin(queue.put(item))).collect();
    context.proxy.heal();
    with_timeout(try_join_all(rest)).await.unwrap();
    let mut taken = Vec::new();
    while taken.len() < items.len() {
        taken.extend(queue.take_many(600).await.unwrap());
    }
    assert!(taken == items);
}

#[tokio::test]
async fn line_3_puts_keep_their_order_when_their_queue_has_been_deleted() {
    let context = TestContext::new().await;
    let queue = Queue::new(&context.client, "/jobs").unwrap();
    try_join_all(["a", "b", "c"].map(|item| queue.put(item))).await.unwrap();
    context.admin.delete("/jobs").recursive().await.unwrap();
    // Only some find an idle receipt, and are sent at once.
    let items: Vec<_> = (0..100).map(|n: u32| n.to_string().into_bytes()).collect();
    with_timeout(try_join_all(items.iter().map(|item| begin(queue.put(item))).collect::<Vec<_>>()))
        .await
        .unwrap();
    assert!(queue.take_many(100).await.unwrap() == items);
}

#[tokio::test]
async fn a_timeout_counts_from_when_the_request_is_awaited() {
    let context = TestContext::new().await;
    let get = context.client.get("/").timeout(SECOND);
    let future = context.client.get("/").timeout(SECOND).into_future();
    // The passing of this time is what is being tested.
    tokio::time::sleep(SECOND + SECOND / 10).await;
    get.await.unwrap();
    future.await.unwrap();
}

#[tokio::test]
async fn line_3_a_guaranteed_delete_keeps_its_place_in_the_background() {
    let context = TestContext::new().await;
    let stat = *context.client.create("/a", "old").await.unwrap().stat();
    context.cut().await;
    let delete = begin(context.client.delete("/a").guaranteed(&stat));
    let create = begin(context.client.create("/a", "new"));
    drop(delete);
    context.proxy.heal();
    with_timeout(create).await.unwrap();
    assert_eq!(text(&context, "/a").await, "new");
}

#[tokio::test]
async fn line_3_a_commit_of_the_toolkit_is_not_retried_behind_a_later_write() {
    let context = TestContext::new().await;
    let client = &context.client;
    let once = toolkit::ExactlyOnce::new("/r".parse().unwrap());
    let session = client.session().await.unwrap();
    client.create("/a", "").await.unwrap();
    once.commit(&session, [Op::set("/a", "0")]).await.unwrap();
    let both = |later: &str| {
        (begin(once.commit(&session, [Op::set("/a", "first")])), begin(client.set("/a", later)))
    };

    // Both apply, and both replies are lost.
    context.proxy.hold_replies();
    let (first, _second) = both("lost");
    wait_until(async || version(&context, "/a").await == 3).await;
    context.cut().await;
    context.proxy.heal();
    assert!(with_timeout(first).await.unwrap().is_none());

    context.proxy.hold_requests();
    let (first, _second) = both("second");
    wait_until(async || client.stats().requests_in_flight() == 2).await;
    context.proxy.throttle_next(1);
    context.proxy.release();
    assert_eq!(expect_error(first).await, (Throttled, false));
    assert_eq!((text(&context, "/a").await, version(&context, "/a").await), ("second".into(), 4));
}
