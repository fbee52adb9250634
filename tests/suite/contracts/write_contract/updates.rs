//! Line 6: an update changes only what it was asked to.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zk_recipes::*;

use super::*;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Spec {
    #[serde(alias = "copies")]
    replicas: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    limits: Limits,
    hosts: Vec<Limits>,
    labels: BTreeMap<String, String>,
    zones: HashSet<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Limits {
    cpu: u32,
}

type Change<T> = fn(&mut T);

async fn updated<T: Serialize + DeserializeOwned>(
    context: &TestContext,
    stored: &str,
    change: Change<T>,
) -> Result<String> {
    context.admin.create("/doc", stored).or_set().await.unwrap();
    let change = |mut value| {
        change(&mut value);
        value
    };
    context.client.update_json("/doc", change).await?;
    Ok(text(context, "/doc").await)
}

#[tokio::test]
async fn line_6_fields_that_the_type_does_not_know_survive_as_they_were_written() {
    let context = TestContext::new().await;
    let cases: [(&str, Change<Spec>, &str); 9] = [
        (
            r#"{"replicas":1,"owner":"billing"}"#,
            |s| s.replicas = 2,
            r#"{"replicas":2,"owner":"billing"}"#,
        ),
        (
            r#"{"z":123456789012345678901234567890,"a":1.10}"#,
            |s| s.replicas = 2,
            r#"{"z":123456789012345678901234567890,"a":1.10,"replicas":2}"#,
        ),
        (
            r#"{"limits":{"cpu":1,"ram":[4, 5]}}"#,
            |s| s.limits.cpu = 2,
            r#"{"limits":{"cpu":2,"ram":[4, 5]}}"#,
        ),
        (
            r#"{"note":"x","labels":{"a":"1","b":"2"},"k":null}"#,
            |s| drop((s.note.take(), s.labels.remove("a"))),
            r#"{"labels":{"b":"2"},"k":null}"#,
        ),
        (
            r#"{"hosts":[{"cpu":1,"a":1},{"cpu":2,"b":2}]}"#,
            |s| s.hosts[1].cpu = 3,
            r#"{"hosts":[{"cpu":1,"a":1},{"cpu":3,"b":2}]}"#,
        ),
        (
            r#"{"hosts":[{"cpu":1,"a":1},{"cpu":2,"b":2}]}"#,
            |s| _ = s.hosts.remove(0),
            r#"{"hosts":[{"cpu":2,"b":2}]}"#,
        ),
        (
            r#"{"zones":[1,2,3,4,5,6,7,8],"k":1}"#,
            |s| s.zones.retain(|zone| *zone == 3),
            r#"{"zones":[3],"k":1}"#,
        ),
        (
            r#"{"copies":1,"zones":[1,2,3,4,5,6]}"#,
            |s| s.limits.cpu = 1,
            r#"{"copies":1,"zones":[1,2,3,4,5,6],"limits":{"cpu":1}}"#,
        ),
        (
            "\u{feff}{\r\n \"gr\\u00f6\\\"\": \"ß\"\r\n}\r\n",
            |s| s.replicas = 2,
            r#"{"grö\"":"ß","replicas":2}"#,
        ),
    ];
    for (stored, change, expected) in cases {
        assert_eq!(updated(&context, stored, change).await.unwrap(), expected);
    }
    assert_eq!(
        updated::<u128>(&context, &(u128::MAX - 1).to_string(), |n| *n += 1).await.unwrap(),
        u128::MAX.to_string()
    );
}

#[tokio::test]
async fn line_6_a_document_that_would_not_read_as_the_new_value_is_left_alone() {
    let context = TestContext::new().await;
    let error =
        updated::<Spec>(&context, r#"{"copies":1}"#, |spec| spec.replicas = 2).await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidData, Some("/doc")));
    assert_eq!(text(&context, "/doc").await, r#"{"copies":1}"#);
}

#[tokio::test]
async fn line_6_a_configuration_keeps_unknown_fields_too() {
    let context = TestContext::new().await;
    context.put(r#"/c={"cpu":1,"owner":"billing"}"#).await;
    let config = LiveConfig::<Limits>::builder(&context.client, "/c").start().await.unwrap();
    config.update(|old| Limits { cpu: old.cpu + 1 }).await.unwrap();
    assert_eq!(text(&context, "/c").await, r#"{"cpu":2,"owner":"billing"}"#);
}

#[tokio::test]
async fn line_6_an_upsert_creates_a_missing_node_and_can_decline() {
    let context =
        TestContext::with_options(|client| client.retry_policy(retry::Forever::new(SECOND / 100)))
            .await;
    let client = &context.client;
    assert!(client.upsert_json("/p/n", |_: Option<u32>| None).await.unwrap().is_none());
    assert_eq!(client.upsert("/p/n", |_| None).await.unwrap(), None);
    assert_eq!(names(&context, "/").await, [""; 0]);

    context.proxy.throttle(7);
    let add = |old: Option<u32>| Some(old.unwrap_or(0) + 1).filter(|sum| *sum <= 30);
    let sums =
        with_timeout(try_join_all((0..40).map(|_| client.upsert_json("/p/n", add)))).await.unwrap();
    assert_eq!((sums.iter().flatten().count(), text(&context, "/p/n").await), (30, "30".into()));
    // The parent is empty, which counts as having no value.
    assert_eq!(client.upsert_json("/p", add).await.unwrap().unwrap().0, 1);
    for _ in 0..2 {
        let client = client.clone();
        let append = async move {
            client.upsert_json("/p", add).await?;
            client.upsert("/log", |old| Some([old.unwrap_or_default(), b"x"].concat())).await
        };
        tokio::spawn(append).await.unwrap().unwrap();
    }
    assert_eq!(text(&context, "/log").await, "xx");
}
