//! High contention, and processes with conflicting options.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

const MS: Duration = Duration::from_millis(1);

/// Returns how many jobs of 50 ms complete in six simulated seconds, if each caller tries to
/// acquire every 100 ms.
async fn count_completed_jobs(callers: u32, permits: Option<usize>) -> u32 {
    let context = TestContext::simulated(|client| client).await;
    let clients = context.connect_clients(10).await;
    let done = &Cell::new(0);
    context.proxy.delay(10 * MS);
    let call = async |(number, client): (u32, &Client)| {
        let lock = Lock::new(client, "/l").unwrap();
        let semaphore = Semaphore::new(client, "/s", permits.unwrap_or(1)).unwrap();
        sleep(100 * MS * number / callers).await;
        loop {
            let held = match permits {
                Some(_) => (semaphore.try_acquire().await.unwrap(), None),
                None => (None, lock.try_acquire().await.unwrap()),
            };
            if held.0.is_some() || held.1.is_some() {
                sleep(50 * MS).await;
                done.set(done.get() + 1);
            }
            drop(held);
            sleep(100 * MS).await;
        }
    };
    timeout(6000 * MS, join_all((0..callers).zip(clients.iter().cycle()).map(call)))
        .await
        .unwrap_err();
    done.get()
}

#[tokio::test]
async fn try_acquire_throughput_is_similar_with_200_and_30_callers() {
    for permits in [Some(3), None] {
        let jobs_with_30_callers = count_completed_jobs(30, permits).await;
        let jobs_with_200_callers = count_completed_jobs(200, permits).await;
        println!(
            "{permits:?} permits: {jobs_with_30_callers} jobs with 30 callers, {jobs_with_200_callers} with 200"
        );
        assert!(
            5 * jobs_with_200_callers >= 4 * jobs_with_30_callers
                && jobs_with_30_callers >= 50 * permits.unwrap_or(1) as u32
        );
    }
}

#[tokio::test]
async fn try_acquire_without_a_free_permit_or_lock_creates_no_node() {
    let context = TestContext::new().await;
    let lock = Lock::new(&context.client, "/l").unwrap();
    let semaphore = Semaphore::new(&context.client, "/s", 2).unwrap();
    let _held = (
        lock.try_acquire().await.unwrap().unwrap(),
        semaphore.try_acquire().await.unwrap().unwrap(),
    );
    assert!(
        lock.try_acquire().await.unwrap().is_none()
            && semaphore.try_acquire_many(2).await.unwrap().is_none()
    );
    for queue_path in ["/l", "/s/leases"] {
        assert_eq!(context.admin.exists(queue_path).await.unwrap().unwrap().cversion(), 1);
    }
}

#[tokio::test]
async fn lowest_permit_limit_applies_while_its_process_holds_a_permit() {
    let context = TestContext::new().await;
    let [one, three] =
        [1, 3].map(|permits| Semaphore::new(&context.client, "/s", permits).unwrap());
    let only_permit = one.acquire().await.unwrap();
    assert!(three.try_acquire().await.unwrap().is_none());
    let mut waiting = pin!(three.acquire_many(2));
    assert_pending(&mut waiting).await;
    assert_eq!(three.holders().await.unwrap().len(), 1);
    drop(only_permit);
    let _two = with_timeout(waiting).await.unwrap();
    assert!(
        three.try_acquire().await.unwrap().is_some() && one.try_acquire().await.unwrap().is_none()
    );
    assert_eq!(one.holders().await.unwrap().len(), 2);
}

#[tokio::test]
async fn unpolled_semaphore_waiter_is_not_a_holder_and_does_not_block_others() {
    let context = TestContext::new().await;
    let three = Semaphore::new(&context.client, "/s", 3).unwrap();
    let two = three.acquire_many(2).await.unwrap();
    let mut unpolled = pin!(three.acquire_many(2));
    assert_pending(&mut unpolled).await;
    wait_for_contender_count(&context.admin, "/s/leases", 4).await;
    assert_eq!(three.holders().await.unwrap().len(), 2);
    drop(two);
    let _third = with_timeout(three.acquire()).await.unwrap();
    assert_eq!(with_timeout(unpolled).await.unwrap().count(), 2);
}

/// Salt 13018
#[tokio::test]
async fn kazoo_lease_causes_an_error_that_names_kazoo() {
    let context = TestContext::new().await;
    context.put("/s=1 /s/0123456789abcdef0123456789abcdef=salt").await;
    let semaphore = Semaphore::new(&context.client, "/s", 1).unwrap();
    for error in [
        semaphore.acquire().await.err(),
        semaphore.try_acquire().await.err(),
        semaphore.holders().await.err(),
    ] {
        assert!(error.unwrap().to_string().contains("kazoo"));
    }
    wait_for_contender_count(&context.admin, "/s/leases", 0).await;
}

#[tokio::test]
async fn member_rejects_a_round_that_is_smaller_than_it_expects() {
    let context = TestContext::new().await;
    let [three, two] =
        [3, 2].map(|members| DoubleBarrier::new(&context.client, "/b", members).unwrap());
    let (first, second) = tokio::join!(with_timeout(three.enter()), async {
        wait_for_contender_count(&context.admin, "/b", 1).await;
        with_timeout(two.enter()).await
    });
    assert!(first.unwrap_err().to_string().contains("with 2 members, and this one expects 3"));
    assert_eq!(expect_error(second.unwrap().leave()).await.0, ErrorKind::MemberLost);
}

