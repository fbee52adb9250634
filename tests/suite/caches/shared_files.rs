//! Snapshot files among several ensembles, processes and caches.

use std::path::Path;

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_tests::*;

async fn node(client: &Client, file: &Path) -> NodeCache {
    NodeCache::builder(client, "/a").snapshot_file(file).start().await.unwrap()
}

fn saves(cache: &Cache) -> u64 {
    cache.stats().snapshot_file().unwrap().saves()
}

#[tokio::test]
async fn the_file_of_another_ensemble_is_ignored_with_the_cause() {
    let context = TestContext::on_real_server(|client| client).await;
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("new/directory/file");
    let (_, other) = context.connect_another(|client| client).await;
    context.put("/a=1").await;
    let named =
        context.proxied_builder(&context.proxy).ensemble_name("prod").connect().await.unwrap();
    let cache = node(&named, &file).await;
    with_timeout(cache.ready()).await.unwrap();
    cache.close().await;
    context.proxy.cut();
    other.cut();
    let own = context.proxy.connect_string();
    let other = other.connect_string();
    for (hosts, name, is_used) in [
        (other, "", false),
        (&format!("{other},{own}"), "", true),
        (other, "prod", true),
        (own, "staging", false),
    ] {
        let client = builder(hosts)
            .namespace(context.admin.namespace())
            .ensemble_name(name)
            .build()
            .unwrap();
        let cache = node(&client, &file).await;
        let cause = cache.stats().snapshot_file().unwrap().read_error().map(Error::to_string);
        assert_eq!(cache.current().is_some(), is_used, "{hosts} {name}");
        assert_eq!(cause.is_some_and(|cause| cause.contains("another ensemble")), !is_used);
    }
}

#[tokio::test]
async fn a_partitioned_process_does_not_overwrite_newer_contents() {
    for has_noticed in [false, true] {
        let context = TestContext::new().await;
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("file");
        let (other, _proxy) = context.connect_another(|c| c).await;
        context.put("/a=old").await;
        let silenced = node(&context.client, &file).await;
        wait_until(async || saves(&silenced) > 0).await;
        context.proxy.silence();
        context.put("/a=new").await;
        let newer = node(&other, &file).await;
        wait_until(async || saves(&newer) > 0).await;
        newer.close().await;
        if has_noticed {
            context.cut().await;
        }
        silenced.close().await;
        context.proxy.cut();
        let restarted = context.proxied_builder(&context.proxy).build().unwrap();
        assert_eq!(format_snapshot(&node(&restarted, &file).await.snapshot()), "/a=new");
    }
}

#[test]
fn a_thousand_caches_with_files_need_few_threads() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime =
        runtime.enable_all().on_thread_start(|| _ = THREADS.fetch_add(1, SeqCst)).build().unwrap();
    runtime.block_on(async {
        let context = TestContext::on_real_server(|client| client).await;
        let directory = tempfile::tempdir().unwrap();
        let start =
            async |n: usize| node(&context.client, &directory.path().join(n.to_string())).await;
        let caches = join_all((0..1000).map(start)).await;
        wait_until(async || caches.iter().all(|cache| saves(cache) > 0)).await;
        join_all(caches.iter().map(|cache| cache.close())).await;
        assert_eq!(directory.path().read_dir().unwrap().count(), 1000);
    });
    assert!(THREADS.load(SeqCst) < 25, "{THREADS:?}");
}

#[tokio::test]
async fn a_long_pause_confirms_nothing_and_staying_live_does() {
    let context = TestContext::simulated(|client| client).await;
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    let pass = |seconds| tokio::time::sleep(std::time::Duration::from_secs(seconds));
    let save_later = async |nodes: &str| {
        context.put(nodes).await;
        let newer = node(&context.admin, &file).await;
        wait_until(async || saves(&newer) > 0).await;
        newer.close().await;
    };
    let paused = node(&context.client, &file).await;
    pass(5).await;
    save_later("").await;
    pass(700).await;
    assert_eq!(saves(&paused), 2, "it has not renewed the file of a process that has gone");
    context.proxy.pause().unwrap();
    save_later("/a=new").await;
    pass(3600).await;
    context.proxy.cut();
    context.proxy.resume();
    pass(5).await;
    paused.close().await;
    assert_eq!(
        format_snapshot(
            &node(&context.proxied_builder(&context.proxy).build().unwrap(), &file)
                .await
                .snapshot()
        ),
        "/a=new"
    );
}
