//! What a cache costs the server, the network and the runtime: lines 4 and 6 of the load contract.

use std::io::Write;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::caches::contract::tree;

const MB: u64 = 1_000_000;

fn numbered_paths(parent: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |n| format!("{parent}{n:05}"))
}

/// The bytes that the client receives while `work` runs.
pub(crate) async fn measure_received_bytes(context: &TestContext, work: impl Future) -> u64 {
    let before = context.proxy.traffic().bytes_received();
    with_timeout(work).await;
    context.proxy.traffic().bytes_received() - before
}

async fn reconnect(context: &TestContext, recorder: &mut EventRecorder) -> Vec<String> {
    context.heal().await;
    recorder.until("RESYNCED").await
}

#[tokio::test(flavor = "multi_thread")]
async fn line_4_a_run_of_large_nodes_makes_no_huge_reply_in_a_load_a_resync_or_get_many() {
    let server = TestServer::builder().jvm_option("-Xmx1g").config("snapCount", 1_000_000);
    let server = server.start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/a").await;
    let paths: Vec<_> = numbered_paths("/a/", 2200).collect();
    populate(&context.admin, paths.clone(), &[1; 10]).await;
    let (resynced, mut recorder) = tree(&context, "/a").await;
    context.cut().await;
    for path in &paths[2000..] {
        context.admin.set(path, vec![2; 900_000]).await.unwrap();
    }
    context.proxy.heal();
    while recorder.next().await != Some(CacheEvent::Resynced) {}
    let loaded = PathChildrenCache::builder(&context.client, "/a").start().await.unwrap();
    with_timeout(loaded.ready()).await.unwrap();
    let nodes = with_timeout(context.client.get_many(&paths)).await.unwrap();

    assert!(resynced.stats().bytes() > 180_000_000 && loaded.stats().bytes() > 180_000_000);
    assert!(nodes.iter().flatten().map(|(data, _)| data.len()).is_sorted());
    let largest = context.proxy.traffic().largest_reply();
    assert!(largest < 32 * MB, "{largest}");
}

#[tokio::test]
async fn line_4_a_load_over_a_slow_connection_does_not_cost_a_lock() {
    let context =
        TestContext::simulated(|client| client.session_timeout(Duration::from_secs(6))).await;
    context.put("/a").await;
    populate(&context.admin, numbered_paths("/a/", 400), &[1; 20_000]).await;
    let guard = crate::client::field_cases::lock(&context.client).await;
    context.proxy.limit_bandwidth(MB);
    let (cache, _) = tree(&context, "/a").await;
    assert!(cache.snapshot().len() == 401 && guard.is_held());
}

#[tokio::test]
async fn line_6_a_full_cache_does_not_download_what_it_leaves_out() {
    let context = TestContext::new().await;
    context.put("/a").await;
    populate(&context.admin, numbered_paths("/a/", 600), &[1; 50_000]).await;
    for by_bytes in [false, true] {
        let cache = PathChildrenCache::builder(&context.client, "/a");
        let cache = if by_bytes { cache.max_bytes(1_010_000) } else { cache.max_nodes(20) };
        let cache = cache.start().await.unwrap();
        assert!(measure_received_bytes(&context, cache.ready()).await < 10 * MB);
        let snapshot = cache.snapshot();
        let left_out = snapshot.problems().next().unwrap().path();
        let sets = async {
            for _ in 0..10 {
                context.admin.set(left_out, [2; 50_000]).await.unwrap();
                cache.sync().await.unwrap();
            }
        };
        assert!(measure_received_bytes(&context, sets).await < 5000);

        // Capacity for one more node downloads only that node. With one-shot watches the listing may lead to it too.
        let reads = 1 + u64::from(is_one_shot().await);
        let deleted = snapshot.iter().next().unwrap().path();
        context.admin.delete(deleted).await.unwrap();
        assert!(measure_received_bytes(&context, cache.sync()).await < 20_000 + reads * 50_000);
        let now = cache.snapshot();
        assert!(now.len() == 20 && now.get(deleted).is_none() && now.problems().count() == 1);
    }
}

#[tokio::test]
async fn line_4_inflating_stops_at_the_limit_and_lets_other_tasks_run() {
    let context = TestContext::new().await;
    let gzip = |size| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packed.write_all(&vec![0; size]).unwrap();
        packed.finish().unwrap()
    };
    // Joined members inflate as one. What follows them shows whether anyone has read that far.
    let bomb = [gzip(1 << 20).repeat(8), b"not gzip".to_vec(), gzip(1 << 20).repeat(57)].concat();
    context.put("/a").await;
    populate(&context.admin, numbered_paths("/a/", 100), &bomb).await;
    let full =
        PathChildrenCache::builder(&context.client, "/a").compressed(true).max_bytes(1 << 20);
    let full = full.start_mode(StartMode::BuildInitialCache).start().await.unwrap().snapshot();
    let problems: Vec<_> = full.problems().map(|problem| problem.error().kind()).collect();
    assert_eq!((full.len(), problems), (0, vec![ErrorKind::TooLarge]));

    // This runtime has one thread, so each poll of this task between those two proves a yield.
    context.admin.create("/large", gzip(1 << 20).repeat(32)).await.unwrap();
    let received = context.proxy.traffic().bytes_received();
    let cache =
        NodeCache::builder(&context.client, "/large").compressed(true).start().await.unwrap();
    let mut yield_count = 0;
    let start_time = Instant::now();
    while cache.current().is_none() {
        assert!(start_time.elapsed() < Duration::from_secs(90));
        yield_count += u32::from(context.proxy.traffic().bytes_received() > received + 30_000);
        tokio::task::yield_now().await;
    }
    assert!(yield_count > 100, "{yield_count}");
}

