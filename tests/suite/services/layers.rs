//! Layered configuration.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use zk_recipes::*;
use zk_recipes_tests::*;

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Settings {
    name: String,
    on: bool,
    db: Db,
    hosts: Vec<String>,
    limit: Option<u32>,
    levels: BTreeMap<String, Level>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Db {
    port: u16,
    max_size: u32,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
enum Level {
    Info,
    Debug,
}

fn layered<T: serde::de::DeserializeOwned + Send + Sync + 'static>(
    client: &Client,
) -> LiveConfigBuilder<T> {
    LiveConfig::layered(client).keys("/c/all").keys("/c/own").document("/host", Format::Json)
}

#[tokio::test]
async fn later_layers_override_field_by_field_and_may_be_created_and_deleted() {
    let context = TestContext::new().await;
    let defaults = json!({ "name": "default", "db": { "port": 1 } });
    let config = layered::<Settings>(&context.client).defaults(&defaults).start().await.unwrap();
    assert_eq!((config.get().db.port, config.layer_of("db.port")), (1, None));
    context.put("/c/all/db/port=2 /c/all/db/max-size=3 /c/all/hosts[0]=a /c/all/hosts[1]=b /c/all/limit=4 /c/all/levels[a.b]=INFO").await;
    context.put(r#"/c/own/db.maxSize=5 /c/own/hosts=c /host={"db.port":"6","limit":null,"levels":{"c.d":"debug"}}"#).await;
    let levels = [("a.b".into(), Level::Info), ("c.d".into(), Level::Debug)].into();
    let all = Settings {
        name: "default".into(),
        on: false,
        db: Db { port: 6, max_size: 5 },
        hosts: vec!["c".into()],
        limit: None,
        levels,
    };
    wait_until(async || *config.get() == all).await;
    assert_eq!(
        ["db.port", "db/max_size", "levels[a.b]"]
            .map(|key| config.layer_of(key).unwrap().to_string()),
        ["/host", "/c/own", "/c/all"]
    );
    context.commit("-/host -/c/own/hosts").await;
    wait_until(async || config.get().limit == Some(4)).await;
    assert_eq!((config.get().db.port, config.get().hosts.join(" ")), (2, "a b".into()));
}

#[tokio::test]
async fn hand_written_values_are_normalized() {
    let context = TestContext::new().await;
    for (key, typed) in [
        ("name", "\u{feff} \"007\"\r\n"),
        ("on", "True\n"),
        ("db.port", " '80' "),
        ("hosts", "a, b\n"),
        ("limit", "\"5\""),
    ] {
        context.admin.create(format!("/c/own/{key}"), typed).with_parents().await.unwrap();
    }
    let clean = Settings {
        name: "007".into(),
        on: true,
        db: Db { port: 80, max_size: 0 },
        hosts: vec!["a".into(), "b".into()],
        limit: Some(5),
        ..Settings::default()
    };
    assert_eq!(*layered::<Settings>(&context.client).start().await.unwrap().get(), clean);
    let any =
        json!({ "name": "007", "on": true, "db": { "port": 80 }, "hosts": "a, b", "limit": 5 });
    assert_eq!(*layered::<Value>(&context.client).start().await.unwrap().get(), any);
}

#[tokio::test]
async fn an_error_names_the_layer_and_the_key_and_quotes_no_value() {
    let deep = format!("/c/own/{}=1", "a.".repeat(5000));
    for (nodes, expected) in [
        ("/c/own/db/port=secret", "\"db.port\" in the layer \"/c/own\": expected a number"),
        ("/c/own/db/port=70000", "fits u16"),
        ("/c/all/db.port=1 /c/all/db/port=2", "set twice"),
        ("/c/all/db=secret", "\"db\" in the layer \"/c/all\": expected keys"),
        ("/c/all/hosts[1]=a", "no gap"),
        ("/c/all/levels/a=secret", "one of Info, Debug"),
        (r#"/c/all/on=true /host={"on":{"a":1}}"#, "\"on\" in the layer \"/host\""),
        ("/host={", "/host"),
    ] {
        let context = TestContext::new().await;
        context.put(nodes).await;
        let message = layered::<Settings>(&context.client).start().await.unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
    #[derive(Debug, Deserialize)]
    struct RequiredField {
        _port: u16,
    }
    let context = TestContext::new().await;
    assert!(
        layered::<RequiredField>(&context.client)
            .start()
            .await
            .unwrap_err()
            .to_string()
            .contains("no layer sets the key \"_port\"")
    );
    context.put(&deep).await;
    assert!(
        layered::<Value>(&context.client)
            .start()
            .await
            .unwrap_err()
            .to_string()
            .contains("over 128 parts")
    );
}

#[tokio::test]
async fn a_transaction_across_layers_never_shows_half_applied() {
    let context = TestContext::new().await;
    context.put(r#"/c/all/db.port=0 /c/own/db.max_size=0 /host={"limit":0}"#).await;
    let mut config = layered::<Settings>(&context.client).start().await.unwrap();
    context.proxy.delay(Duration::from_millis(20));
    let write = async {
        for n in 1..=100 {
            context
                .commit(&format!(
                    r#"~/c/all/db.port={n} ~/c/own/db.max_size={n} ~/host={{"limit":{n}}}"#
                ))
                .await;
            tokio::time::sleep(Duration::from_millis(n % 13)).await;
        }
    };
    let read = async {
        while config.get().db.port < 100 {
            let seen = with_timeout(config.changed()).await.unwrap();
            assert_eq!(
                (seen.db.port.into(), seen.limit),
                (seen.db.max_size, Some(seen.db.max_size))
            );
        }
    };
    tokio::join!(write, read);
}

#[tokio::test]
async fn the_last_good_value_stays_and_is_what_the_snapshot_file_has() {
    let context = TestContext::on_real_server(|client| client).await;
    let directory = tempfile::tempdir().unwrap();
    context.put("/c/all/db.port=1").await;
    let start = async || {
        let config = layered(&context.client).snapshot_file(directory.path().join("settings"));
        config
            .validate(|all: &Settings| if all.db.port < 9 { Ok(()) } else { Err("too high") })
            .start()
            .await
            .unwrap()
    };
    let config = start().await;
    context.put("/c/own/db.port=9").await;
    wait_until(async || config.status().rejection().is_some()).await;
    assert_eq!((config.get().db.port, config.layer_of("db.port").unwrap().as_str()), (1, "/c/all"));
    config.close().await;
    context.cut().await;
    assert_eq!(with_timeout(start()).await.get().db.port, 1);
}

#[tokio::test]
async fn what_a_service_does_not_read_cannot_affect_it() {
    let context = TestContext::new().await;
    context.put("/c/own/limit=1 /c/payroll/pay=1").await;
    let limit = |path: &'static str| {
        LiveConfig::from_subtree(&context.client, "/c", move |tree| {
            Ok::<_, &str>(tree.get(path).and_then(|node| node.data()).unwrap_or_default().to_vec())
        })
    };
    let layers = layered::<Settings>(&context.client).start().await.unwrap();
    let tree = limit("/c/own/limit").start().await.unwrap();
    context.restrict("/c/payroll", Permissions::ADMIN).await;
    context.cut().await;
    context.commit("~/c/own/limit=2").await;
    context.heal().await;
    wait_until(async || {
        layers.get().limit == Some(2)
            && *tree.get() == b"2"
            && layers.status().is_current()
            && tree.status().is_current()
    })
    .await;
    assert_eq!(*limit("/c/own/limit").start().await.unwrap().get(), b"2");
    assert_eq!(
        limit("/c/payroll/pay").start().await.unwrap_err().error().kind(),
        ErrorKind::NoAuth
    );
    context.restrict("/c/own/limit", Permissions::ADMIN).await;
    assert_eq!(
        layered::<Settings>(&context.client).start().await.unwrap_err().error().kind(),
        ErrorKind::NoAuth
    );
}
