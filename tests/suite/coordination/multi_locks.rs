//! `MultiLock`, and cooperative revocation.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

#[tokio::test]
async fn hundred_callers_with_paths_in_any_order_do_not_deadlock() {
    let context = TestContext::new().await;
    let clients = context.connect_clients(5).await;
    let critical_section = &tokio::sync::Mutex::new(());
    context.proxy.delay(Duration::from_millis(20));
    let orders = [["/a", "/b", "/a"], ["/c", "/b", "/b"], ["/c", "/a", "/c"], ["/b", "/c", "/a"]];
    let callers = clients.iter().cycle().zip(orders.iter().cycle()).take(100).map(
        |(client, paths)| async move {
            let guard = MultiLock::new(client, paths).unwrap().acquire().await.unwrap();
            let exclusive_guard = critical_section.try_lock().unwrap();
            guard.transaction([]).await.unwrap();
            drop(exclusive_guard);
        },
    );
    with_timeout(join_all(callers)).await;
}

#[tokio::test]
async fn multi_lock_holds_all_or_none_and_restarts_when_one_is_lost() {
    let context = TestContext::new().await;
    let multi_lock = MultiLock::new(&context.client, ["/b", "/a"]).unwrap();
    let b = Lock::new(&context.admin, "/b").unwrap();
    let blocker = b.acquire().await.unwrap();
    assert!(multi_lock.try_acquire().await.unwrap().is_none());
    assert!(multi_lock.acquire_timeout(Duration::from_millis(100)).await.unwrap().is_none());
    wait_for_contender_count(&context.admin, "/a", 0).await;

    let mut waiting = pin!(multi_lock.acquire());
    assert_pending(&mut waiting).await;
    context.cut().await;
    context.heal().await;
    blocker.release().await.unwrap();
    let guard = with_timeout(waiting).await.unwrap();
    assert!(
        guard.is_held() && guard.guard("/a").unwrap().token() < guard.guard("/b").unwrap().token()
    );
    context.admin.delete(b.holders().await.unwrap()[0].path()).await.unwrap();
    assert_eq!(expect_error(guard.transaction([Op::set("/", "x")])).await.0, ErrorKind::NotHeld);
    with_timeout(guard.lost()).await;

    let other_namespace_lock =
        Lock::new(&context.client.namespaced("other").unwrap(), "/c").unwrap();
    for locks in [vec![], vec![b.clone(), b.clone()], vec![b, other_namespace_lock]] {
        assert_eq!(MultiLock::from_locks(locks).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[tokio::test]
async fn revocation_reaches_only_the_holders_even_through_an_outage() {
    let context = TestContext::new().await;
    let read = ReadWriteLock::new(&context.client, "/l").unwrap().read().tolerate_suspension(true);
    let write = ReadWriteLock::new(&context.admin, "/l").unwrap().write().data("writer");
    assert_eq!(write.revoke().await.unwrap(), []);
    let readers = [read.acquire().await.unwrap(), read.acquire().await.unwrap()];
    let mut writer = pin!(write.acquire());
    let mut first_revoked = Box::pin(readers[0].revoked());
    assert_pending(&mut writer).await;
    context.admin.set(read.holders().await.unwrap()[0].path(), "other data").await.unwrap();
    assert_pending(&mut first_revoked).await;
    context.cut().await;
    assert_eq!(write.revoke().await.unwrap().len(), 2);
    context.heal().await;
    with_timeout(first_revoked).await;
    with_timeout(readers[1].revoked()).await;
    assert!(readers.iter().all(LockGuard::is_held));
    assert_eq!(read.participants().await.unwrap()[2].id(), "writer");
    drop(readers);
    assert_pending(&mut pin!(with_timeout(writer).await.unwrap().revoked())).await;
}