#[tokio::test(flavor = "multi_thread")]
async fn line_6_configuration_starts_and_updates_while_some_keys_are_written_continuously() {
    let run = async |(hot, one_shot): (usize, bool)| {
        let context = TestContext::with_options(|client| client.one_shot_watches(one_shot)).await;
        context.put("/c/0 /c/1 /c/2 /c/3 /c/x=0 /c/y=0").await;
        context.proxy.delay(Duration::from_millis(20));
        let mut turn = (0..hot).cycle();
        let write = async {
            loop {
                context.admin.set(format!("/c/{}", turn.next().unwrap()), "").await.unwrap();
                tokio::time::sleep(Duration::from_millis(4)).await;
            }
        };
        let follow = async {
            let decode = |snapshot: &Snapshot| {
                let [x, y] = ["/c/x", "/c/y"].map(|key| snapshot.get(key).unwrap().data().unwrap());
                Ok::<_, Error>((x.to_vec(), y.to_vec()))
            };
            let mut config =
                LiveConfig::from_subtree(&context.client, "/c", decode).start().await.unwrap();
            for value in ["1", "2", "3"] {
                context
                    .admin
                    .transaction(["/c/x", "/c/y"].map(|key| Op::set(key, value)))
                    .await
                    .unwrap();
                while config.get().0 != value.as_bytes() {
                    let (x, y) = &*config.changed().await.unwrap();
                    assert_eq!(x, y);
                }
            }
        };
        tokio::select! { () = write => {}, () = with_timeout(follow) => {} }
    };
    join_all([(1, false), (4, false), (1, true), (4, true)].map(run)).await;
}

/// kazoo 664
#[tokio::test(flavor = "multi_thread")]
async fn line_6_a_resync_moves_only_what_has_changed() {
    let context = TestContext::new().await;
    context.put("/a").await;
    populate(&context.admin, numbered_paths("/a/", 400), &[b'x'; 50_000]).await;
    for cache_data in [true, false] {
        let cache =
            TreeCache::builder(&context.client, "/a").cache_data(cache_data).start().await.unwrap();
        let load = measure_received_bytes(&context, cache.ready()).await;
        assert_eq!(load < 400_000, !cache_data, "{load}");
        let mut recorder = EventRecorder::after_load(&cache).await;
        context.cut().await;
        let resync = measure_received_bytes(&context, reconnect(&context, &mut recorder)).await;
        assert!(resync < 400_000, "{resync}");

        // A stat shows a write, a new node of the same name, and a new ACL.
        context.cut().await;
        let [set, replaced, hidden] =
            [1, 2, 3].map(|n| format!("/a/{:05}", n + 3 * u8::from(cache_data)));
        context.admin.set(&set, [b'y'; 50_000]).await.unwrap();
        context.commit(&format!("-{replaced} +{replaced}=new")).await;
        context.admin.set_acl(&hidden, [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
        let events = reconnect(&context, &mut recorder).await;
        let mut events: Vec<_> = events[2..].iter().map(|event| &event[..9]).collect();
        events.sort_unstable();
        assert_eq!(
            events,
            [("+", &replaced), ("-", &replaced), ("-", &hidden), ("~", &set)]
                .map(|(sign, path)| format!("{sign}{path}"))
        );
        assert!(cache.snapshot().problems().any(|problem| *problem.path() == *hidden));

        context.admin.set(&set, [b'z'; 50_000]).await.unwrap();
        let update = measure_received_bytes(&context, cache.sync()).await;
        assert!(cache_data || update < 1000, "{update}");
        assert_eq!(cache.get(&set).unwrap().version(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn line_6_a_load_that_is_interrupted_again_and_again_finishes() {
    let context = TestContext::new().await;
    context.put("/a").await;
    populate(&context.admin, numbered_paths("/a/", 400), &[1; 50_000]).await;
    context.proxy.limit_bandwidth(20 * MB);
    let cache = TreeCache::builder(&context.client, "/a").start().await.unwrap();
    let received = || context.proxy.traffic().bytes_received();
    let mut disconnect_count = 0;
    let interrupt = async {
        loop {
            let before = received();
            wait_until(async || received() > before + 6 * MB).await;
            disconnect_count += 1;
            context.cut().await;
            context.heal().await;
        }
    };
    tokio::select! { () = interrupt => {}, loaded = with_timeout(cache.ready()) => loaded.unwrap() }
    assert!(
        cache.snapshot().len() == 401 && disconnect_count >= 2 && received() < 40 * MB,
        "{disconnect_count}"
    );
}
