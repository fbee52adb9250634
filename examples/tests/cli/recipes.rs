//! What each binary prints, and how it ends.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::running::*;

#[tokio::test]
async fn json_mode_prints_events_answers_view_and_ends_with_its_input() {
    let client = connect("json").await;
    client.create("/a/x", "\"1\"\n").with_parents().await.unwrap();
    for (binary, path) in [(NODE_CACHE, "/a/x"), (CHILDREN_CACHE, "/a"), (TREE_CACHE, "/a/x")] {
        let mut cache = Running::start(binary, &client, &["--json", path]).await;
        let added = cache.next_json("CHILD_ADDED").await;
        assert_eq!((&added["path"], &added["data"]), (&json!("/a/x"), &json!("\"1\"\n")));
        assert_eq!(cache.next_json("INITIALIZED").await, json!({ "type": "INITIALIZED" }));
        cache.write_stdin("view\r\n").await;
        assert_eq!(cache.next_json("VIEW").await["nodes"], json!({ "/a/x": "\"1\"\n" }));
        assert_eq!(cache.finish().await, (Some(0), String::new()));
    }
}

#[tokio::test]
async fn names_only_prints_children_without_their_data() {
    let client = connect("names").await;
    client.create("/a/x", "data").with_parents().await.unwrap();
    let mut cache =
        Running::start(CHILDREN_CACHE, &client, &["--json", "--names-only", "/a"]).await;
    let added = cache.next_json("CHILD_ADDED").await;
    assert_eq!((&added["path"], &added["data"]), (&json!("/a/x"), &Value::Null));
    client.delete("/a/x").await.unwrap();
    assert_eq!(cache.next_json("CHILD_REMOVED").await["path"], "/a/x");
}

#[tokio::test]
async fn readable_output_cannot_steer_a_terminal_and_ctrl_c_ends_it() {
    let client = connect("text").await;
    client.create("/größe", b"\x1b[2J\n\xff\xe2\x80\xae").await.unwrap();
    let mut cache = Running::start(NODE_CACHE, &client, &["/größe"]).await;
    assert_eq!(
        cache.next_line_with_prefix("CHILD").await,
        r"CHILD_ADDED   /größe = \u{1b}[2J\n\xff\u{202e}"
    );
    cache.interrupt().await;
    assert_eq!(cache.finish().await, (Some(0), String::new()));
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly_and_a_blocked_one_does_not_keep_it() {
    let client = connect("pipes").await;
    for n in 0..1000 {
        client.create(format!("/{n}"), [b'x'; 600]).await.unwrap();
    }
    for closed in [true, false] {
        let mut cache = Running::start(TREE_CACHE, &client, &["/"]).await;
        cache.next_line_with_prefix("CHILD").await;
        if closed {
            cache.lines = None;
        } else {
            cache.interrupt().await;
        }
        assert_eq!(cache.finish().await, (Some(0), String::new()));
    }
}

#[tokio::test]
async fn errors_are_one_line_that_names_the_cause() {
    let closed_port =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for (arguments, cause) in [
        (
            &["--connect", &closed_port, "--connection-timeout-ms", "1000", "/a"][..],
            "Connection refused",
        ),
        (&["--connect", "a:b", "/a"], "\"b\" is not a port"),
        (&["--connect", &closed_port, "--session-timeout-ms", "0", "/a"], "session timeout"),
        (&["--connect", &closed_port, "--namespace", "a//b", "/a"], "namespace"),
        (&["--connect", &closed_port, "no-slash\x1b[2J"], "must start with a slash"),
        (&["--connect", &closed_port, "--start-mode", "fast", "/a"], "build_initial_cache"),
        (&[], "<PATH>"),
    ] {
        let output = with_timeout(Command::new(TREE_CACHE).args(arguments).output()).await.unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(cause), "{message}");
        assert!(message.lines().count() == 1 && !message.contains('\x1b'), "{message}");
    }
}

