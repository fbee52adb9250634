//! `matching`, and indexes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use zk_recipes::*;
use zk_recipes_tests::*;

#[tokio::test]
async fn only_matching_nodes_are_read_and_reported() {
    for each_node in [false, true] {
        let context = TestContext::new().await;
        let large = "x".repeat(100_000);
        context
            .put(&format!(
                "/t={large} /t/a={large} /t/a/p={large} /t/a/p/0/state=1 /t/a/p/0/log={large}"
            ))
            .await;
        context.put("/t/a/other /t/a/p/0/state/below").await;
        populate(&context.admin, (0..1000).map(|n| format!("/t/a/other/{large:.100}{n}")), b"")
            .await;
        let builder = TreeCache::builder(&context.client, "/t").watch_each_node(each_node);
        let cache = builder.matching("*/p/*/state").matching("/t/conf-*").start().await.unwrap();
        let mut recorder = EventRecorder::from(&cache);
        recorder.expect("+/t/a/p/0/state=1 INITIALIZED").await;
        let snapshot = cache.snapshot();
        assert_eq!(
            (format_snapshot(&snapshot), snapshot.len(), cache.stats().nodes()),
            ("/t/a/p/0/state=1".into(), 1, 1)
        );
        assert!(snapshot.get("/t/a").is_none() && snapshot.children("/t").count() == 0);
        assert_eq!(snapshot.get("/t/a/p/0/state").unwrap().wildcards(), ["a", "0"]);
        assert_eq!(snapshot.state("/t/a"), NodeState::Unknown);

        context.put(&format!("/t/a={large} /t/a/p/0/log={large} /t/b/p/7/state=2")).await;
        recorder.expect("+/t/b/p/7/state=2").await;
        context.commit("-/t/b/p/7/state -/t/b/p/7 +/t/b/p/7 +/t/b/p/7/state=3").await;
        recorder.expect("-/t/b/p/7/state=2 +/t/b/p/7/state=3").await;
        context.cut().await;
        context.admin.delete("/t/b").recursive().await.unwrap();
        context.put("/t/conf-1=4").await;
        context.heal().await;
        recorder.expect("SUSPENDED RECONNECTED -/t/b/p/7/state=3 +/t/conf-1=4 RESYNCED").await;
        assert_eq!(cache.wildcards(&"/t/b/p/7/state".parse().unwrap()), ["b", "7"]);
        assert!(context.proxy.traffic().bytes_received() < 50_000);
    }
}

#[tokio::test]
async fn a_double_star_matches_at_any_depth_and_a_bad_pattern_is_refused() {
    let context = TestContext::new().await;
    context.put("/t/x=1 /t/x/x=2 /t/a/b/x=3 /t/a/y=typo").await;
    let builder = || TreeCache::builder(&context.client, "/t");
    let names =
        builder().matching("**/x").decode(|node| Ok::<_, Error>(Some(node.wildcards().concat())));
    let names = names.start_mode(StartMode::BuildInitialCache).start().await.unwrap().snapshot();
    assert_eq!(Vec::from_iter(names.iter().map(|(_, name)| name)), ["a/b", "", "x"]);
    for (builder, cause) in [
        (builder().matching("/other/*"), "start with the cache's path \"/t\""),
        (builder().matching("a**"), "stand alone"),
        (builder().matching("*/x/"), "slash"),
        (builder().matching("*/x").max_depth(1), "max_depth"),
    ] {
        let error = builder.start().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn indexes_belong_to_their_snapshot_and_a_panic_is_a_problem_of_its_node() {
    let context = TestContext::new().await;
    let calls = Arc::new(AtomicUsize::new(0));
    context.put("/p/a=[1,2,2] /p/b=[2] /p/c=[]").await;
    let counted = calls.clone();
    let by_replica = Index::new(move |replicas: &Vec<u32>| {
        counted.fetch_add(1, SeqCst);
        assert!(!replicas.contains(&0), "this key function panics on purpose");
        replicas.clone()
    });
    let by_name = Index::of_nodes(|node, _: &Vec<u32>| [node.path().name().to_uppercase()]);
    let cache =
        PathChildrenCache::builder(&context.client, "/p").json().index(&by_replica).index(&by_name);
    let cache = cache.start().await.unwrap();
    let with = |snapshot: &TypedSnapshot<Vec<u32>>, replica: u32| {
        String::from_iter(
            snapshot.lookup(&by_replica, &replica).map(|(node, _)| node.path().name()),
        )
    };
    cache.sync().await.unwrap();
    let before = cache.snapshot();
    context.commit("~/p/a=[3,1] ~/p/b=[0] ~/p/c=[2]").await;
    cache.sync().await.unwrap();
    let after = cache.snapshot();
    assert_eq!([1, 2, 3].map(|replica| with(&before, replica)), ["a", "ab", ""]);
    assert_eq!([1, 2, 3].map(|replica| with(&after, replica)), ["a", "bc", "a"]);
    assert_eq!(
        (after.lookup(&by_name, "A").next().unwrap().1, calls.load(SeqCst)),
        (&vec![3, 1], 6)
    );
    assert!(after.problems().next().unwrap().to_string().contains("key function panicked"));

    let unknown = Index::new(|replicas: &Vec<u32>| [replicas.len()]);
    assert_eq!(after.lookup(&unknown, &1).len(), 2);
    context.admin.delete("/p").recursive().await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!(with(&cache.snapshot(), 2), "");
}
