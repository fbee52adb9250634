//! Caches that are large, deep, many or busy. Nothing here is timed.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::caches::contract::tree;

async fn start_private_server() -> (TestServer, TestContext) {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    (server, context)
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_node_caches_survive_a_disconnect_with_their_session() {
    let (_server, context) = start_private_server().await;
    let path = |n: usize| format!("/a-path-that-is-as-long-as-real-ones-are-{n:05}");
    populate(&context.admin, (0..10_000).map(path), b"1").await;
    let open = async |n: usize| {
        let cache = NodeCache::builder(&context.client, path(n)).start().await.unwrap();
        (EventRecorder::after_load(&cache).await, cache)
    };
    let mut caches = join_all((0..10_000).map(open)).await;
    let session = context.client.session().await.unwrap();
    context.cut().await;
    context.heal().await;
    for (recorder, _) in &mut caches {
        recorder.expect("SUSPENDED RECONNECTED RESYNCED").await;
    }
    for thousand in 0..10 {
        let sets = (0..1000).map(|n| Op::set(path(thousand * 1000 + n), "2"));
        context.admin.transaction(sets).await.unwrap();
    }
    for (n, (recorder, _)) in caches.iter_mut().enumerate() {
        recorder.expect(&format!("~{}=2", path(n))).await;
    }
    assert!(!session.has_ended());
}

#[tokio::test(flavor = "multi_thread")]
async fn seventy_thousand_children_load_with_one_watch_without_a_lag_and_survive_a_disconnect() {
    let (server, context) = start_private_server().await;
    context.put("/a").await;
    populate(&context.admin, (0..70_000).map(|n| format!("/a/child-{n:05}")), b"1").await;
    let (listener, mut recorder) = EventRecorder::listener();
    let cache = PathChildrenCache::builder(&context.client, "/a").listener(listener);
    let cache = cache.max_backlog_bytes(10_000).start().await.unwrap();
    wait_for_count(70_000, || cache.stats().nodes()).await;
    assert_eq!(recorder.until("INITIALIZED").await.len(), 70_000);
    // Before 3.9 a server counts a persistent watch twice: for data and for children.
    assert_eq!(server.watch_count().await.unwrap() > 2, is_one_shot().await);
    let session = context.client.session().await.unwrap();
    context.cut().await;
    context.heal().await;
    recorder.expect("SUSPENDED RECONNECTED").await;
    wait_until(async || cache.stats().pending_reads() > 10_000 || cache.stats().resyncs() > 0)
        .await;
    wait_for_count(70_000, || 70_000_usize.saturating_sub(cache.stats().pending_reads())).await;
    recorder.expect("RESYNCED").await;
    context.put("/a/child-69999=2").await;
    recorder.expect("~/a/child-69999=2").await;
    assert!(!session.has_ended() && cache.stats().subscribers()[0].lags() == 0);
}

#[tokio::test]
async fn a_chain_of_five_thousand_nodes_loads_diffs_and_drops() {
    // On a busy machine the deletes take minutes, and the session must outlast them.
    let server = TestServer::builder().jvm_option("-Xss64m").config("maxSessionTimeout", 600_000);
    let server = server.start().await.unwrap();
    let with_long_timeouts =
        |client: ClientBuilder| client.session_timeout(std::time::Duration::from_secs(600));
    let context = TestContext::on_hosts(server.connect_string(), with_long_timeouts).await;
    let chain = || (1..=5000).map(|depth| "/a".repeat(depth));
    let (deep, _proxy) =
        context.connect_another(|client| with_long_timeouts(client).max_path_depth(5001)).await;
    populate(&deep, chain(), b"").await;
    let cache = TreeCache::builder(&context.client, "/a").start().await.unwrap();
    // Each level takes its own round trips, with paths of up to 10 KB.
    wait_for_count(5000, || cache.stats().nodes()).await;
    let mut recorder = EventRecorder::after_load(&cache).await;
    assert!(cache.snapshot().iter().map(|node| node.path().to_string()).eq(chain()));
    let kept = cache.snapshot();
    context.cut().await;
    for paths in chain().rev().collect::<Vec<_>>().chunks(50) {
        context.admin.transaction(paths.iter().map(Op::delete)).await.unwrap();
    }
    context.heal().await;
    recorder.expect("SUSPENDED RECONNECTED").await;
    assert!(
        recorder
            .until("RESYNCED")
            .await
            .into_iter()
            .eq(chain().rev().map(|path| format!("-{path}=")))
    );
    drop((cache, kept));
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_consistent_snapshots_have_the_right_sum_while_amounts_move() {
    let context = TestContext::new().await;
    let mut balances = [100i64; 20];
    let path = |n: usize| format!("/bank/{}/{n}", n % 3);
    context.put(&(0..20).map(|n| format!("{}=100 ", path(n))).collect::<String>()).await;
    let (cache, _) = tree(&context, "/bank").await;
    let move_amounts = async {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut wire = context.connect_wire().await;
        for round in 0..u64::MAX {
            let from = rng.usize(..10);
            let to = rng.usize(10..20);
            let amount = rng.i64(-9..10);
            (balances[from], balances[to]) = (balances[from] - amount, balances[to] + amount);
            let [debit, credit] = [balances[from], balances[to]];
            let [from, to] = [from, to].map(path);
            wire.commit(&format!("~{from}={debit} -{to} +{to}={credit}")).await;
            // The writer runs into the cache's reads, but does not starve it for good.
            if round % 3 == 0 {
                cache.sync().await.unwrap();
            }
        }
    };
    let mut seen = HashSet::new();
    let check = async {
        while seen.len() < 10_000 {
            let is_new = |_: &Snapshot| {
                let snapshot = cache.consistent_snapshot().unwrap();
                let amounts = snapshot
                    .iter()
                    .flat_map(|n| str::from_utf8(n.data()?).ok()?.parse::<i64>().ok());
                assert_eq!(amounts.sum::<i64>(), 2000, "{}", format_snapshot(&snapshot));
                seen.insert(snapshot.iter().map(Znode::mzxid).max())
            };
            with_timeout(cache.wait_until(is_new)).await.unwrap();
        }
    };
    tokio::select! { () = move_amounts => {}, () = check => {} }
}

#[tokio::test]
async fn an_outage_of_sixty_percent_of_the_timeout_keeps_the_session() {
    let context =
        TestContext::with_options(|client| client.session_timeout(Duration::from_secs(10))).await;
    context.client.create("/mine", "").ephemeral().await.unwrap();
    let (_cache, mut recorder) = tree(&context, "/mine").await;
    context.cut().await;
    // The length of the outage is what is being tested.
    tokio::time::sleep(Duration::from_secs(6)).await;
    context.heal().await;
    context.client.set("/mine", "still").await.unwrap();
    let events = recorder.until("~/mine=still").await;
    assert_eq!(events[..2], ["SUSPENDED", "RECONNECTED"]);
}
