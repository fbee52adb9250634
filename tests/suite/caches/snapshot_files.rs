//! Starting without ZooKeeper: from a snapshot file, from a default, or in the background.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tempfile::TempDir;
use zk_recipes::discovery::{Discovery, Instance};
use zk_recipes::*;
use zk_recipes_testkit::Proxy;
use zk_recipes_tests::*;

fn new_file() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    (directory, file)
}

/// Cuts the proxy, and returns the client of a process that has restarted behind it.
fn restarted(context: &TestContext) -> Client {
    context.proxy.cut();
    context.proxied_builder(&context.proxy).build().unwrap()
}

/// An address that refuses every connection.
async fn outage(context: &TestContext) -> Proxy {
    let proxy = Proxy::start(&context.hosts).await.unwrap();
    proxy.cut();
    proxy
}

async fn tree(client: &Client, file: &Path) -> TreeCache {
    TreeCache::builder(client, "/a").snapshot_file(file).start().await.unwrap()
}

async fn save(client: &Client, file: &Path) {
    let cache = tree(client, file).await;
    with_timeout(cache.ready()).await.unwrap();
    cache.close().await;
}

fn file_stats(cache: &Cache) -> SnapshotFileStats {
    cache.stats().snapshot_file().unwrap().clone()
}

#[tokio::test]
async fn a_restart_serves_the_file_as_stale_and_then_reports_the_differences() {
    let context = TestContext::new().await;
    let (_directory, file) = new_file();
    context.put("/a/gone=1 /a/again=1 /a/same=1 /a/set=1").await;
    let start_time = Instant::now() - Duration::from_millis(5);
    save(&context.client, &file).await;
    let saved = Instant::now() + Duration::from_millis(5);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    context.commit("-/a/gone -/a/again +/a/again=1 +/a/new=2").await;
    context.put("/a/set=2").await;

    let client = restarted(&context);
    let (listener, mut recorder) = EventRecorder::listener();
    let cache = TreeCache::builder(&client, "/a")
        .snapshot_file(&file)
        .listener(listener)
        .start()
        .await
        .unwrap();
    let stale = cache.snapshot();
    assert_eq!(
        (stale.status(), format_snapshot(&stale)),
        (CacheStatus::Stale, "/a= /a/again=1 /a/gone=1 /a/same=1 /a/set=1".into())
    );
    assert!((start_time..saved).contains(&stale.stale_since().unwrap()));
    recorder.expect("+/a= +/a/again=1 +/a/gone=1 +/a/same=1 +/a/set=1").await;
    assert!(cache.ready().now_or_never().is_none());
    assert_eq!(cache.sync().await.unwrap_err().kind(), ErrorKind::ConnectionLoss);

    context.proxy.heal();
    recorder.expect("-/a/gone=1 -/a/again=1 +/a/again=1 +/a/new=2 ~/a/set=2 INITIALIZED").await;
    assert_eq!((cache.snapshot().status(), cache.stats().resyncs()), (CacheStatus::Live, 0));
}

#[tokio::test]
async fn an_outage_never_lowers_the_age_of_the_file() {
    let context = TestContext::new().await;
    let (_directory, file) = new_file();
    let cache = tree(&context.client, &file).await;
    with_timeout(cache.ready()).await.unwrap();
    context.cut().await;
    let since = crate::caches::contract::wait_for_status(&cache, CacheStatus::Stale)
        .await
        .stale_since()
        .unwrap();
    // The age is what is being tested.
    tokio::time::sleep(Duration::from_millis(300)).await;
    cache.close().await;
    let client = restarted(&context);
    for _ in 0..2 {
        let cache = tree(&client, &file).await;
        assert!(cache.snapshot().stale_since().unwrap() < since + Duration::from_millis(100));
        cache.close().await;
    }
    let strict = TreeCache::builder(&client, "/a").snapshot_file(&file);
    let strict = strict.snapshot_max_age(Duration::from_millis(200)).start().await.unwrap();
    assert_eq!(strict.snapshot().status(), CacheStatus::Loading);
    assert!(file_stats(&strict).read_error().unwrap().to_string().contains("too old"));
}

