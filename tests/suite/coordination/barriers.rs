//! The barrier and the double barrier.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

fn create_barrier(client: &Client, members: usize) -> DoubleBarrier {
    DoubleBarrier::new(client, "/b", members).unwrap()
}

/// Polls `waiting` until `client` has set a watch, which implies that it has read the barrier.
async fn poll_until_watching<F: Future + Unpin>(client: &Client, waiting: &mut F) {
    tokio::select! {
        _ = &mut *waiting => panic!("it did not wait"),
        () = wait_until(async || client.stats().watches() > 0) => assert_pending(waiting).await,
    }
}

async fn enter_both(a: &DoubleBarrier, b: &DoubleBarrier) -> (Round, Round) {
    with_timeout(async { tokio::try_join!(a.enter(), b.enter()) }).await.unwrap()
}

#[tokio::test]
async fn waiter_passes_a_barrier_that_was_lowered_only_during_its_outage() {
    let context = TestContext::new().await;
    let [client_barrier, admin_barrier] =
        [&context.client, &context.admin].map(|c| Barrier::new(c, "/a/b").unwrap());
    with_timeout(client_barrier.lowered()).await.unwrap();
    admin_barrier.lower().await.unwrap();
    tokio::try_join!(client_barrier.raise(), admin_barrier.raise()).unwrap();
    let mut waiting = pin!(client_barrier.lowered());
    poll_until_watching(&context.client, &mut waiting).await;
    context.put("/a/b=changed").await;
    context.expire().await;
    context.heal().await;
    assert_pending(&mut waiting).await;
    context.cut().await;
    admin_barrier.lower().await.unwrap();
    admin_barrier.raise().await.unwrap();
    context.heal().await;
    with_timeout(waiting).await.unwrap();
}

#[tokio::test]
async fn hundred_members_stay_synchronized_across_rounds_despite_latency_and_foreign_children() {
    let context = TestContext::new().await;
    context.put("/b/foreign /b/zzz").await;
    let clients = context.connect_clients(10).await;
    let arrived = &AtomicUsize::new(0);
    let done = &AtomicUsize::new(0);
    context.proxy.delay(Duration::from_millis(20));
    let members = clients.iter().cycle().take(100).map(|client| async move {
        for step in 1..=4 {
            arrived.fetch_add(1, SeqCst);
            let round = create_barrier(client, 100).enter().await.unwrap();
            assert_eq!(arrived.load(SeqCst), 100 * step);
            done.fetch_add(1, SeqCst);
            round.leave().await.unwrap();
            assert_eq!(done.load(SeqCst), 100 * step);
        }
    });
    with_timeout(join_all(members)).await;
    wait_for_contender_count(&context.admin, "/b", 2).await;
}

#[tokio::test]
async fn excess_members_wait_for_the_next_round() {
    let context = TestContext::new().await;
    let three_member_barrier = create_barrier(&context.client, 3);
    let member = async |n: usize| {
        let round = three_member_barrier.enter().await?;
        let token = round.token();
        if n.is_multiple_of(2) { round.leave().await } else { round.leave_now().await }
            .map(|()| token)
    };
    let mut tokens = with_timeout(try_join_all((0..12).map(member))).await.unwrap();
    tokens.sort_unstable();
    assert_eq!(tokens.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>(), [3; 4]);
}

/// Adds latency to `context.client`, polls `work` for `round_trips` round trips, and then blocks
/// the request that is in flight. Returns whether `work` is still pending.
async fn hold_requests_after<F: Future + Unpin>(
    context: &TestContext,
    round_trips: u32,
    work: &mut F,
) -> bool {
    const ROUND_TRIP: Duration = Duration::from_millis(200);
    context.proxy.delay(ROUND_TRIP);
    let is_pending = timeout(ROUND_TRIP * round_trips + ROUND_TRIP / 4, work).await.is_err();
    context.proxy.hold_requests();
    is_pending
}

#[tokio::test]
async fn excess_member_with_a_delayed_withdrawal_joins_the_round_that_included_it() {
    for round_trips in 0..8 {
        let context = TestContext::simulated(|client| client).await;
        let delayed = create_barrier(&context.client, 2);
        let others = create_barrier(&context.admin, 2);
        let mut excess_member = pin!(delayed.enter());
        poll_until_watching(&context.client, &mut excess_member).await;
        // A round begins without this member, and ends while the member is reading it.
        context.put("/b/ready=00000000-0000-4000-8000-000000000000").await;
        assert!(hold_requests_after(&context, round_trips, &mut excess_member).await);
        context.admin.delete("/b/ready").if_exists().await.unwrap();
        let mut next = pin!(async { others.enter().await?.leave().await });
        let _ = timeout(Duration::from_secs(1), &mut next)
            .await
            .map(|leave_result| panic!("{leave_result:?}"));
        context.proxy.heal();
        with_timeout(async {
            tokio::try_join!(next, async { excess_member.await?.leave().await })
        })
        .await
        .unwrap();
    }
}