#[tokio::test]
async fn the_client_tour_runs_and_leaves_nothing() {
    let client = connect("tour").await;
    let mut tour = Running::start(env!("CARGO_BIN_EXE_client-tour"), &client, &["--json"]).await;
    for step in ["NAMESPACE", "TRANSACTION", "TRANSACTION", "RETRY"] {
        tour.next_json(step).await;
    }
    assert_eq!(tour.finish().await, (Some(0), String::new()));
    assert_eq!(client.children("/").await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_consumer_sees_a_provider_come_and_go_and_names_a_bad_node() {
    let client = connect("services").await;
    client.create("/services/api/bad", "{").with_parents().await.unwrap();
    let mut consumer =
        Running::start(env!("CARGO_BIN_EXE_service-consumer"), &client, &["--json", "api"]).await;
    consumer.next_json("STARTED").await;
    let binary = env!("CARGO_BIN_EXE_service-provider");
    let mut provider =
        Running::start(binary, &client, &["--json", "--id", "i1", "api", "[::1]:80"]).await;
    assert_eq!(provider.next_line().await, r#"{"type":"STARTED"}"#);
    let added = consumer.next_json("ADDED").await;
    assert_eq!(
        [&added["id"], &added["address"], &added["port"]],
        [&json!("i1"), &json!("::1"), &json!(80)]
    );
    assert_eq!(provider.finish().await, (Some(0), String::new()));
    assert_eq!(consumer.next_json("REMOVED").await["id"], "i1");
    assert!(consumer.finish().await.1.contains("\"/services/api/bad\""));

    for (arguments, cause) in
        [(["a/b", "h:1"], "slash"), (["api", "h"], "no port"), (["api", "::1:80"], "[::1]:80")]
    {
        let (code, message) = Running::start(binary, &client, &arguments).await.finish().await;
        assert!(code != Some(0) && message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn group_members_see_each_other() {
    let client = connect("group").await;
    let binary = env!("CARGO_BIN_EXE_group-member");
    let mut first = Running::start(binary, &client, &["--json", "/g", "a"]).await;
    assert_eq!(first.next_json("CHILD_ADDED").await["path"], "/g/a");
    let second = Running::start(binary, &client, &["/g", "b"]).await;
    assert_eq!(first.next_json("CHILD_ADDED").await["path"], "/g/b");
    second.interrupt().await;
    assert_eq!(first.next_json("CHILD_REMOVED").await["path"], "/g/b");
    assert_eq!(first.finish().await, (Some(0), String::new()));
}

#[tokio::test]
async fn live_config_prints_values_and_rejections() {
    let client = connect("config").await;
    let binary = env!("CARGO_BIN_EXE_live-config");
    let (code, message) = Running::start(binary, &client, &["/c"]).await.finish().await;
    assert!(code == Some(1) && message.contains("does not exist"), "{message}");
    client.create("/c", "{\"a\": 1}\r\n").await.unwrap();
    let mut config = Running::start(binary, &client, &["--json", "/c"]).await;
    assert_eq!(config.next_json("VALUE").await["value"], json!({ "a": 1 }));
    client.set("/c", "{\"a\": 1,}").await.unwrap();
    assert!(
        config.next_json("REJECTED").await["cause"].as_str().unwrap().contains("trailing comma")
    );
    client.set("/c", "2").await.unwrap();
    assert_eq!(config.next_json("VALUE").await["value"], 2);
    assert_eq!(config.finish().await, (Some(0), String::new()));
}

#[tokio::test]
async fn lock_passes_on_the_exit_code_uses_no_shell_and_kills_the_command_on_loss() {
    let client = connect("lock").await;
    let binary = env!("CARGO_BIN_EXE_lock");
    let mut echo =
        Running::start(binary, &client, &["--read", "/l", "--", "echo", "$HOME; *"]).await;
    assert_eq!(echo.next_line().await, "$HOME; *");
    assert_eq!(echo.finish().await, (Some(0), String::new()));
    let failing = Running::start(binary, &client, &["/l", "--", "sh", "-c", "exit 7"]).await;
    assert_eq!(failing.finish().await, (Some(7), String::new()));
    let (code, message) =
        Running::start(binary, &client, &["/l", "--", "/no/such"]).await.finish().await;
    assert!(code == Some(1) && message.contains("cannot run \"/no/such\""), "{message}");

    let mut long = Running::start(
        binary,
        &client,
        &["/l", "--", "sh", "-c", "echo $ZK_LOCK_TOKEN; exec sleep 600"],
    )
    .await;
    assert!(long.next_line().await.parse::<i64>().unwrap() > 0);
    client.delete("/l").recursive().await.unwrap();
    // `finish` waits for the end of the output, which the command shares.
    let (code, message) = long.finish().await;
    assert!(code == Some(1) && message.contains("is lost"), "{message}");
}

#[tokio::test]
async fn leader_latch_prints_its_terms() {
    let client = connect("latch").await;
    let binary = env!("CARGO_BIN_EXE_leader-latch");
    let mut latch = Running::start(binary, &client, &["--json", "--id", "a", "/e"]).await;
    let first = latch.next_json("ELECTED").await["token"].as_i64().unwrap();
    let node = client.children("/e").await.unwrap().remove(0);
    client.delete(format!("/e/{node}")).await.unwrap();
    assert_eq!(latch.next_line().await, r#"{"type":"DEPOSED"}"#);
    assert!(latch.next_json("ELECTED").await["token"].as_i64().unwrap() > first);
    assert_eq!(latch.finish().await, (Some(0), String::new()));
}

#[tokio::test]
async fn queue_puts_arguments_and_lines_and_takes_them_in_order() {
    let client = connect("queue").await;
    let binary = env!("CARGO_BIN_EXE_queue");
    assert_eq!(
        Running::start(binary, &client, &["put", "/q", "a", "b"]).await.finish().await.0,
        Some(0)
    );
    let mut put = Running::start(binary, &client, &["put", "/q"]).await;
    put.write_stdin("größe\r\nlast").await;
    assert_eq!(put.finish().await, (Some(0), String::new()));
    let mut take = Running::start(binary, &client, &["take", "/q", "--count", "4"]).await;
    for item in ["a", "b", "größe", "last"] {
        assert_eq!(take.next_line().await, item);
    }
    assert_eq!(take.finish().await, (Some(0), String::new()));
}

#[tokio::test]
async fn the_line_stats_prints_the_figures_of_the_client_and_the_cache() {
    let client = connect("cli-stats").await;
    client.create("/a", "12").await.unwrap();
    let mut json = Running::start(NODE_CACHE, &client, &["--json", "/a"]).await;
    json.next_json("INITIALIZED").await;
    json.write_stdin("stats\n").await;
    let stats = json.next_json("STATS").await;
    assert_eq!(
        (&stats["client"]["state"], stats["client"]["server"].as_str()),
        (&json!("CONNECTED"), client.stats().server())
    );
    assert_eq!((&stats["cache"]["status"], &stats["cache"]["bytes"]), (&json!("LIVE"), &json!(4)));

    let mut text = Running::start(NODE_CACHE, &client, &["/a"]).await;
    text.write_stdin("stats\n").await;
    assert!(text.next_line_with_prefix("  session_timeout_ms").await.ends_with(" 30000"));
}

#[tokio::test]
async fn live_config_merges_layers_and_says_which_has_set_a_key() {
    let client = connect("layers").await;
    let binary = env!("CARGO_BIN_EXE_live-config");
    client.create("/all/db.port", "1\n").with_parents().await.unwrap();
    client.create("/own", r#"{"db":{"host":"h"}}"#).await.unwrap();
    let flags = ["--json", "--layer", "keys:/all", "--layer", "json:/own", "--layer-of", "db.port"];
    let mut config = Running::start(binary, &client, &flags).await;
    assert_eq!(
        config.next_json("VALUE").await["value"],
        json!({ "db": { "host": "h", "port": 1 } })
    );
    assert_eq!(config.next_json("LAYER").await["layer"], "/all");
}

#[tokio::test]
async fn the_service_binaries_speak_spring_and_dubbo() {
    let client = connect("registries").await;
    let binary = env!("CARGO_BIN_EXE_service-consumer");
    let flags = ["--spring", "--metadata", "zone=a", "api", "h:80"];
    let _provider = Running::start(env!("CARGO_BIN_EXE_service-provider"), &client, &flags).await;
    let mut spring = Running::start(binary, &client, &["--json", "api"]).await;
    assert_eq!(spring.next_json("ADDED").await["payload"]["metadata"]["zone"], "a");
    client
        .create("/dubbo/a.B/providers/tri%3A%2F%2Fh%3A1%2Fa.B%3Fversion%3D2", "")
        .with_parents()
        .await
        .unwrap();
    let mut dubbo =
        Running::start(binary, &client, &["--json", "--dubbo", "--service-version", "2", "a.B"])
            .await;
    assert_eq!(dubbo.next_json("ADDED").await["id"], "tri://h:1?version=2");
}
