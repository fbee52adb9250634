//! The binaries of the semaphore, the counter, the barrier, shards and the further queues.

use serde_json::json;

use crate::running::*;

const SEMAPHORE: &str = env!("CARGO_BIN_EXE_semaphore");
const COUNTER: &str = env!("CARGO_BIN_EXE_counter");
const BARRIER: &str = env!("CARGO_BIN_EXE_barrier");
const SHARDS: &str = env!("CARGO_BIN_EXE_shards");
const QUEUE: &str = env!("CARGO_BIN_EXE_queue");

#[tokio::test]
async fn semaphore_runs_as_many_commands_as_it_has_permits() {
    let client = connect("semaphore").await;
    let arguments = ["--permits", "2", "/s", "--", "sh", "-c", "echo $ZK_LOCK_TOKEN; cat; exit 7"];
    let mut running = Vec::new();
    for _ in 0..2 {
        let mut holder = Running::start(SEMAPHORE, &client, &arguments).await;
        assert!(holder.next_line().await.parse::<i64>().unwrap() > 0);
        running.push(holder);
    }
    let mut third = Running::start(SEMAPHORE, &client, &arguments).await;
    wait_for_child_count(&client, "/s/leases", 3).await;
    assert_eq!(running.remove(0).finish().await, (Some(7), String::new()));
    third.next_line().await;
}

#[tokio::test]
async fn counter_prints_adds_and_names_a_bad_node() {
    let client = connect("counter").await;
    assert_eq!(Running::start(COUNTER, &client, &["/c"]).await.next_line().await, "0");
    assert_eq!(
        Running::start(COUNTER, &client, &["--add", "-3", "/c"]).await.next_line().await,
        "-3"
    );
    let value = Running::start(COUNTER, &client, &["--json", "/c"]).await.next_json("VALUE").await;
    assert_eq!(value["value"], -3);
    client.set("/c", "12").await.unwrap();
    let (code, message) =
        Running::start(COUNTER, &client, &["--add", "1", "/c"]).await.finish().await;
    assert!(code == Some(1) && message.contains("\"/c\": the node has 2 bytes"), "{message}");
}

#[tokio::test]
async fn barrier_exits_when_all_have_arrived_and_leaves_nothing() {
    let client = connect("barrier").await;
    let member = async || Running::start(BARRIER, &client, &["--members", "2", "/b"]).await;
    let interrupted = member().await;
    wait_for_child_count(&client, "/b", 1).await;
    interrupted.interrupt().await;
    assert_eq!(interrupted.finish().await.0, Some(130));
    for _ in 0..2 {
        for member in [member().await, member().await] {
            assert_eq!(member.finish().await, (Some(0), String::new()));
        }
        wait_for_child_count(&client, "/b", 0).await;
    }
}

#[tokio::test]
async fn shards_prints_what_it_acquires_and_releases() {
    let client = connect("shards").await;
    let member = async |count: &str| {
        Running::start(SHARDS, &client, &["--json", "--count", count, "--id", "w", "/j"]).await
    };
    let mut first = member("2").await;
    let token = first.next_json("ACQUIRED").await["token"].as_i64().unwrap();
    first.next_json("ACQUIRED").await;
    let mut second = member("2").await;
    assert_eq!(first.next_json("RELEASED").await, json!({ "type": "RELEASED", "shard": 1 }));
    let acquired = second.next_json("ACQUIRED").await;
    assert!(acquired["shard"] == 1 && acquired["token"].as_i64().unwrap() > token);
    assert!(member("3").await.finish().await.1.contains("have 2 shards, and this one 3"));
    first.interrupt().await;
    assert_eq!(first.next_json("RELEASED").await["shard"], 0);
    assert_eq!(second.next_json("ACQUIRED").await["shard"], 0);
    assert_eq!(second.finish().await, (Some(0), String::new()));
}

#[tokio::test]
async fn queue_takes_by_priority_and_by_time() {
    let client = connect("layouts").await;
    for (layout, flag, values) in
        [("priority", "--priority", ["5", "-1"]), ("delay", "--delay-ms", ["600000", "50"])]
    {
        let path = format!("/{layout}");
        for value in values {
            let put =
                Running::start(QUEUE, &client, &["put", flag, value, &path, "--", value]).await;
            assert_eq!(put.finish().await, (Some(0), String::new()));
        }
        let mut take = Running::start(QUEUE, &client, &["take", "--layout", layout, &path]).await;
        assert_eq!(take.next_line().await, values[1]);
    }
    let mixed = ["put", "--layout", "simple", "--priority", "1", "/q", "x"];
    assert!(
        Running::start(QUEUE, &client, &mixed).await.finish().await.1.contains("needs the layout")
    );
}

#[tokio::test]
async fn zero_permits_members_or_shards_are_refused() {
    let client = connect("zero").await;
    let runs: [(_, &[&str]); 3] = [
        (SEMAPHORE, &["--permits", "0", "/x", "--", "true"]),
        (BARRIER, &["--members", "0", "/x"]),
        (SHARDS, &["--count", "0", "/x"]),
    ];
    for (binary, arguments) in runs {
        let (code, message) = Running::start(binary, &client, arguments).await.finish().await;
        assert!(code == Some(2) && message.contains(arguments[0]), "{message}");
    }
}
