//! The semaphore.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

fn create_semaphore(client: &Client, permits: usize) -> Semaphore {
    Semaphore::new(client, "/s", permits).unwrap()
}

#[tokio::test]
async fn semaphore_admits_its_number_of_permits_despite_foreign_children() {
    let context = TestContext::new().await;
    context
        .put("/s/junk /s/leases/junk /s/leases/lease- /s/leases/lease-é000000000 /s/locks/junk")
        .await;
    let two_permits = create_semaphore(&context.client, 2).data("me");
    let (first, second) = tokio::join!(two_permits.try_acquire(), two_permits.try_acquire());
    let first = first.unwrap().unwrap();
    let second = second.unwrap().unwrap();
    assert!(two_permits.try_acquire().await.unwrap().is_none());
    assert!(two_permits.acquire_timeout(Duration::from_millis(100)).await.unwrap().is_none());
    let mut third = pin!(two_permits.acquire());
    assert_pending(&mut third).await;
    assert_eq!(
        two_permits.holders().await.unwrap().iter().map(Participant::id).collect::<Vec<_>>(),
        ["me", "me"]
    );
    let last_token = first.token().max(second.token());
    second.release().await.unwrap();
    assert!(with_timeout(third).await.unwrap().token() > last_token && first.is_held());
}

#[tokio::test]
async fn hundred_cancelling_multi_permit_callers_never_exceed_the_limit_or_deadlock() {
    let context = TestContext::new().await;
    let clients = context.connect_clients(10).await;
    let held_count = &AtomicUsize::new(0);
    context.proxy.delay(Duration::from_millis(20));
    let callers = clients.iter().cycle().take(100).enumerate().map(|(n, client)| async move {
        let five_permits = create_semaphore(client, 5);
        drop(timeout(Duration::from_millis(3 * n as u64), five_permits.acquire_many(3)).await);
        let permit = five_permits.acquire_many(1 + n % 5).await.unwrap();
        assert!(held_count.fetch_add(permit.count(), SeqCst) + permit.count() <= 5);
        sleep(Duration::from_millis(30)).await;
        held_count.fetch_sub(permit.count(), SeqCst);
    });
    with_timeout(join_all(callers)).await;
    wait_for_contender_count(&context.admin, "/s/leases", 0).await;
    wait_for_contender_count(&context.admin, "/s/locks", 0).await;
}

#[tokio::test]
async fn permits_are_lost_with_any_of_their_nodes_and_a_waiter_survives_an_expiry() {
    let context = TestContext::new().await;
    let three_permits = create_semaphore(&context.admin, 3);
    let all = three_permits.acquire_many(3).await.unwrap();
    let first = three_permits.holders().await.unwrap().remove(0);
    let client_semaphore = create_semaphore(&context.client, 3);
    let mut waiting = pin!(client_semaphore.acquire_many(3));
    assert_pending(&mut waiting).await;
    context.expire().await;
    context.heal().await;
    context.admin.delete(first.path()).await.unwrap();
    with_timeout(all.lost()).await;
    assert_eq!(expect_error(all.transaction([])).await.0, ErrorKind::NotHeld);
    assert_pending(&mut waiting).await;
    all.release().await.unwrap();
    assert!(with_timeout(waiting).await.unwrap().is_held());
}

#[tokio::test]
async fn invalid_counts_and_missing_permission_are_errors_that_leave_no_node() {
    let context = TestContext::new().await;
    assert_eq!(
        Semaphore::new(&context.client, "/s", 0).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    for (permits, count) in [(2, 0), (2, 3), (usize::MAX, 1001)] {
        assert_eq!(
            expect_error(create_semaphore(&context.client, permits).acquire_many(count)).await.0,
            ErrorKind::InvalidArgument
        );
    }
    context.restrict("/s/leases", Permissions::READ).await;
    assert_eq!(
        expect_error(create_semaphore(&context.client, 2).acquire()).await.0,
        ErrorKind::NoAuth
    );
    wait_for_contender_count(&context.admin, "/s/locks", 0).await;
}

#[tokio::test]
async fn permit_node_in_the_format_of_version_0_2_is_counted() {
    let context = TestContext::new().await;
    let name = "/s/leases/_c_5fda7ee3-c5bf-4c02-a968-012c38fbd605-lease-";
    context.admin.create_sequential(name, "old").ephemeral().with_parents().await.unwrap();
    let two_permits = create_semaphore(&context.client, 2);
    let _second = two_permits.try_acquire().await.unwrap().unwrap();
    assert!(two_permits.try_acquire().await.unwrap().is_none());
    assert_eq!(two_permits.holders().await.unwrap()[0].id(), "old");
}
