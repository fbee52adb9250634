//! Calls for a lock that are kept, but no longer polled.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::coordination::locks::wait_for_contender_count;

#[tokio::test]
async fn a_lock_skips_an_unpolled_waiter_which_then_queues_again() {
    let context = TestContext::new().await;
    let ours = Lock::new(&context.client, "/l").unwrap();
    let theirs = Lock::new(&context.admin, "/l").unwrap();
    let first = theirs.acquire().await.unwrap();
    let mut unpolled = pin!(ours.acquire());
    assert_pending(&mut unpolled).await;
    wait_for_contender_count(&context.admin, "/l", 2).await;
    drop(first);

    let second = with_timeout(theirs.acquire()).await.unwrap();
    assert_pending(&mut unpolled).await;
    let token = second.token();
    drop(second);
    assert!(with_timeout(unpolled).await.unwrap().token() > token);
}

#[tokio::test]
async fn no_unpolled_call_keeps_what_it_has_acquired() {
    let context = TestContext::new().await;
    let client = &context.client;
    let lock = Lock::new(client, "/try").unwrap();
    let one = Semaphore::new(client, "/s", 1).unwrap();
    let both = MultiLock::new(client, ["/a", "/b"]).unwrap();
    let last = Lock::new(&context.admin, "/b").unwrap().acquire().await.unwrap();
    let mut tried = pin!(lock.try_acquire());
    let mut permit = pin!(one.acquire());
    let mut multi = pin!(both.acquire());
    assert!((&mut permit).now_or_never().is_none());
    assert_pending(&mut multi).await;
    // It lists the queue first, and creates its node at the poll after that.
    wait_until(async || {
        let has_node = context.admin.children("/try").await.is_ok_and(|names| names.len() == 1);
        has_node || (&mut tried).now_or_never().is_some()
    })
    .await;
    wait_for_contender_count(&context.admin, "/s/leases", 1).await;
    drop(last);

    for path in ["/try", "/s/leases", "/a", "/b"] {
        wait_for_contender_count(&context.admin, path, 0).await;
    }
    assert!(
        with_timeout(permit).await.unwrap().is_held()
            && with_timeout(multi).await.unwrap().is_held()
    );
}

#[tokio::test]
async fn a_waiter_that_is_not_woken_keeps_its_position() {
    let context = TestContext::simulated(|client| client).await;
    let lock = Lock::new(&context.client, "/l").unwrap();
    let first = lock.acquire().await.unwrap();
    let mut waiter = pin!(lock.acquire());
    assert_pending(&mut waiter).await;
    let line = lock.participants().await.unwrap();
    tokio::time::sleep(Duration::from_secs(600)).await;
    drop(first);
    let _guard = with_timeout(waiter).await.unwrap();
    assert_eq!(lock.holders().await.unwrap()[0].path(), line[1].path());
}
