//! What is particular to one-shot watches and old servers. `--one-shot` and `--server 3.4` run all
//! other tests that way too.

use std::time::Duration;

use zk_recipes::WatchEventKind::*;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::caches::contract::tree;
use crate::client::operations::expect_error;
use crate::client::watches::expect;

fn force_one_shot_watches(client: ClientBuilder) -> ClientBuilder {
    client.one_shot_watches(true)
}

#[tokio::test]
async fn a_child_recreated_behind_an_unchanged_listing_gets_a_new_watch() {
    let context = TestContext::with_options(force_one_shot_watches).await;
    context.put("/a/x=1").await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    assert_eq!(cache.stats().watch_mode(), Some(WatchMode::OneShot));
    context.commit("-/a/x +/a/x=1").await;
    recorder.expect("-/a/x=1 +/a/x=1").await;
    context.put("/a/x=2").await;
    recorder.expect("~/a/x=2").await;
    context.put("/a/x/first=3").await;
    recorder.expect("+/a/x/first=3").await;
}

#[tokio::test]
async fn a_large_tree_is_notified_of_a_leafs_first_child_right_after_its_load() {
    let context = TestContext::with_options(force_one_shot_watches).await;
    context.put("/a").await;
    populate(&context.admin, (0..5000).map(|n| format!("/a/{n:04}")), b"").await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    context.put("/a/4999/early=1").await;
    cache.sync().await.unwrap();
    assert!(cache.get("/a/4999/early").is_some());
    context.put("/a/4998/late=2").await;
    recorder.expect("+/a/4999/early=1 +/a/4998/late=2").await;
}

#[tokio::test]
async fn a_refresh_sets_the_watch_that_a_suppressed_event_has_used_up() {
    let context = TestContext::with_options(force_one_shot_watches).await;
    context.put("/a=0").await;
    let (cache, mut recorder) = tree(&context, "/a").await;
    let unreadable = Acl::anyone(Permissions::WRITE | Permissions::ADMIN);
    context.admin.set_acl("/a", [unreadable]).await.unwrap();
    context.admin.set("/a", "1").await.unwrap();
    context.admin.set_acl("/a", [Acl::anyone(Permissions::ALL)]).await.unwrap();
    cache.refresh().await.unwrap();
    context.put("/a=2").await;
    recorder.until("~/a=2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_nodes_survive_a_disconnect_and_are_dropped_without_a_request() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), force_one_shot_watches).await;
    context.put("/a").await;
    populate(&context.admin, (0..100_000).map(|n| format!("/a/child-{n:05}")), b"1").await;
    let cache = PathChildrenCache::builder(&context.client, "/a").start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    let session = context.client.session().await.unwrap();
    context.cut().await;
    context.heal().await;
    recorder.expect("SUSPENDED RECONNECTED RESYNCED").await;
    context.put("/a/child-99999=2").await;
    recorder.expect("~/a/child-99999=2").await;
    assert!(!session.has_ended() && cache.snapshot().len() == 100_000);

    let before = context.proxy.traffic();
    cache.close().await;
    context.put("/a/child-00000=2").await;
    // The watch that remains on the server is reused by the next cache of its node.
    let (_next, mut recorder) = tree(&context, "/a/child-00001").await;
    context.put("/a/child-00001=2").await;
    recorder.expect("~/a/child-00001=2").await;
    let after = context.proxy.traffic();
    assert!(after.requests() < before.requests() + 10, "{before:?}, then {after:?}");
    assert_eq!(after.connections(), before.connections());
}

#[tokio::test]
async fn watchers_of_just_deleted_nodes_leave_no_watch() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), force_one_shot_watches).await;
    for path in (0..20).map(|n| format!("/{n}")) {
        context.put(&path).await;
        let (_, watcher) = context.client.exists(&path).watch().await.unwrap();
        context.admin.delete(&path).await.unwrap();
        assert_eq!(with_timeout(watcher).await.unwrap().kind(), Deleted);
    }
    assert_eq!(server.watch_count().await.unwrap(), 0);
}

