//! The caches' options, limits and ways to end.

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_tests::*;

use crate::caches::contract::{tree, wait_for_status};

#[tokio::test]
async fn caches_of_one_path_all_stay_correct_whichever_is_dropped() {
    for dropped in 0..4 {
        let context = TestContext::new().await;
        context.put("/a=0 /a/x=0 /a/x/y=0").await;
        let mut caches: Vec<(Cache, &str)> = vec![
            (NodeCache::builder(&context.client, "/a").start().await.unwrap().into(), "/a=N"),
            (
                PathChildrenCache::builder(&context.client, "/a").start().await.unwrap().into(),
                "/a/x=N",
            ),
            (tree(&context, "/a").await.0.into(), "/a=N /a/x=N /a/x/y=N"),
            (tree(&context, "/a").await.0.into(), "/a=N /a/x=N /a/x/y=N"),
        ];
        for round in ["1", "2"] {
            context.put(&"/a=N /a/x=N /a/x/y=N".replace('N', round)).await;
            for (cache, expected) in &caches {
                with_timeout(
                    cache.wait_until(|s| format_snapshot(s) == expected.replace('N', round)),
                )
                .await
                .unwrap();
            }
            caches.remove(dropped % caches.len()).0.close().await;
            context.client.sync().await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_started_as_another_is_dropped_amid_notifications_keeps_its_watch() {
    let context = TestContext::new().await;
    context.put("/a/x").await;
    context.proxy.delay(Duration::from_millis(4));
    for round in 0..40 {
        let (outer, _) = tree(&context, "/a").await;
        context.proxy.hold_replies();
        context.admin.transaction((0..5).map(|_| Op::set("/a/x", ""))).await.unwrap();
        outer.close().await;
        let requests = context.proxy.traffic().requests();
        let inner = NodeCache::builder(&context.client, "/a/x").start().await.unwrap();
        // The new watch is asked for while the old one's notifications are still held.
        wait_until(async || context.proxy.traffic().requests() > requests).await;
        context.proxy.release();
        let mut recorder = EventRecorder::after_load(&inner).await;
        inner.sync().await.unwrap();
        context.put(&format!("/a/x={round}")).await;
        recorder.expect(&format!("~/a/x={round}")).await;
    }
}

#[tokio::test]
async fn children_are_listed_in_name_order_and_trees_depth_first() {
    let context = TestContext::new().await;
    context.put("/a/b/z /a/b-c /a/member-0010 /a/member-0002 /a/é /a/B").await;
    let children = PathChildrenCache::builder(&context.client, "/a").cache_data(false);
    let children = children.start_mode(StartMode::BuildInitialCache).start().await.unwrap();
    assert_eq!(
        format_snapshot(&children.snapshot()),
        "/a/B /a/b /a/b-c /a/member-0002 /a/member-0010 /a/é"
    );
    assert!(children.child("b").is_some() && children.child("b/z").is_none());
    let (tree, _) = tree(&context, "/a").await;
    assert!(format_snapshot(&tree.snapshot()).starts_with("/a= /a/B= /a/b= /a/b/z= /a/b-c= "));
    assert_eq!(tree.children("/a/b"), [tree.get("/a/b/z").unwrap()]);
    assert_eq!((children.stats().nodes(), children.stats().bytes()), (6, 47));
}

#[tokio::test]
async fn the_servers_own_root_can_be_cached() {
    let context = TestContext::new().await;
    let client = builder(&context.hosts).connect().await.unwrap();
    let own = context.admin.namespace().clone();
    let cache =
        TreeCache::builder(&client, "/").selector(selector_fn(move |p| p.starts_with(&own)));
    let cache = cache.start().await.unwrap();
    let mut recorder = EventRecorder::from(&cache);
    let own = context.admin.namespace();
    recorder.expect(&format!("+/= +{own}= INITIALIZED")).await;
    context.put("/a=1").await;
    recorder.expect(&format!("+{own}/a=1")).await;
}

#[tokio::test]
async fn a_selector_can_stop_at_a_node_and_its_panic_is_a_problem() {
    struct Picky;
    impl Selector for Picky {
        fn includes(&self, path: &ZPath) -> bool {
            assert_ne!(path.name(), "bomb", "this selector panics on purpose");
            true
        }

        fn descends_into(&self, path: &ZPath) -> bool {
            path != "/a/shut"
        }
    }
    let context = TestContext::new().await;
    context.put("/a/bomb /a/shut/x").await;
    let cache = TreeCache::builder(&context.client, "/a").selector(Picky).start().await.unwrap();
    context.put("/a/shut/y").await;
    cache.sync().await.unwrap();
    assert_eq!(format_snapshot(&cache.snapshot()), "/a= /a/shut=");
    let problems: Vec<_> = cache.snapshot().problems().map(Problem::to_string).collect();
    assert_eq!(problems, ["cannot select \"/a/bomb\": the selector panicked"]);
}

#[tokio::test]
async fn refresh_every_notices_changes_of_acls() {
    let context = TestContext::new().await;
    context.put("/a/x=1").await;
    let cache =
        PathChildrenCache::builder(&context.client, "/a").refresh_every(Duration::from_millis(20));
    let cache = cache.start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    for path in ["/a/x", "/a"] {
        context.admin.set_acl(path, [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
        recorder.expect("-/a/x=1").await;
        assert_eq!(cache.snapshot().problems().next().unwrap().path(), path);
        context.admin.set_acl(path, [Acl::anyone(Permissions::ALL)]).await.unwrap();
        recorder.expect("+/a/x=1").await;
        assert_eq!(cache.snapshot().problems().count(), 0);
    }
}

#[tokio::test]
async fn a_payload_that_inflates_past_the_limit_is_a_problem() {
    let context = TestContext::new().await;
    context.admin.create("/a", vec![0; 1001]).compressed().await.unwrap();
    let cache = NodeCache::builder(&context.client, "/a").compressed(true).max_inflated_size(1000);
    let snapshot = wait_for_status(&cache.start().await.unwrap().into(), CacheStatus::Live).await;
    let problem = snapshot.problems().next().unwrap();
    assert!(
        snapshot.is_empty() && problem.to_string().contains("limit of 1000 bytes"),
        "{problem}"
    );
}

#[tokio::test]
async fn a_full_cache_reports_a_problem_and_readmits_nodes_when_all_fit() {
    for by_bytes in [false, true] {
        let context = TestContext::new().await;
        context.put("/a/1=x /a/2=x /a/3=x /a/4=x /a/5=x").await;
        let cache = PathChildrenCache::builder(&context.client, "/a");
        let cache = if by_bytes { cache.max_bytes(15) } else { cache.max_nodes(3) };
        let cache = cache.start().await.unwrap();
        let full = wait_for_status(&cache, CacheStatus::Live).await;
        let kinds: Vec<_> = full.problems().map(|problem| problem.error().kind()).collect();
        assert_eq!((full.len(), kinds), (3, vec![ErrorKind::TooLarge]));
        context.admin.transaction([Op::delete("/a/1"), Op::delete("/a/5")]).await.unwrap();
        let whole =
            with_timeout(cache.wait_until(|s| s.problems().next().is_none())).await.unwrap();
        assert_eq!(format_snapshot(&whole), "/a/2=x /a/3=x /a/4=x");
    }
}

#[tokio::test]
async fn bad_options_and_a_refused_create_are_errors() {
    let context = TestContext::new().await;
    let bad_path = NodeCache::builder(&context.client, "a").start().await.unwrap_err();
    assert_eq!((bad_path.kind(), bad_path.path()), (ErrorKind::InvalidArgument, Some("a")));
    let long = NodeCache::builder(&context.client, format!("/{}", "a".repeat(1 << 20)));
    assert_eq!(long.start().await.unwrap_err().kind(), ErrorKind::TooLarge);
    let never = NodeCache::builder(&context.client, "/a").refresh_every(Duration::ZERO);
    assert!(never.start().await.unwrap_err().to_string().contains("refresh_every"));

    context.admin.create("/locked", "").acl([Acl::anyone(Permissions::READ)]).await.unwrap();
    for (path, outcome) in [("/locked", Ok(())), ("/locked/a", Err(ErrorKind::NoAuth))] {
        let cache = TreeCache::builder(&context.client, path).create_parents(true).start().await;
        assert_eq!(cache.unwrap().ready().await.map_err(|error| error.kind()), outcome);
    }
}

#[tokio::test]
async fn a_removed_listener_receives_no_more_events() {
    let context = TestContext::new().await;
    let (cache, _) = tree(&context, "/a").await;
    let (listener, mut recorder) = EventRecorder::listener();
    let handle = cache.add_listener(listener);
    recorder.expect("INITIALIZED").await;
    handle.remove();
    assert_eq!((recorder.next().await, cache.stats().subscribers().len()), (None, 1));
}

#[tokio::test]
async fn closing_the_client_closes_its_caches() {
    let context = TestContext::new().await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    context.client.close().await.unwrap();
    assert_eq!((recorder.next().await, cache.snapshot().status()), (None, CacheStatus::Closed));
    let late = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    assert_eq!(with_timeout(late.ready()).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn a_cache_is_closed_after_its_runtime_has_shut_down() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let context = runtime.block_on(TestContext::new());
    let (cache, _) = runtime.block_on(tree(&context, "/a"));
    drop(runtime);
    assert_eq!(cache.snapshot().status(), CacheStatus::Closed);
}

#[tokio::test]
async fn a_cache_that_falls_far_behind_its_notifications_lags_and_reloads_from_3_6() {
    let context = TestContext::with_options(|client| client.one_shot_watches(false)).await;
    let path = format!("/a/{}", "x".repeat(100_000));
    context.put(&path).await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    // The cache's runtime is blocked while 20 MB of notifications arrive.
    std::thread::scope(|threads| {
        threads.spawn(|| {
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                for n in 1..=200 {
                    context.admin.set(&path, n.to_string()).await.unwrap();
                    context.client.exists(&path).await.unwrap();
                }
            });
        });
    });
    recorder.expect("LAGGED").await;
    assert_eq!(recorder.next().await.unwrap().node().unwrap().data(), Some(&b"200"[..]));
    assert_eq!((cache.snapshot().status(), cache.stats().resyncs()), (CacheStatus::Live, 1));
}

#[tokio::test]
async fn a_wait_for_absence_does_not_treat_a_loading_cache_as_empty() {
    let context = TestContext::new().await;
    context.put("/services/api/i1={}").await;
    context.cut().await;
    let cache = PathChildrenCache::builder(&context.client, "/services/api").start().await.unwrap();
    let discovery = discovery::Discovery::new(&context.client, "/services").unwrap();
    let provider = discovery.provider("api").start().await.unwrap();
    let mut empty = Box::pin(cache.wait_until(Snapshot::is_empty));
    let mut unserved = Box::pin(provider.wait_until(|all| all.instances().len() == 0));
    assert_pending(&mut empty).await;
    assert_pending(&mut unserved).await;
    context.heal().await;
    assert_pending(&mut empty).await;
    context.admin.delete("/services/api/i1").await.unwrap();
    assert!(with_timeout(empty).await.unwrap().is_initialized());
    assert!(with_timeout(unserved).await.unwrap().is_initialized());
}