#[tokio::test]
async fn delayed_end_of_a_broken_round_does_not_end_the_next_round() {
    for round_trips in 2..10 {
        let context = TestContext::simulated(|client| client).await;
        let others = create_barrier(&context.admin, 2);
        let (delayed, lost) = enter_both(&create_barrier(&context.client, 2), &others).await;
        drop(lost);
        wait_for_contender_count(&context.admin, "/b", 2).await;
        let mut leaving = pin!(delayed.leave());
        if !hold_requests_after(&context, round_trips, &mut leaving).await {
            continue;
        }
        // The next round's `ready` reaches the version that the broken round's had.
        let (first, second) = enter_both(&others, &others).await;
        first.leave_now().await.unwrap();
        context.proxy.heal();
        assert_eq!(expect_error(leaving).await.0, ErrorKind::MemberLost);
        let ready = context.admin.exists("/b/ready").await.unwrap();
        assert_eq!(ready.map(|ready| ready.czxid()), Some(second.token()));
    }
}

#[tokio::test]
async fn cancelled_member_or_stale_ready_node_does_not_begin_a_round() {
    let context = TestContext::new().await;
    context.put("/b/ready=127.0.0.1").await;
    let two_member_barrier = create_barrier(&context.client, 2);
    poll_until_watching(&context.client, &mut pin!(two_member_barrier.enter())).await;
    wait_for_contender_count(&context.admin, "/b", 0).await;
    assert_pending(&mut pin!(two_member_barrier.enter())).await;
}

#[tokio::test]
async fn members_that_find_a_stale_ready_node_at_different_times_join_one_round() {
    let context = TestContext::new().await;
    context.put("/b/ready=127.0.0.1").await;
    let slow = create_barrier(&context.client, 2);
    let fast = create_barrier(&context.admin, 2);
    let requests = context.proxy.traffic().requests();
    // The fast member deletes `ready` and registers between the slow member's read and its listing.
    context.proxy.hold_replies();
    let fast = async {
        wait_until(async || context.proxy.traffic().requests() > requests).await;
        let mut entering = pin!(fast.enter());
        assert_pending(&mut entering).await;
        context.proxy.release();
        entering.await
    };
    let (a, b) = with_timeout(async { tokio::try_join!(slow.enter(), fast) }).await.unwrap();
    assert_eq!(a.token(), b.token());
}

#[tokio::test]
async fn dropped_or_expired_member_fails_the_round_and_the_barrier_stays_usable() {
    let context = TestContext::new().await;
    let faulty = create_barrier(&context.client, 3);
    let other = create_barrier(&context.admin, 3);
    for ending in ["drop", "expire", "leave"] {
        let (third, (first, second)) = tokio::join!(faulty.enter(), enter_both(&other, &other));
        let mut leaving = pin!(join_all([first.leave(), second.leave()]));
        assert_pending(&mut leaving).await;
        let end = async {
            match ending {
                "drop" => drop(third),
                "expire" => {
                    context.expire().await;
                    context.heal().await;
                    assert_eq!(
                        expect_error(third.unwrap().leave()).await.0,
                        ErrorKind::SessionExpired
                    );
                }
                _ => context.run_losing_reply(third.unwrap().leave()).await.unwrap(),
            }
        };
        for leave_result in tokio::join!(with_timeout(leaving), end).0 {
            assert_eq!(
                leave_result.err().map(|e| e.kind()),
                (ending != "leave").then_some(ErrorKind::MemberLost)
            );
        }
    }
}

#[tokio::test]
async fn waiter_registers_again_after_an_expiry_unless_it_may_have_missed_a_round() {
    for misses_a_round in [false, true] {
        let context = TestContext::new().await;
        let faulty = create_barrier(&context.client, 2);
        let other = create_barrier(&context.admin, 2);
        let mut waiting = pin!(faulty.enter());
        poll_until_watching(&context.client, &mut waiting).await;
        context.expire().await;
        if misses_a_round {
            let (a, b) = enter_both(&other, &other).await;
            tokio::try_join!(a.leave(), b.leave()).unwrap();
            context.heal().await;
            assert_eq!(expect_error(waiting).await.0, ErrorKind::MemberLost);
        } else {
            context.heal().await;
            let (a, b) =
                with_timeout(async { tokio::try_join!(waiting, other.enter()) }).await.unwrap();
            tokio::try_join!(a.leave(), b.leave()).unwrap();
        }
    }
}

#[tokio::test]
async fn invalid_member_count_and_missing_permission_are_errors() {
    let context = TestContext::new().await;
    for members in [0, 1001] {
        assert_eq!(
            DoubleBarrier::new(&context.client, "/b", members).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    context.restrict("/b", Permissions::READ).await;
    assert_eq!(expect_error(create_barrier(&context.client, 1).enter()).await.0, ErrorKind::NoAuth);
}
