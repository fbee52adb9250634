//! The semaphore, further locks, selectors, barriers, counters and TTL nodes, beside Curator's.

use std::pin::pin;
use std::time::Duration;

use zk_recipes::*;
use zk_recipes_tests::*;

use crate::peer::Peer;

async fn start() -> (TestContext, Peer) {
    Peer::start_java("CoordinationPeer").await
}

#[tokio::test]
async fn both_sides_share_a_semaphores_permits() {
    let (context, mut java) = start().await;
    let semaphore = Semaphore::new(&context.client, "/semaphore", 3).unwrap();
    assert_eq!(java.send_command("lease 2 30000").await, "true");
    let one = with_timeout(semaphore.acquire()).await.unwrap();
    assert!(semaphore.try_acquire().await.unwrap().is_none());
    assert_eq!(java.send_command("lease 1 300").await, "false");
    let mut two = pin!(semaphore.acquire_many(2));
    assert_pending(&mut two).await;
    java.send_command("unlease").await;
    let _two = with_timeout(two).await.unwrap();
    assert_eq!(java.send_command("lease 1 300").await, "false");
    assert_eq!(tokio::join!(java.send_command("lease 1 30000"), one.release()).0, "true");
}

#[tokio::test]
async fn multi_locks_exclude_each_other_and_either_side_revokes_a_lock() {
    let (context, mut java) = start().await;
    let both = MultiLock::new(&context.client, ["/b", "/a"]).unwrap();
    assert_eq!(java.send_command("lock-both 30000").await, "true");
    assert!(both.try_acquire().await.unwrap().is_none());
    let (guard, _) = tokio::join!(with_timeout(both.acquire()), java.send_command("unlock-both"));
    assert_eq!(java.send_command("lock-both 300").await, "false");
    drop(guard);

    let mutex = Lock::new(&context.client, "/mutex").unwrap();
    java.send_command("lock").await;
    assert_eq!(java.send_command("revoked").await, "false");
    mutex.revoke().await.unwrap();
    java.wait_for_reply("revoked", "true").await;
    java.send_command("unlock").await;
    let guard = with_timeout(mutex.acquire()).await.unwrap();
    tokio::join!(with_timeout(guard.revoked()), java.send_command("revoke"));
    assert!(guard.is_held());
}

#[tokio::test]
async fn selectors_elect_one_leader_in_both_orders_of_arrival() {
    let (context, mut java) = start().await;
    let mut observer = LeaderObserver::start(&context.client, "/selector").unwrap();
    java.send_command("select").await;
    while with_timeout(observer.changed()).await.unwrap().is_none_or(|leader| leader.id() != "java")
    {
    }
    java.wait_for_reply("selected", "true java").await;
    let ours = LeaderLatch::builder(&context.client, "/selector").id("rust").selector_layout();
    let ours = ours.start().await.unwrap();
    assert_pending(&mut pin!(ours.elected())).await;
    java.send_command("unselect").await;
    with_timeout(ours.elected()).await.unwrap();
    java.send_command("select").await;
    wait_until(async || ours.participants().await.unwrap().len() == 2).await;
    assert_eq!(java.send_command("selected").await, "false rust");
    ours.close().await.unwrap();
    java.wait_for_reply("selected", "true java").await;
}

#[tokio::test]
async fn either_side_raises_a_barrier_and_completes_a_round() {
    let (context, mut java) = start().await;
    let barrier = Barrier::new(&context.client, "/barrier").unwrap();
    barrier.raise().await.unwrap();
    assert_eq!(java.send_command("pass 300").await, "false");
    assert_eq!(tokio::join!(java.send_command("pass 30000"), barrier.lower()).0, "true");
    java.send_command("raise").await;
    let mut waiting = pin!(barrier.lowered());
    assert_pending(&mut waiting).await;
    tokio::join!(with_timeout(waiting), java.send_command("lower")).0.unwrap();

    // Who has the lowest name is chance, so there are several rounds of each kind.
    for n in 0..8 {
        let path = format!("/round{n}");
        let java_is_last = n & 1 == 0;
        let java_leaves_last = n & 2 == 0;
        let double = DoubleBarrier::new(&context.client, &path, 3).unwrap();
        let arrived = async |count| {
            wait_until(async || {
                context.admin.children(&path).await.unwrap_or_default().len() == count
            })
            .await
        };
        let ours = async {
            arrived(usize::from(!java_is_last)).await;
            with_timeout(async { tokio::try_join!(double.enter(), double.enter()) }).await.unwrap()
        };
        let theirs = async {
            if java_is_last {
                arrived(2).await;
            }
            java.send_command(&format!("enter {path}")).await
        };
        let ((a, b), _) = tokio::join!(biased; ours, theirs);
        let mut ours = pin!(async { tokio::try_join!(a.leave(), b.leave()) });
        let mut theirs = pin!(java.send_command("leave"));
        if java_leaves_last {
            assert_pending(&mut ours).await
        } else {
            assert_pending(&mut theirs).await
        }
        tokio::join!(with_timeout(ours), theirs).0.unwrap();
        arrived(0).await;
    }
}

#[tokio::test]
async fn no_addition_of_either_side_is_lost_and_shared_values_pass_both_ways() {
    let (context, mut java) = start().await;
    let counter = Counter::new(&context.client, "/counter").unwrap();
    assert_eq!(java.send_command("increment 1").await, "true");
    let ours = async {
        for _ in 0..200 {
            with_timeout(counter.add(-2)).await.unwrap();
        }
    };
    assert_eq!(tokio::join!(java.send_command("increment 199"), ours).0, "true");
    assert_eq!(counter.get().await.unwrap(), -200);
    Counter::new_i32(&context.client, "/integer").unwrap().add(-5).await.unwrap();
    assert_eq!(java.send_command("add-int 2").await, "-3");

    let mut value = SharedValue::start(&context.client, "/value", "rust").await.unwrap();
    java.send_command("share").await;
    let mut count = SharedCount::start(&context.client, "/count", 0).await.unwrap();
    assert_eq!(
        (count.get().unwrap(), java.send_command("shared").await),
        (258, "258 rust".to_owned())
    );
    java.send_command("set-shared -2 größe").await;
    assert_eq!(with_timeout(count.changed()).await.unwrap(), -2);
    assert_eq!(with_timeout(value.changed()).await.unwrap(), "größe".as_bytes());
    tokio::try_join!(count.set(-7), value.set("日本")).unwrap();
    java.wait_for_reply("shared", "-7 日本").await;
}

#[tokio::test]
async fn either_side_takes_over_a_ttl_node() {
    let (context, mut java) = start().await;
    let touches =
        async || context.admin.exists("/ttl/touch").await.unwrap().map(|stat| stat.mzxid());
    let keep = || {
        PersistentNode::builder(&context.client, "/ttl", "rust").ttl(Duration::from_secs(2)).start()
    };
    keep().await.unwrap().close().await.unwrap();
    let first = context.admin.exists("/ttl").await.unwrap().unwrap();
    let touched = touches().await;
    java.send_command("keep").await;
    wait_until(async || touches().await > touched).await;
    assert_eq!(context.admin.get("/ttl").await.unwrap().0, b"java");
    java.send_command("unkeep").await;
    let touched = touches().await;
    let _ours = keep().await.unwrap();
    let (data, stat) = context.admin.get("/ttl").await.unwrap();
    assert!(data == b"rust" && stat.is_same_node(&first) && touches().await > touched);
    assert_eq!(context.admin.children("/ttl").await.unwrap(), ["touch"]);
}
