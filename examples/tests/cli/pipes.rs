//! The binaries in scripts: raw items, and a standard input that is at its end.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use zk_recipes::discovery::{Discovery, Instance};

use crate::running::*;

const QUEUE: &str = env!("CARGO_BIN_EXE_queue");

#[tokio::test]
async fn queue_items_round_trip_through_a_pipe_and_are_escaped_on_a_terminal() {
    let client = connect("raw").await;
    let hosts = get_hosts().await;
    let item = OsStr::from_bytes(b"a\\b\t\x1b[2J\xff");
    let put = run_to_completion(
        create_command(hosts, QUEUE, &client).args(["put", "/q"]).args([item; 2]),
    )
    .await;
    assert_eq!(put.0, Some(0));
    let taken = with_timeout(create_command(hosts, QUEUE, &client).args(["take", "/q"]).output())
        .await
        .unwrap();
    assert_eq!(taken.stdout, [item.as_bytes(), b"\n"].concat());
    let mut shown = Running::spawn(&mut create_terminal_command(&[
        QUEUE,
        "--connect",
        hosts,
        "take",
        "/raw/q",
    ]));
    assert_eq!(shown.next_line().await, r"a\\b\t\u{1b}[2J\xff");
}

#[tokio::test]
async fn a_list_of_jobs_is_read_as_people_save_it_and_json_loses_no_byte() {
    let client = connect("lists").await;
    let hosts = get_hosts().await;
    let put = async |list: &[u8]| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut file, list).unwrap();
        run_to_completion(
            create_command(hosts, QUEUE, &client).args(["put", "/q"]).stdin(file.reopen().unwrap()),
        )
        .await
    };
    let refused = put(b"\xff\xfea\0\r\0\n\0").await;
    assert!(refused.0 == Some(1) && refused.2.contains("UTF-16"), "{refused:?}");
    assert_eq!(put(b"\xef\xbb\xbfa b\r\n\r\n \n\x08\xff\r\n\x08\xfe").await.0, Some(0));
    assert_eq!(client.children("/q").await.unwrap().len(), 3);
    let mut taken = Running::start(QUEUE, &client, &["take", "/q", "--json", "--count", "3"]).await;
    assert_eq!(taken.next_json("ITEM").await, serde_json::json!({"type": "ITEM", "data": "a b"}));
    for expected in ["CP8=", "CP4="] {
        assert_eq!(taken.next_json("ITEM").await["base64"], expected);
    }
}

#[tokio::test]
async fn dead_letters_are_listed_and_put_back() {
    let client = connect("letters").await;
    let queue = zk_recipes::Queue::builder(&client, "/q").dead_letter("/dead", 1).build().unwrap();
    queue.put_many(["a", "b"]).await.unwrap();
    let pool = queue.consume(1, async |_| Err("no good"));
    pool.until(with_timeout(async {
        while queue.stats().dead_letters() < 2 {
            tokio::task::yield_now().await
        }
    }))
    .await
    .unwrap();
    let run = async |flags: &[&str]| {
        Running::start(QUEUE, &client, &[flags, &["--json", "--dead-letter", "/dead"]].concat())
            .await
    };
    let letter = run(&["dead-letters", "/q"]).await.next_json("DEAD_LETTER").await;
    assert!(
        letter["data"] == "a"
            && letter["cause"].as_str().is_none_or(|cause| cause.contains("no good"))
    );
    assert_eq!(run(&["put-back", "/q", "/dead/missing"]).await.finish().await.0, Some(1));
    assert_eq!(
        run(&["put-back", "/q", letter["path"].as_str().unwrap()]).await.finish().await.0,
        Some(0)
    );
    assert_eq!(
        (queue.take_many(9).await.unwrap(), queue.dead_letters().await.unwrap().len()),
        (vec![b"a".to_vec()], 1)
    );
}

#[tokio::test]
async fn json_prints_the_whole_first_load_although_the_input_has_ended() {
    let client = connect("cron").await;
    client.create("/many", "").await.unwrap();
    client.create("/config", "7").await.unwrap();
    let mut creates = tokio::task::JoinSet::new();
    for n in 0..3000 {
        creates.spawn(client.create(format!("/many/{n}"), "x").into_future());
    }
    assert!(creates.join_all().await.iter().all(Result::is_ok));
    let discovery = Discovery::new(&client, "/services").unwrap();
    let _registered = discovery.register(&Instance::new("api", "host", 80)).await.unwrap();
    let runs: [(_, &[&str], _, _); 9] = [
        (NODE_CACHE, &["/config"], "CHILD_ADDED", 1),
        (CHILDREN_CACHE, &["/many"], "CHILD_ADDED", 3000),
        (TREE_CACHE, &["/many"], "CHILD_ADDED", 3001),
        (TREE_CACHE, &["--start-mode", "normal", "/many"], "CHILD_ADDED", 3001),
        (env!("CARGO_BIN_EXE_group-member"), &["/group", "me"], "CHILD_ADDED", 1),
        (env!("CARGO_BIN_EXE_service-consumer"), &["api"], "ADDED", 1),
        (env!("CARGO_BIN_EXE_live-config"), &["/config"], "VALUE", 1),
        (env!("CARGO_BIN_EXE_leader-latch"), &["/election"], "ELECTED", 1),
        (env!("CARGO_BIN_EXE_shards"), &["--count", "3", "/job"], "ACQUIRED", 3),
    ];
    for (binary, arguments, kind, count) in runs {
        let mut command = create_command(get_hosts().await, binary, &client);
        let (code, printed, message) =
            run_to_completion(command.arg("--json").args(arguments)).await;
        assert_eq!((code, message.as_str()), (Some(0), ""), "{binary}");
        assert_eq!(printed.matches(&format!("\"{kind}\"")).count(), count, "{binary}");
    }
}

#[tokio::test]
async fn follow_ignores_the_input_and_its_end() {
    let client = connect("follow").await;
    let mut cache = Running::start(TREE_CACHE, &client, &["--json", "--follow", "/t"]).await;
    cache.write_stdin("no command\n").await;
    drop(cache.child.stdin.take());
    cache.next_json("INITIALIZED").await;
    client.create("/t", "").await.unwrap();
    for version in 1..=20 {
        cache.next_json(if version == 1 { "CHILD_ADDED" } else { "CHILD_UPDATED" }).await;
        client.set("/t", version.to_string()).await.unwrap();
    }
    cache.interrupt().await;
    assert_eq!(cache.finish().await, (Some(0), String::new()));
}