#[tokio::test]
async fn changes_are_saved_at_a_bounded_rate_and_unchanged_contents_are_saved_again() {
    let context = TestContext::new().await;
    let (_directory, file) = new_file();
    let start_time = Instant::now();
    let cache = TreeCache::builder(&context.client, "/a").snapshot_file(&file);
    let cache = cache.snapshot_max_age(Duration::from_secs(1)).start().await.unwrap();
    for n in 0..=200 {
        context.put(&format!("/a={n}")).await;
        cache.sync().await.unwrap();
    }
    let outage = outage(&context).await;
    let offline =
        builder(outage.connect_string()).namespace(context.admin.namespace()).build().unwrap();
    let copy = file.with_extension("copy");
    wait_until(async || {
        std::fs::copy(&file, &copy).is_ok()
            && format_snapshot(&tree(&offline, &copy).await.snapshot()) == "/a=200"
    })
    .await;
    let saves = file_stats(&cache).saves();
    wait_until(async || file_stats(&cache).saves() > saves).await;
    assert!(file_stats(&cache).saves() <= 1 + start_time.elapsed().as_secs());
}

#[test]
fn the_file_is_saved_however_the_program_ends() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let outer = tokio::runtime::Runtime::new().unwrap();
    let (_directory, file) = new_file();
    let context = outer.block_on(TestContext::new());
    for ending in ["client", "runtime"] {
        let program = runtime();
        let _cache = program.block_on(async {
            let client = context.direct_builder().connect().await.unwrap();
            let cache = tree(&client, &file).await;
            wait_until(async || file_stats(&cache).saves() > 0).await;
            context.put(&format!("/a={ending}")).await;
            cache.sync().await.unwrap();
            if ending == "client" {
                client.close().await.unwrap();
            }
            cache
        });
        let _program = (ending == "client").then_some(program);
        let saved = outer.block_on(async { tree(&restarted(&context), &file).await.snapshot() });
        assert_eq!(format_snapshot(&saved), format!("/a={ending}"));
    }
}

