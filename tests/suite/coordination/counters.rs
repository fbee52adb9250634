//! The atomic counter, and shared values.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

fn create_counter(client: &Client) -> Counter {
    Counter::new(client, "/n/c").unwrap()
}

#[tokio::test]
async fn it_counts_from_zero_and_never_wraps() {
    let context = TestContext::new().await;
    let count = create_counter(&context.client);
    assert_eq!((count.get().await.unwrap(), context.admin.exists("/n").await.unwrap()), (0, None));
    assert_eq!(count.add(-2).await.unwrap(), -2);
    assert_eq!(context.admin.get("/n/c").await.unwrap().0, (-2_i64).to_be_bytes());
    assert!(
        !count.compare_and_set(0, 5).await.unwrap() && count.compare_and_set(-2, 5).await.unwrap()
    );
    assert_eq!(count.set(i64::MAX).await.unwrap(), 5);
    let (too_much, fine) = tokio::join!(expect_error(count.add(1)), count.add(-1));
    assert_eq!((too_much, fine.unwrap()), ((ErrorKind::InvalidArgument, false), i64::MAX - 1));

    let small = Counter::new_i32(&context.client, "/small").unwrap();
    assert_eq!(small.add(i32::MIN.into()).await.unwrap(), i64::from(i32::MIN));
    assert_eq!(expect_error(small.add(-1)).await.0, ErrorKind::InvalidArgument);
    assert_eq!(small.get().await.unwrap(), i64::from(i32::MIN));
}

#[tokio::test]
async fn a_node_of_the_wrong_length_is_named_and_left_alone() {
    let context = TestContext::new().await;
    for data in ["7", "123456789"] {
        context.put(&format!("/n/c={data}")).await;
        let count = create_counter(&context.client);
        let before = context.admin.get("/n/c").await.unwrap();
        let shared = SharedCount::start(&context.client, "/n/c", 0).await.map(|_| 0);
        for outcome in [count.get().await, count.add(1).await, count.set(1).await, shared] {
            let error = outcome.unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidData, Some("/n/c")));
        }
        assert_eq!(context.admin.get("/n/c").await.unwrap(), before);
    }
}

#[tokio::test]
async fn a_lost_reply_adds_once_and_without_a_receipt_is_in_doubt() {
    let context = TestContext::new().await;
    let count = create_counter(&context.client);
    count.add(1).await.unwrap();
    for sum in 2..5 {
        assert_eq!(context.run_losing_reply(count.add(1)).await.unwrap(), sum);
    }
    assert_eq!(count.get().await.unwrap(), 4);

    context.restrict("/n/c.receipts", Permissions::READ | Permissions::DELETE).await;
    let count = create_counter(&context.client);
    count.add(1).await.unwrap();
    assert!(context.run_losing_reply(count.add(1)).await.unwrap_err().may_have_applied());
    assert_eq!(count.get().await.unwrap(), 6);
}

#[tokio::test]
async fn a_hundred_slow_callers_each_get_their_own_number_also_without_the_writer_lock() {
    for may_take_turns in [true, false] {
        let context = TestContext::new().await;
        if !may_take_turns {
            context.restrict("/n/c.turns", Permissions::READ).await;
        }
        let counters: Vec<_> =
            context.connect_clients(10).await.iter().map(create_counter).collect();
        context.proxy.delay(Duration::from_millis(20));
        let callers = counters.iter().cycle().take(100).map(|count| async move {
            drop(timeout(Duration::from_millis(1), count.add(1000)).await);
            [count.add(1).await.unwrap() % 1000, count.add(1).await.unwrap() % 1000]
        });
        let mut numbers = with_timeout(join_all(callers)).await.concat();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(1..=200));
        assert!(context.admin.get("/n/c").await.unwrap().1.version() < 100);
    }
}

#[tokio::test]
async fn a_distant_writer_acquires_the_lock_beside_near_ones_and_behind_a_stuck_one() {
    let context = TestContext::new().await;
    context.admin.create_sequential("/n/c.turns/lock-", "").with_parents().await.unwrap();
    context.proxy.delay(Duration::from_millis(20));
    let is_done = &AtomicBool::new(false);
    let near = try_join_all([create_counter(&context.admin), create_counter(&context.admin)].map(
        |count| async move {
            while !is_done.load(SeqCst) {
                count.add(1).await?;
            }
            Ok::<_, Error>(())
        },
    ));
    let distant = async {
        let count = create_counter(&context.client);
        for _ in 0..10 {
            with_timeout(count.add(1)).await.unwrap();
        }
        is_done.store(true, SeqCst);
    };
    tokio::join!(near, distant).0.unwrap();
    // Each addition is a lock node, a write and a release, and seldom a conflict.
    assert!(context.proxy.traffic().writes() < 60, "{:?}", context.proxy.traffic());
}

#[tokio::test]
async fn a_shared_count_follows_writes_deletion_and_outages() {
    let context = TestContext::new().await;
    let mut ours = SharedCount::start(&context.client, "/n/s", 258).await.unwrap();
    let theirs = SharedCount::start(&context.admin, "/n/s", 1).await.unwrap();
    assert_eq!(
        (theirs.get().unwrap(), context.admin.get("/n/s").await.unwrap().0),
        (258, vec![0, 0, 1, 2])
    );
    assert!(!theirs.compare_and_set(1, 2).await.unwrap());
    theirs.set(-2).await.unwrap();
    assert_eq!((theirs.get().unwrap(), with_timeout(ours.changed()).await.unwrap()), (-2, -2));
    ours.set(3).await.unwrap();
    assert!(context.run_losing_reply(ours.compare_and_set(3, 4)).await.unwrap());
    while with_timeout(ours.changed()).await.unwrap() != 4 {}

    context.expire().await;
    context.admin.delete("/n/s").await.unwrap();
    assert!(!ours.is_current() && ours.get().unwrap() == 4);
    let offline = SharedValue::start_in_background(&context.client, "/v", "seed").await.unwrap();
    assert_eq!(offline.get().unwrap_err().kind(), ErrorKind::ConnectionLoss);
    context.heal().await;
    assert_eq!(with_timeout(ours.changed()).await.unwrap(), 258);
    assert!(
        ours.compare_and_set(258, 9).await.unwrap()
            && offline.compare_and_set("seed", "new").await.unwrap()
    );
    assert_eq!((ours.get().unwrap(), offline.get().unwrap()), (9, b"new".to_vec()));
}
