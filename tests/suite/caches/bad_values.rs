//! A bad value is not a removal, and neither is a node that cannot be cached.

use zk_recipes::*;
use zk_recipes_tests::*;

async fn next(events: &mut TypedSubscription<u32>) -> String {
    describe(&with_timeout(events.next()).await.unwrap().raw())
}

async fn children(client: &Client) -> TypedCache<u32> {
    let cache =
        PathChildrenCache::builder(client, "/a").json().compressed(true).start().await.unwrap();
    with_timeout(cache.ready()).await.unwrap();
    cache
}

#[tokio::test]
async fn the_last_good_value_stays_with_its_own_version_and_the_listener_is_notified() {
    for typo in [&b"\"2\""[..], b"\x1f\x8b is damaged gzip"] {
        let context = TestContext::new().await;
        context.put("/a/x=2").await;
        let cache = children(&context.client).await;
        let mut events = cache.snapshot_and_subscribe().1;
        for _ in 0..2 {
            context.admin.set("/a/x", typo).await.unwrap();
            let event = with_timeout(events.next()).await.unwrap();
            assert_eq!(
                (event.kind(), event.name()),
                (CacheEventKind::ChildInvalid, "CHILD_INVALID")
            );
            let TypedEvent::ChildInvalid { problem, kept, .. } = event else { unreachable!() };
            assert_eq!(
                (problem.error().kind(), kept.unwrap().value()),
                (ErrorKind::InvalidData, &2)
            );
            assert!(cache.snapshot().problems().eq([&problem]));
        }
        cache.refresh().await.unwrap();
        let kept = cache.child("x").unwrap();
        let snapshot = cache.snapshot();
        assert_eq!(
            (kept.value(), kept.version(), kept.data(), kept.is_outdated()),
            (&2, 0, Some(&b"2"[..]), true)
        );
        assert!(snapshot.iter().eq([(&*kept, &2)]) && snapshot.len() == 1);
        assert_eq!(snapshot.raw().get("/a/x").unwrap().data(), Some(typo));
        let overwrite = context.client.set("/a/x", "3").version(kept.version()).await;
        assert_eq!(overwrite.unwrap_err().kind(), ErrorKind::BadVersion);

        let mut late = cache.subscribe();
        assert_eq!([next(&mut late).await, next(&mut late).await], ["+/a/x=2", "!/a/x"]);
        context.put("/a/x=4").await;
        assert_eq!(next(&mut events).await, "~/a/x=4");
        assert!(
            !cache.child("x").unwrap().is_outdated() && cache.snapshot().problems().count() == 0
        );
    }
}

#[tokio::test]
async fn a_kept_value_never_passes_to_a_recreated_node() {
    let context = TestContext::new().await;
    context.put("/a/x=2 /a/y=3 /a/empty").await;
    let cache = children(&context.client).await;
    let mut events = cache.snapshot_and_subscribe().1;
    context.put("/a/x=typo").await;
    assert_eq!(next(&mut events).await, "!/a/x");
    context.commit("-/a/x +/a/x=typo").await;
    assert_eq!([next(&mut events).await, next(&mut events).await], ["-/a/x=2", "!/a/x"]);
    context.cut().await;
    context.commit("-/a/y +/a/y=typo").await;
    context.heal().await;
    cache.sync().await.unwrap();
    let state = |path: &str| cache.snapshot().state(path);
    assert!(matches!(
        [state("/a/x"), state("/a/y")],
        [NodeState::Invalid(_), NodeState::Invalid(_)]
    ));
    assert_eq!(
        [state("/a/empty"), state("/a/z"), state("/b")],
        [NodeState::NoValue, NodeState::Gone, NodeState::Unknown]
    );
    context.cut().await;
    assert_eq!(state("/a/z"), NodeState::Unknown);
}

