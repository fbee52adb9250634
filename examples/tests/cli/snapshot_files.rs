//! `--snapshot-file` and `--once`.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use zk_recipes::{CacheStatus, Client, Op, PathChildrenCache, Snapshot};
use zk_recipes_testkit::{Proxy, TestServer};

use crate::running::*;

/// A loopback address that refuses every connection.
async fn start_refusing_proxy() -> Proxy {
    let proxy = Proxy::start(TestServer::shared().await.unwrap().connect_string()).await.unwrap();
    proxy.cut();
    proxy
}

#[tokio::test]
async fn once_prints_only_the_matching_nodes() {
    let client = connect("cli-matching").await;
    for path in ["/t/a/state", "/t/a/log", "/t/b/c/conf"] {
        client.create(path, "1").with_parents().await.unwrap();
    }
    let flags = ["--json", "/t", "--once", "--matching", "*/state", "--matching", "**/conf"];
    let view = Running::start(TREE_CACHE, &client, &flags).await.next_json("VIEW").await;
    assert_eq!(view["nodes"], json!({"/t/a/state": "1", "/t/b/c/conf": "1"}));
}

#[tokio::test]
async fn once_prints_one_view_and_a_restart_serves_it_during_an_outage() {
    let client = connect("cli-once").await;
    let directory = tempfile::tempdir().unwrap();
    client.create("/a/x", "1").with_parents().await.unwrap();
    for (binary, path, nodes) in [
        (NODE_CACHE, "/a/x", json!({"/a/x": "1"})),
        (CHILDREN_CACHE, "/a", json!({"/a/x": "1"})),
        (TREE_CACHE, "/a", json!({"/a": "", "/a/x": "1"})),
    ] {
        // Each binary finds the file of the one before it.
        let file = directory.path().join("file");
        let flags = [
            "--json",
            path,
            "--ensemble-name=one",
            "--snapshot-file",
            file.to_str().unwrap(),
            "--once",
        ];
        let mut once = Running::start(binary, &client, &flags).await;
        let view: Value = serde_json::from_str(&once.next_line().await).unwrap();
        assert_eq!(view, json!({"type": "VIEW", "nodes": nodes, "status": "LIVE"}));
        assert_eq!(with_timeout(once.lines.as_mut().unwrap().next_line()).await.unwrap(), None);
        let (code, warnings) = once.finish().await;
        assert_eq!(
            (code, warnings.contains("the file was written")),
            (Some(0), binary != NODE_CACHE),
            "{warnings}"
        );

        let outage = start_refusing_proxy().await;
        let mut restarted =
            Running::start_on(outage.connect_string(), binary, &client, &flags[..5]);
        assert_eq!(restarted.next_json("CHILD_ADDED").await["version"], 0);
        restarted.write_stdin("view\n").await;
        assert_eq!(
            restarted.next_json("VIEW").await,
            json!({"type": "VIEW", "nodes": nodes, "status": "STALE"})
        );
        outage.heal();
        restarted.next_json("INITIALIZED").await;
        assert_eq!(restarted.finish().await, (Some(0), String::new()));

        outage.cut();
        let flags = [&flags[..], &["--connection-timeout-ms", "200"]].concat();
        let (code, error) =
            Running::start_on(outage.connect_string(), binary, &client, &flags).finish().await;
        assert!(code == Some(1) && error.contains("no server was reached"), "{error}");
    }
}

#[tokio::test]
async fn a_directory_that_cannot_be_created_is_a_warning() {
    let client = connect("cli-no-directory").await;
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("plain/file");
    std::fs::write(directory.path().join("plain"), "").unwrap();
    let flags = ["/", "--once", "--snapshot-file", file.to_str().unwrap()];
    let (code, warning) = Running::start(TREE_CACHE, &client, &flags).await.finish().await;
    assert!(code == Some(0) && warning.contains("cannot save the snapshot file"), "{warning}");
}

async fn load_snapshot_file(file: &Path, offline: &Client) -> Snapshot {
    let cache =
        PathChildrenCache::builder(offline, "/a").snapshot_file(file).start().await.unwrap();
    let snapshot = cache.snapshot();
    let stats = cache.stats();
    assert_eq!(snapshot.status(), CacheStatus::Stale, "{:?}", stats.snapshot_file());
    snapshot
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_is_killed_while_it_saves_leaves_one_whole_snapshot() {
    let client = connect("cli-kills").await;
    let directory = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..100).map(|n| format!("/a/{n}")).collect();
    for path in &paths {
        client.create(path, [0; 5000]).with_parents().await.unwrap();
    }
    let file = directory.path().join("file");
    let outage = start_refusing_proxy().await;
    let offline = Client::builder(outage.connect_string())
        .namespace("cli-kills")
        .ensemble_name("one")
        .build()
        .unwrap();
    let flags = ["/a", "--once", "--ensemble-name=one", "--snapshot-file", file.to_str().unwrap()];
    // Nobody reads the view, so its pipe is closed.
    let start =
        async || Running { lines: None, ..Running::start(CHILDREN_CACHE, &client, &flags).await };
    assert_eq!(start().await.finish().await.0, Some(0));

    let files = || directory.path().read_dir().unwrap().count();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut kills_in_a_save = 0;
    let mut newest = 0;
    for round in 1..=200 {
        client.transaction(paths.iter().map(|path| Op::set(path, [round; 5000]))).await.unwrap();
        let mut saving = start().await;
        // Saving has begun when a second file appears. The moment of the kill is what is varied.
        while files() == 1 && saving.child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(100));
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..2000) >> rng.u8(..8)));
        let _ = saving.child.kill().await;
        kills_in_a_save += files() - 1;

        let snapshot = load_snapshot_file(&file, &offline).await;
        let version = snapshot.get("/a/0").unwrap().data().unwrap()[0];
        assert!(snapshot.len() == 100 && (newest..=round).contains(&version), "round {round}");
        assert!(snapshot.iter().all(|node| node.data() == Some(&[version; 5000])), "round {round}");
        assert_eq!(files(), 1, "a start removes what a killed process has left");
        newest = version;
    }
    assert!(kills_in_a_save >= 20, "only {kills_in_a_save} kills hit a save");
}
