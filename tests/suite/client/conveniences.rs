//! Convenience methods of paths, snapshots, policies and transactions.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes::retry::{Never, RetryPolicy};
use zk_recipes::*;
use zk_recipes_tests::*;

#[test]
fn paths_join_only_downwards_and_are_checked_when_deserialized() {
    let root = ZPath::root();
    assert_eq!(root.join("a/b").unwrap().join("c").unwrap(), "/a/b/c");
    assert!(["", "/a", "a/", "a//b", "../a", "a/."].iter().all(|text| root.join(text).is_err()));
    let path: ZPath = serde_json::from_str(r#""/a/\u00e4""#).unwrap();
    assert_eq!(serde_json::to_string(&path).unwrap(), r#""/a/ä""#);
    assert!(serde_json::from_str::<ZPath>(r#""a""#).unwrap_err().to_string().contains("slash"));
}

#[test]
fn snapshots_can_be_built_for_unit_tests() {
    let node = |path: &str, value: u8| TypedNode::new(path.parse().unwrap(), value);
    let snapshot =
        TypedSnapshot::new("/t", [node("/t/b/0", 2), node("/t/a", 0), node("/t/a", 1)]).unwrap();
    assert_eq!(snapshot.iter().map(|(_, value)| *value).collect::<Vec<_>>(), [1, 2]);
    assert_eq!(
        (snapshot.len(), format_snapshot(snapshot.raw())),
        (2, "/t/a= /t/b= /t/b/0=".into())
    );
    for status in [CacheStatus::Loading, CacheStatus::Live, CacheStatus::Stale, CacheStatus::Closed]
    {
        assert_eq!(snapshot.with_status(status).status(), status);
        assert_eq!(status.to_string(), format!("{status:?}").to_lowercase());
    }
    assert!(TypedSnapshot::new("/t", [node("/other", 1)]).is_err());
}

#[tokio::test]
async fn a_policy_can_be_chosen_at_run_time() {
    let (boxed, shared): (Box<dyn RetryPolicy>, Arc<dyn RetryPolicy>) =
        (Box::new(Never), Arc::new(Never));
    let context = TestContext::with_options(|client| client.retry_policy(boxed)).await;
    // The session's client has the client's policy, though this session retries forever.
    let client = toolkit::retrying_session(&context.client).await.unwrap().client();
    for get in [client.get("/"), client.get("/").retry_policy(shared)] {
        context.proxy.throttle_next(1);
        assert_eq!(get.await.unwrap_err().kind(), ErrorKind::Throttled);
    }
    context.expire().await;
    context.heal().await;
    context.put("/x /y").await;
    let (names, stat) = client.children("/").with_stat().await.unwrap();
    assert_eq!((names, stat.num_children()), (vec!["x".to_owned(), "y".to_owned()], 2));
}

#[tokio::test]
async fn deleting_a_cached_node_keeps_a_recreated_one() {
    let context = TestContext::new().await;
    context.put("/a/x").await;
    let cache = PathChildrenCache::builder(&context.client, "/a").start().await.unwrap();
    let names =
        PathChildrenCache::builder(&context.client, "/a").names_only().start().await.unwrap();
    tokio::try_join!(cache.ready(), names.ready()).unwrap();
    let error = names.child("x").unwrap().delete(&context.client).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);

    let old = cache.child("x").unwrap();
    context.commit("-/a/x +/a/x").await;
    old.delete(&context.client).await.unwrap();
    cache.sync().await.unwrap();
    cache.child("x").unwrap().delete(&context.client).await.unwrap();
    assert_eq!(context.admin.exists("/a/x").await.unwrap(), None);
}

#[tokio::test]
async fn the_sizes_of_operations_add_up_to_the_limit_exactly() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let client = &context.client;
    let small = [Op::check("/a"), Op::set("/a", "x").compressed()];
    let used_bytes: usize =
        small.iter().chain([&Op::set("/a", "")]).map(|op| op.size(client).unwrap()).sum();
    let commit = |extra: usize| {
        let filler = Op::set("/a", vec![0; client.max_transaction_size() - used_bytes + extra]);
        client.transaction(small.iter().cloned().chain([filler]))
    };
    commit(0).await.unwrap();
    assert_eq!(commit(1).await.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn a_guarded_transaction_takes_a_timeout_and_can_be_sent_again() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let guard = Lock::new(&context.client, "/l")
        .unwrap()
        .tolerate_suspension(true)
        .acquire()
        .await
        .unwrap();
    let lost = context.proxy.lose_next_reply();
    let (repeated, ()) =
        tokio::join!(guard.transaction([Op::set("/a", "1")]).idempotent(), async {
            lost.await;
            context.proxy.heal();
        });
    assert_eq!(repeated.unwrap()[0].stat().unwrap().version(), 2);

    context.proxy.hold_replies();
    let late = guard.transaction([Op::set("/a", "2")]).timeout(Duration::from_millis(50)).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Timeout);
}
