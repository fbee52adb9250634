//! Locks and latches that share a path with other libraries and other users. `cargo xtask interop`
//! tests against the real libraries.

use std::time::Duration;

use tokio::time::timeout;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::coordination::locks::wait_for_contender_count;

const HEX: &str = "0123456789abcdef0123456789abcdef";

/// kazoo 599
#[tokio::test]
async fn lock_and_latch_wait_for_kazoo_and_go_zookeeper_contenders() {
    let context = TestContext::new().await;
    let mutex = Lock::new(&context.client, "/l").unwrap();
    let read_write_lock = ReadWriteLock::new(&context.client, "/l").unwrap();
    for (name, admits_readers) in [
        (format!("{HEX}__lock__"), false),
        (format!("{HEX}__rlock__"), true),
        (format!("_c_{HEX}-lock-"), false),
    ] {
        let foreign_node =
            context.admin.create_sequential(format!("/l/{name}"), "").with_parents().await.unwrap();
        assert!(mutex.try_acquire().await.unwrap().is_none(), "{name}");
        assert_eq!(
            read_write_lock.read().try_acquire().await.unwrap().is_some(),
            admits_readers,
            "{name}"
        );
        let latch = LeaderLatch::builder(&context.client, "/l").start().await.unwrap();
        timeout(Duration::from_millis(200), latch.elected()).await.unwrap_err();
        context.admin.delete(foreign_node.path()).await.unwrap();
        with_timeout(latch.elected()).await.unwrap();
        latch.close().await.unwrap();
    }
}

/// patroni 2086
#[tokio::test]
async fn waiter_acquires_after_a_predecessor_that_it_may_not_read() {
    let context = TestContext::new().await;
    context.put("/l").await;
    let (other, _proxy) = context.connect_another(|client| client.digest_auth("other", "x")).await;
    let lock = Lock::new(&context.client, "/l").unwrap();
    for has_cache in [false, true] {
        let _cache = if has_cache {
            PathChildrenCache::builder(&context.client, "/l").start().await.ok()
        } else {
            None
        };
        let private = other.create_sequential("/l/lock-", "").acl([Acl::creator(Permissions::ALL)]);
        let foreign_node = private.await.unwrap();
        let mut waiting = Box::pin(lock.acquire());
        timeout(Duration::from_millis(500), &mut waiting).await.unwrap_err();
        wait_for_contender_count(&context.admin, "/l", 2).await;
        other.delete(foreign_node.path()).await.unwrap();
        with_timeout(waiting).await.unwrap().release().await.unwrap();
    }
}