#[tokio::test]
async fn a_bad_file_or_a_missing_directory_does_not_fail_the_cache() {
    let context = TestContext::new().await;
    let (directory, file) = new_file();
    context.put("/a=1").await;
    std::fs::write(&file, "ZKRSNAP").unwrap();
    let obstacle = directory.path().join("missing");
    let missing = directory.path().join("missing/file");
    std::fs::write(&obstacle, "a file is in the way").unwrap();
    for (file, read_error, save_error) in [
        (&*file, Some("truncated"), None),
        (directory.path(), Some("not a regular file"), Some("not a regular file")),
        (&missing, Some("os error"), Some("os error")),
    ] {
        let cache = tree(&context.client, file).await;
        EventRecorder::from(&cache).expect("+/a=1 INITIALIZED").await;
        wait_until(async || {
            file_stats(&cache).saves() > 0 || file_stats(&cache).save_error().is_some()
        })
        .await;
        let stats = file_stats(&cache);
        for (error, cause) in [(stats.read_error(), read_error), (stats.save_error(), save_error)] {
            assert_eq!(
                error.map(|error| error.to_string().contains(cause.unwrap())),
                cause.map(|_| true)
            );
        }
        if file == missing {
            std::fs::remove_file(&obstacle).unwrap();
            wait_until(async || file_stats(&cache).save_error().is_none() && file.exists()).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_caches_share_one_file() {
    let context = TestContext::new().await;
    let (directory, file) = new_file();
    context.put("/a/x=1").await;
    let restart = async |_| {
        for _ in 0..20 {
            let cache = tree(&context.client, &file).await;
            with_timeout(cache.ready()).await.unwrap();
            cache.close().await;
            assert!(file_stats(&cache).read_error().is_none());
        }
    };
    futures_util::future::join_all((0..4).map(restart)).await;
    assert_eq!(format_snapshot(&tree(&restarted(&context), &file).await.snapshot()), "/a= /a/x=1");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn large_nodes_in_the_file_cost_a_stat_and_are_checked_against_the_new_permissions() {
    let context = TestContext::new().await;
    let (_directory, file) = new_file();
    let (owner, _proxy) = context.connect_another(|client| client.digest_auth("me", "pw")).await;
    context.put("/a").await;
    populate(&context.admin, (0..50).map(|n| format!("/a/{n}")), &[1; 50_000]).await;
    owner
        .create("/a/mine", [1; 50_000])
        .acl([Acl::digest("me", "pw", Permissions::ALL)])
        .await
        .unwrap();
    save(&owner, &file).await;

    let cache = tree(&context.client, &file).await;
    with_timeout(cache.ready()).await.unwrap();
    assert_eq!((cache.snapshot().len(), cache.get("/a/mine")), (51, None));
    assert!(is_old_server().await || context.proxy.traffic().bytes_received() < 50_000);
    cache.close().await;
    let problems = tree(&restarted(&context), &file).await.snapshot();
    assert_eq!(
        problems.problems().map(|p| p.error().kind()).collect::<Vec<_>>(),
        [ErrorKind::NoAuth]
    );
}

#[tokio::test]
async fn the_file_of_format_1_still_opens() {
    let (_directory, file) = new_file();
    std::fs::write(&file, include_bytes!("../../fixtures/snapshot-v1.bin")).unwrap();
    let outage = outage(&TestContext::new().await).await;
    let snapshot =
        tree(&builder(outage.connect_string()).namespace("shop").build().unwrap(), &file)
            .await
            .snapshot();
    assert_eq!(format_snapshot(&snapshot), "/a= /a/größe=42 /a/w1=idle");
    let node = snapshot.get("/a/w1").unwrap();
    assert_eq!((node.czxid(), node.mzxid(), node.version()), (1 << 32, (1 << 32) + 5, 2));
    assert_eq!((node.ctime(), node.mtime()), (1_700_000_000_000, 1_700_000_001_000));
    assert_eq!(node.ephemeral_owner(), Some(SessionId::from(-7)));
    let problem = snapshot.problems().next().unwrap();
    assert_eq!((problem.path().as_str(), problem.error().kind()), ("/a/secret", ErrorKind::NoAuth));
}

#[tokio::test]
async fn the_file_of_format_2_still_opens() {
    let (_directory, file) = new_file();
    let outage = outage(&TestContext::new().await).await;
    std::fs::write(&file, include_bytes!("../../fixtures/snapshot-v2.bin")).unwrap();
    let client =
        builder(outage.connect_string()).namespace("shop").ensemble_name("prod").build().unwrap();
    let cache = TreeCache::builder(&client, "/a")
        .matching("*/x")
        .json::<u32>()
        .snapshot_file(&file)
        .start()
        .await
        .unwrap();
    let node = cache.get("/a/1/x").unwrap();
    assert_eq!((node.value(), node.version(), node.is_outdated()), (&42, 2, true));
    assert!(cache.snapshot().problems().next().unwrap().to_string().contains("expected u32"));
}

/// Dubbo 13856
#[tokio::test]
async fn a_consumer_that_restarts_during_an_outage_has_its_providers() {
    let context = TestContext::new().await;
    let (_directory, file) = new_file();
    let registry = Discovery::new(&context.admin, "/s").unwrap();
    let old = registry.register(&Instance::new("api", "old", 1)).await.unwrap();
    let start = async |client: &Client| {
        let provider = Discovery::new(client, "/s").unwrap().provider("api");
        with_timeout(provider.snapshot_file(&file).start()).await.unwrap()
    };
    start(&context.client).await.close().await;

    let provider = start(&restarted(&context)).await;
    assert_eq!(
        (provider.pick().unwrap().address(), provider.listing().status()),
        (Some("old"), CacheStatus::Stale)
    );
    assert!(provider.ready().now_or_never().is_none());
    old.close().await.unwrap();
    let _new = registry.register(&Instance::new("api", "new", 1)).await.unwrap();
    context.proxy.heal();
    with_timeout(provider.ready()).await.unwrap();
    assert_eq!(
        (provider.pick().unwrap().address(), provider.listing().status()),
        (Some("new"), CacheStatus::Live)
    );
}

#[tokio::test]
async fn a_configuration_restarts_from_its_last_good_value() {
    let context = TestContext::new().await;
    for is_subtree in [false, true] {
        let (_directory, file) = new_file();
        let start = async |client: &Client| {
            let of_root = |tree: &Snapshot| {
                serde_json::from_slice::<u32>(tree.get("/c").unwrap().data().unwrap())
            };
            let config = if is_subtree {
                LiveConfig::from_subtree(client, "/c", of_root)
            } else {
                LiveConfig::builder(client, "/c")
            };
            with_timeout(config.default_value(0).snapshot_file(&file).start()).await.unwrap()
        };
        context.put("/c=1").await;
        let mut config = start(&context.admin).await;
        context.put("/c=2").await;
        assert_eq!(*with_timeout(config.changed()).await.unwrap(), 2);
        context.put("/c=broken").await;
        while with_timeout(config.status_changed()).await.unwrap().rejection().is_none() {}
        config.close().await;

        let mut config = start(&restarted(&context)).await;
        assert_eq!((*config.get(), config.status().to_string()), (2, "stale".into()));
        context.proxy.heal();
        with_timeout(config.ready()).await.unwrap();
        assert!(*config.get() == 2 && config.status().to_string().starts_with("rejected: "));
        context.put("/c=3").await;
        assert_eq!(*with_timeout(config.changed()).await.unwrap(), 3);
    }
}

#[tokio::test]
async fn a_default_is_served_until_there_is_a_good_value() {
    let context = TestContext::new().await;
    let start = async |client: &Client, default: u32| {
        let config = LiveConfig::builder(client, "/c").default_value(default);
        with_timeout(config.validate(|&n| if n > 0 { Ok(()) } else { Err("zero") }).start()).await
    };
    let connected = start(&context.admin, 7).await.unwrap();
    assert_eq!(connected.status().rejection().map(Error::kind), Some(ErrorKind::NoNode));
    let offline = start(&restarted(&context), 7).await.unwrap();
    assert_eq!(offline.status().to_string(), "default, stale");
    assert!(
        [&connected, &offline]
            .iter()
            .all(|c| *c.get() == 7 && c.status().is_default() && !c.status().is_current())
    );
    context.put("/c=1").await;
    context.proxy.heal();
    for mut config in [connected, offline] {
        assert_eq!(
            (*with_timeout(config.changed()).await.unwrap(), config.status().to_string()),
            (1, "current".into())
        );
    }
    assert_eq!(*start(&context.admin, 7).await.unwrap().get(), 1);
    assert!(start(&context.admin, 0).await.unwrap_err().to_string().contains("zero"));
}

#[tokio::test]
async fn every_recipe_can_start_with_no_connection() {
    let context = TestContext::new().await;
    let client = restarted(&context);
    let node = PersistentNode::builder(&client, "/n", "").start_in_background().unwrap();
    let latch = LeaderLatch::builder(&client, "/l").start_in_background().unwrap();
    let member =
        GroupMember::join_in_background(&client, "/g", "m", "").now_or_never().unwrap().unwrap();
    let registry = Discovery::new(&client, "/s").unwrap();
    let registration = registry.register_in_background(&Instance::new("api", "h", 1)).unwrap();
    let provider = with_timeout(registry.provider("api").start()).await.unwrap();
    assert_eq!((node.status().to_string(), latch.is_leader()), ("pending".into(), false));

    context.proxy.heal();
    with_timeout(async {
        tokio::try_join!(node.ready(), latch.elected(), member.ready(), registration.ready())
    })
    .await
    .unwrap();
    with_timeout(provider.wait_until(|listing| listing.instances().len() == 1)).await.unwrap();
}