/// Netflix/curator 188, kazoo 559
#[tokio::test]
async fn counter_rejects_text_as_i64_and_accepts_any_four_bytes_as_i32() {
    let context = TestContext::new().await;
    let counter = Counter::new(&context.client, "/c").unwrap();
    for text in ["20240001", "10.0.1.5", "-123456\n", "fe80::12", "  1234.5"] {
        context.admin.create("/c", text).or_set().await.unwrap();
        for error in [counter.add(10).await.unwrap_err(), counter.get().await.unwrap_err()] {
            assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidData, Some("/c")));
        }
        assert_eq!(context.admin.get("/c").await.unwrap().0, text.as_bytes());
    }
    context.put("/c /small=1234").await;
    assert_eq!(
        expect_error(counter.set(i64::from_be_bytes(*b"20240001"))).await.0,
        ErrorKind::InvalidArgument
    );
    assert_eq!(
        Counter::new_i32(&context.client, "/small").unwrap().add(1).await.unwrap(),
        0x3132_3335
    );
}

#[tokio::test]
async fn counter_writers_that_disconnect_together_stall_the_others_once() {
    let context = TestContext::simulated(|client| client).await;
    let proxied_clients = context.connect_clients(20).await;
    let direct_clients = join_all((0..10).map(|_| context.direct_builder().connect()))
        .await
        .into_iter()
        .map(Result::unwrap);
    let clients = Vec::from_iter(proxied_clients.into_iter().chain(direct_clients));
    let last = Cell::new(Instant::now());
    let stalled = Cell::new(Duration::ZERO);
    let write = async |client: &Client| {
        let counter = Counter::new(client, "/c").unwrap();
        loop {
            if counter.add(1).await.is_ok() {
                let gap = last.replace(Instant::now()).elapsed();
                stalled.set(stalled.get() + if gap > 200 * MS { gap } else { Duration::ZERO });
            }
        }
    };
    tokio::select! {
        _ = join_all(clients.iter().map(write)) => unreachable!(),
        () = async { sleep(2000 * MS).await; context.proxy.cut(); sleep(12_000 * MS).await } => {}
    }
    assert!(stalled.get() + last.get().elapsed() < 4000 * MS, "{stalled:?}");
}

#[tokio::test]
async fn participant_id_survives_a_revocation_and_break_hold_releases_the_lock() {
    let context = TestContext::new().await;
    let [client_lock, admin_lock] =
        [&context.client, &context.admin].map(|client| Lock::new(client, "/l").unwrap());
    let stuck = client_lock.acquire().await.unwrap();
    let mut waiting = pin!(admin_lock.acquire());
    assert_pending(&mut waiting).await;
    for _ in 0..2 {
        admin_lock.revoke().await.unwrap();
    }
    let participants = admin_lock.participants().await.unwrap();
    for (position, (participant, client)) in
        participants.iter().zip([&context.client, &context.admin]).enumerate()
    {
        assert!(
            participant.id().starts_with(&format!("{}@", std::process::id())),
            "{participant:?}"
        );
        assert_eq!(
            (participant.position(), participant.session()),
            (position, client.stats().session())
        );
        assert!(participant.age().unwrap() >= 200 * MS);
    }
    assert_eq!(
        expect_error(Lock::new(&context.admin, "/other").unwrap().break_hold(&participants[0]))
            .await
            .0,
        ErrorKind::InvalidArgument
    );
    admin_lock.break_hold(&participants[0]).await.unwrap();
    with_timeout(stuck.lost()).await;
    assert!(with_timeout(waiting).await.unwrap().is_held());
    assert_eq!(expect_error(admin_lock.break_hold(&participants[0])).await.0, ErrorKind::NoNode);
    wait_for_contender_count(&context.admin, "/l.revoked", 0).await;
}

#[tokio::test]
async fn delayed_delete_of_a_stale_java_ready_node_does_not_end_the_next_round() {
    for delay_ms in 0..100 {
        let context = TestContext::simulated(|client| client).await;
        context.put("/b/ready").await;
        context.proxy.delay(10 * MS);
        let [slow, fast] = [&context.client, &context.admin]
            .map(|client| DoubleBarrier::new(client, "/b", 2).unwrap());
        let mut delayed_enter = pin!(slow.enter());
        timeout(delay_ms * MS, &mut delayed_enter).await.unwrap_err();
        context.proxy.hold_requests();
        let round = async {
            let Ok(rounds) = timeout(500 * MS, join_all([fast.enter(), fast.enter()])).await else {
                return;
            };
            context.proxy.release();
            sleep(100 * MS).await;
            let ready = context.admin.exists("/b/ready").await.unwrap().map(|ready| ready.czxid());
            assert_eq!(
                ready,
                Some(rounds[0].as_ref().unwrap().token()),
                "held after {delay_ms} ms"
            );
        };
        tokio::select! { () = round => {}, _ = delayed_enter => {} }
        context.proxy.release();
    }
}
