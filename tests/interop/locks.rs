//! Locks exclude each other in both orders of arrival.

use std::time::Duration;

use zk_recipes::{LeaderLatch, Lock, ReadWriteLock};
use zk_recipes_tests::*;

use crate::peer::Peer;

/// `kinds` are the locks that the peer has.
async fn check_exclusion(context: &TestContext, peer: &mut Peer, kinds: &[&str]) {
    let mutex = Lock::new(&context.client, "/mutex").unwrap();
    let shared = ReadWriteLock::new(&context.client, "/rw").unwrap();
    let pairs = [
        ("mutex", &mutex, true),
        ("write", &shared.write(), true),
        ("write", &shared.read(), true),
        ("read", &shared.write(), true),
        ("read", &shared.read(), false),
    ];
    for (theirs, ours, excludes) in pairs.into_iter().filter(|pair| kinds.contains(&pair.0)) {
        assert_eq!(peer.send_command(&format!("acquire {theirs} 30000")).await, "true");
        assert_eq!(
            ours.try_acquire().await.unwrap().is_none(),
            excludes,
            "{theirs} first, then {ours:?}"
        );
        let release = format!("release {theirs}");
        let (guard, _) = tokio::join!(with_timeout(ours.acquire()), peer.send_command(&release));
        let timeout = if excludes { 300 } else { 30_000 };
        assert_eq!(
            peer.send_command(&format!("acquire {theirs} {timeout}")).await,
            (!excludes).to_string(),
            "{ours:?} first"
        );
        if excludes {
            let acquire = format!("acquire {theirs} 30000");
            assert_eq!(
                tokio::join!(peer.send_command(&acquire), guard.unwrap().release()).0,
                "true"
            );
        }
        peer.send_command(&release).await;
    }
}

/// kazoo 548
#[tokio::test]
async fn with_curator() {
    let (context, mut java) = Peer::start().await;
    check_exclusion(&context, &mut java, &["mutex", "write", "read"]).await;
}

#[tokio::test]
async fn with_go_zookeeper() {
    let (context, mut go) = Peer::start_go().await;
    check_exclusion(&context, &mut go, &["mutex", "write"]).await;
}

/// kazoo 599
#[tokio::test]
async fn with_kazoo() {
    let (context, mut kazoo) = Peer::start_kazoo().await;
    check_exclusion(&context, &mut kazoo, &["mutex", "write", "read"]).await;

    assert_eq!(kazoo.send_command("acquire latch 30000").await, "true");
    let latch = LeaderLatch::builder(&context.client, "/latch").start().await.unwrap();
    tokio::time::timeout(Duration::from_millis(300), latch.elected()).await.unwrap_err();
    kazoo.send_command("release latch").await;
    with_timeout(latch.elected()).await.unwrap();
    assert_eq!(kazoo.send_command("acquire latch 300").await, "false");
    latch.close().await.unwrap();
    assert_eq!(kazoo.send_command("acquire latch 30000").await, "true");
}