#[tokio::test]
async fn a_non_recursive_stream_reports_differences_and_a_recursive_one_is_rejected() {
    let context = TestContext::with_options(force_one_shot_watches).await;
    let error = context.client.watch("/a").recursive().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("3.6"), "{error}");
    let mut stream = context.client.watch("/a").await.unwrap();
    for (writes, kinds) in [
        ("+/a", &[Created][..]),
        ("+/a/x", &[ChildrenChanged]),
        ("~/a/x +/a/x/y ~/a", &[DataChanged]),
        ("~/a -/a/x/y -/a/x", &[DataChanged, ChildrenChanged]),
        ("-/a +/a", &[Deleted, Created]),
        ("+/a/x", &[ChildrenChanged]),
        ("-/a/x -/a", &[Deleted]),
    ] {
        context.commit(writes).await;
        expect(&mut stream, &kinds.iter().map(|&kind| (kind, "/a")).collect::<Vec<_>>()).await;
    }
    context.cut().await;
    context.heal().await;
    expect(&mut stream, &[(Missed, "/a")]).await;
    context.put("/a").await;
    expect(&mut stream, &[(Created, "/a")]).await;
}

#[tokio::test]
async fn each_connection_detects_its_servers_watch_mode_from_3_6() {
    let options = tempfile::NamedTempFile::new().unwrap();
    let server = TestServer::builder().jvm_option(format!("@{}", options.path().display()));
    let mut server = server.start().await.unwrap();
    let context =
        TestContext::on_hosts(server.connect_string(), |client| client.one_shot_watches(false))
            .await;
    let session = context.client.session().await.unwrap();
    let (cache, mut recorder) = tree(&context, "/a").await;
    let mut recursive = context.client.watch("/a").recursive().await.unwrap();
    let optimized =
        "-Dzookeeper.watchManagerName=org.apache.zookeeper.server.watch.WatchManagerOptimized";
    for (option, mode) in [(optimized, WatchMode::OneShot), ("", WatchMode::Persistent)] {
        std::fs::write(&options, option).unwrap();
        server.restart().await.unwrap();
        recorder.expect("SUSPENDED RECONNECTED RESYNCED").await;
        assert_eq!(cache.stats().watch_mode(), Some(mode));
        session.create("/a", "").await.unwrap();
        recorder.expect("+/a=").await;
        session.delete("/a").await.unwrap();
        recorder.expect("-/a=").await;
    }
    assert_eq!(with_timeout(recursive.next()).await, None);
}

#[tokio::test]
async fn an_unsupported_request_names_the_version_and_keeps_the_connection() {
    let TestContext { client, proxy, .. } = TestContext::new().await;
    let connections = proxy.traffic().connections();
    let results = [
        client.create("/container", "").container().await.map(drop),
        client.create("/ttl", "").ttl(Duration::from_secs(60)).await.map(drop),
        client.transaction([Op::check("/"), Op::create("/a", "")]).await.map(drop),
    ];
    for result in results {
        let names_required_version =
            |e: Error| e.kind() == ErrorKind::Unsupported && e.to_string().contains("3.5");
        assert_eq!(
            result.map_err(names_required_version),
            if is_old_server().await { Err(true) } else { Ok(()) }
        );
    }
    for create in [client.create("/p/a", "1"), client.create_sequential("/q/", "1").ephemeral()] {
        let created = create.with_container_parents().await.unwrap();
        assert_eq!(client.exists(created.path()).await.unwrap().as_ref(), Some(created.stat()));
    }
    assert_eq!(proxy.traffic().connections(), connections);
}

#[tokio::test]
async fn ttl_nodes_on_a_server_that_has_them_switched_off_name_the_setting() {
    let server = TestServer::builder().jvm_option("-Dzookeeper.extendedTypesEnabled=false");
    let server = server.start().await.unwrap();
    let client = builder(server.connect_string()).connect().await.unwrap();
    let create = || client.create("/ttl", "").ttl(Duration::from_secs(60));
    assert_eq!(expect_error(create()).await, (ErrorKind::Unsupported, false));
    assert!(create().await.unwrap_err().to_string().contains("extendedTypesEnabled"));
}
