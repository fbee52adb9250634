//! Our one-shot watches fire where the server's own do.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::timeout;
use zk_recipes::WatchEventKind::{self, *};
use zk_recipes::{Client, Op};
use zk_recipes_testkit::TestServer;
use zookeeper_client as zk;

async fn check_cell(
    number: usize,
    read: &str,
    change: &str,
    expected_kind: Option<WatchEventKind>,
) {
    let hosts = TestServer::shared().await.unwrap().connect_string();
    let client = Client::builder(hosts).namespace(format!("cell{number}"));
    let client = client.one_shot_watches(number % 2 == 1).connect().await.unwrap();
    let raw = zk::Client::connect(hosts).await.unwrap();
    let is_missing = expected_kind == Some(Created);
    client.ensure_path(if is_missing { "/" } else { "/n" }).await.unwrap();
    let has_child = !is_missing && expected_kind != Some(Deleted);
    if has_child {
        client.create("/n/child", "").await.unwrap();
    }

    let path = format!("/cell{number}/n");
    let (mut watcher, server_watcher) = match read {
        "exists" => (
            client.exists("/n").watch().await.unwrap().1,
            raw.check_and_watch_stat(&path).await.unwrap().1,
        ),
        "get" => (
            client.get("/n").watch().await.unwrap().2,
            raw.get_and_watch_data(&path).await.unwrap().2,
        ),
        _ => (
            client.children("/n").watch().await.unwrap().1,
            raw.list_and_watch_children(&path).await.unwrap().1,
        ),
    };
    let description = format!("{read}, then {change:?}");
    // By now our watch is set and has read the stat once, so the change reaches it as a
    // notification.
    assert!(timeout(Duration::from_millis(300), &mut watcher).await.is_err(), "{description}");
    match change.split_once(' ').unwrap() {
        ("create", path) => drop(client.create(path, "").await.unwrap()),
        ("set", path) => drop(client.set(path, "").await.unwrap()),
        (_, path) => client.delete(path).await.unwrap(),
    }

    raw.sync("/").await.unwrap();
    let server_kind = server_watcher.changed().now_or_never().map(|event| match event.event_type {
        zk::EventType::NodeCreated => Created,
        zk::EventType::NodeDeleted => Deleted,
        zk::EventType::NodeDataChanged => DataChanged,
        _ => ChildrenChanged,
    });
    assert_eq!(server_kind, expected_kind, "the server's watch: {description}");

    let mut expected = expected_kind;
    if expected_kind.is_none() {
        assert!(timeout(Duration::from_millis(300), &mut watcher).await.is_err(), "{description}");
        let below =
            client.children("/n").await.unwrap().into_iter().map(|name| format!("/n/{name}"));
        let grandchild = client
            .exists("/n/child/grandchild")
            .await
            .unwrap()
            .map(|_| "/n/child/grandchild".into());
        client
            .transaction(grandchild.into_iter().chain(below).chain(["/n".into()]).map(Op::delete))
            .await
            .unwrap();
        expected = Some(Deleted);
    }
    let event = timeout(Duration::from_secs(60), watcher).await.unwrap().unwrap();
    assert_eq!(
        (Some(event.kind()), event.path().as_str()),
        (expected, "/n"),
        "our watch: {description}"
    );
}

#[tokio::test]
async fn every_cell_of_the_table_holds_for_our_watches_and_the_servers() {
    let mut cells = vec![("exists", "create /n", Some(Created))];
    for read in ["exists", "get", "children"] {
        let data = (read != "children").then_some(DataChanged);
        let children = (read == "children").then_some(ChildrenChanged);
        cells.extend([
            (read, "set /n", data),
            (read, "delete /n", Some(Deleted)),
            (read, "create /n/other", children),
            (read, "delete /n/child", children),
            (read, "set /n/child", None),
            (read, "create /n/child/grandchild", None),
        ]);
    }
    // Each cell runs twice: an odd number forces one-shot watches.
    let twice = cells.into_iter().flat_map(|cell| [cell; 2]).enumerate();
    join_all(
        twice.map(|(n, (read, change, expected_kind))| check_cell(n, read, change, expected_kind)),
    )
    .await;
}