#[tokio::test]
async fn a_removal_has_its_cause_also_after_an_outage() {
    for has_outage in [false, true] {
        let context = TestContext::new().await;
        context
            .put(
                "/a/deleted=1 /a/large=1 /a/large/child=1 /a/secret=1 /a/secret/child=1 /a/empty=1",
            )
            .await;
        let cache = TreeCache::builder(&context.client, "/a")
            .json::<u32>()
            .max_bytes(500)
            .start()
            .await
            .unwrap();
        with_timeout(cache.ready()).await.unwrap();
        let mut events = cache.snapshot_and_subscribe().1;
        if has_outage {
            context.cut().await;
        }
        context.admin.delete("/a/deleted").await.unwrap();
        context.put(&format!("/a/empty /a/large={}", "1".repeat(1000))).await;
        context.restrict("/a/secret", Permissions::ADMIN).await;
        if has_outage {
            context.heal().await;
        }
        cache.refresh().await.unwrap();
        let mut causes = Vec::new();
        while causes.len() < 6 {
            if let TypedEvent::ChildRemoved { node, cause, .. } =
                with_timeout(events.next()).await.unwrap()
            {
                let cause = match (cause, cache.snapshot().state(node.path())) {
                    (RemovalCause::Deleted, NodeState::Gone) => "deleted".to_owned(),
                    (RemovalCause::NoValue, NodeState::NoValue) => "none".to_owned(),
                    (RemovalCause::LeftOut(a), NodeState::LeftOut(b)) if a == b => {
                        format!("{:?}", a.error().kind())
                    }
                    other => panic!("{node:?}: {other:?}"),
                };
                causes.push(format!("{}:{cause}", node.path()));
            }
        }
        causes.sort();
        let expected = "/a/deleted:deleted /a/empty:none /a/large/child:TooLarge /a/large:TooLarge \
                        /a/secret/child:NoAuth /a/secret:NoAuth";
        assert_eq!(causes.join(" "), expected);
    }
}

#[tokio::test]
async fn a_snapshot_file_saves_the_kept_value_and_a_start_from_it_has_the_indexes() {
    let context = TestContext::new().await;
    let directory = tempfile::tempdir().unwrap();
    let by_value = Index::new(|value: &u32| [*value]);
    let start = async |client: &Client| {
        let cache = TreeCache::builder(client, "/a").matching("*/x").json().index(&by_value);
        cache.snapshot_file(directory.path().join("file")).start().await.unwrap()
    };
    context.put("/a/1/x=2").await;
    let first = start(&context.client).await;
    first.sync().await.unwrap();
    context.put("/a/1/x=typo").await;
    first.sync().await.unwrap();
    first.close().await;

    context.proxy.cut();
    let cache = start(&context.proxied_builder(&context.proxy).build().unwrap()).await;
    for status in [CacheStatus::Stale, CacheStatus::Live] {
        let snapshot = with_timeout(cache.wait_until(|now| now.status() == status)).await.unwrap();
        let [(node, 2)] = Vec::from_iter(snapshot.lookup(&by_value, &2))[..] else {
            panic!("{snapshot:?}")
        };
        assert_eq!((node.is_outdated(), node.version(), node.wildcards()), (true, 0, vec!["1"]));
        assert_eq!((snapshot.raw().len(), snapshot.problems().count()), (1, 1));
        context.proxy.heal();
    }
}

/// Druid 824, Gobblin 1489
#[tokio::test]
async fn plain_data_is_read_beside_gzip() {
    let context = TestContext::new().await;
    context.put("/a/plain=1").await;
    context.admin.create("/a/packed", "2").compressed().await.unwrap();
    let snapshot = children(&context.client).await.snapshot();
    assert_eq!((snapshot.get("/a/plain"), snapshot.get("/a/packed")), (Some(&1), Some(&2)));
    assert_eq!(context.client.get("/a/plain").compressed().await.unwrap().0, b"1");
    let config =
        LiveConfig::<u32>::builder(&context.client, "/a/plain").compressed(true).start().await;
    assert_eq!(*config.unwrap().get(), 1);
}
