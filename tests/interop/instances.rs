//! Our reader and writer of instances against Curator's own serializer.

use serde_json::{Value, json};
use zk_recipes::discovery::{Discovery, Instance};
use zk_recipes_tests::*;

use crate::peer::Peer;

const PATTERN: &str =
    "{scheme}://{name}.{ id }@{address}:{port}/{ssl-port}/{service-type}/{[}{x}{}{]}";

/// Values of every JSON type, and out of every range.
const VALUES: &str = r#"null true false 0 1 3 4 -1 80 65535 65536 2147483647 2147483648 -2147483649
    9223372036854775807 9223372036854775808 1.0 80.9 -0.5 1e3 1e30 "" "\u0020" "null" "80" "\u002080\u0020" "+80"
    "080" "-1" "1" "80.5" "2147483648" "x" "true" "FALSE" "tRue" "STATIC" "\u0020STATIC" "static" "süd"
    "{address}" "{" "a}" [] [80] ["x"] ["a","b"] {} {"a":1} {"parts":null} {"parts":[]} {"parts":1}
    {"parts":[{}]} {"parts":[1]} {"parts":[{"value":1,"variable":0}]} {"parts":[{"value":null}]}
    {"parts":[{"value":"id","variable":"true"}]} {"parts":[{"value":"id","variable":"x"}]}
    ["java.util.ArrayList",["a"]] ["java.lang.Long",5] ["[Ljava.lang.String;",["a"]]
    ["java.util.concurrent.TimeUnit","DAYS"] {"@class":"java.util.TreeMap","a":[1]}"#;

fn generate_documents() -> Vec<(String, String)> {
    let fields = [
        ("name", json!("api")),
        ("id", json!("i")),
        ("address", json!("h")),
        ("port", json!(1)),
        ("sslPort", json!(null)),
        ("payload", json!("p")),
        ("registrationTimeUTC", json!(5)),
        ("serviceType", json!("PERMANENT")),
        ("uriSpec", json!(PATTERN)),
        ("enabled", json!(true)),
        ("unknown", json!(0)),
    ];
    let mut documents = Vec::new();
    for (changed, _) in &fields {
        for value in VALUES.split_whitespace().chain(["missing"]) {
            let others = fields.iter().filter(|(name, _)| name != changed);
            let mut members: Vec<_> =
                others.map(|(name, value)| format!("\"{name}\":{value}")).collect();
            members.extend((value != "missing").then(|| format!("\"{changed}\":{value}")));
            documents.push((format!("{changed}={value}"), format!("{{{}}}", members.join(","))));
        }
    }
    let whole = ["{}", "null", "[]", "1", "{", r#"{"id":"a","id":"b"}"#, r#"{"id":"a"} rest"#];
    documents.extend(whole.map(|document| (document.to_owned(), document.to_owned())));
    documents
}

/// In the form of the Java peer's answer.
fn describe(instance: &Instance) -> Value {
    json!([
        instance.name(),
        instance.id(),
        instance.address(),
        instance.port(),
        instance.ssl_port(),
        instance.payload(),
        instance.registration_time(),
        instance.service_type(),
        instance.uri().unwrap_or_default(),
    ])
}

/// Where we serve what Java refuses. `docs/stored-layouts.md` returns the reasons.
fn is_listed_difference(case: &str, ours: &Value) -> bool {
    let payload = &ours[5];
    let is_untagged = payload.is_array()
        || (payload.is_u64() || payload.is_i64())
            && payload.as_i64().is_none_or(|n| i32::try_from(n).is_err());
    (case.starts_with("payload=") && is_untagged)
        || [r#"uriSpec="{""#, r#"uriSpec="a}""#].contains(&case)
}

#[tokio::test]
async fn we_read_what_java_reads_with_the_same_values() {
    let (context, mut java) = Peer::start().await;
    let documents = generate_documents();
    for (number, (_, document)) in documents.iter().enumerate() {
        context.admin.create(format!("/s/api/{number}"), document).with_parents().await.unwrap();
    }
    let provider =
        Discovery::new(&context.client, "/s").unwrap().provider("api").start().await.unwrap();
    let listing = provider.listing();
    let mut changes = provider.changes();
    let mut served = std::collections::HashMap::new();
    while served.len() < listing.instances().len() {
        if let Some(zk_recipes::discovery::Change::Added { key, instance, .. }) =
            with_timeout(changes.next()).await
        {
            served.insert(key.to_string(), describe(&instance));
        }
    }
    let mut differences = Vec::new();
    for (number, (case, _)) in documents.iter().enumerate() {
        let path = format!("/s/api/{number}");
        let theirs: Value =
            serde_json::from_str(&java.send_command(&format!("describe {path}")).await).unwrap();
        let ours = match served.remove(&path) {
            Some(ours) => ours,
            None if listing.problems().any(|problem| *problem.path() == *path) => json!("refused"),
            None => json!("disabled"),
        };
        if ours != theirs && !(theirs == "refused" && is_listed_difference(case, &ours)) {
            differences.push(format!("{case}: we {ours}, Java {theirs}"));
        }
    }
    assert!(documents.len() > 700 && differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn java_reads_every_kind_of_payload_and_builds_the_same_uri() {
    let (context, mut java) = Peer::start().await;
    let discovery = Discovery::new(&context.client, "/s").unwrap();
    let payloads = json!([true, 1, -2_147_483_649i64, u64::MAX, 0.5, "", [], ["a", "b"], [[1]], { "a": [u64::MAX] }]);
    for payload in payloads.as_array().unwrap() {
        let instance = Instance::new("api", "h", 1).with_id("i").with_ssl_port(2);
        let instance = instance.with_uri_spec(PATTERN).with_payload(payload.clone());
        let registration = discovery.register(&instance).await.unwrap();
        assert_eq!(java.send_command("describe /s/api/i").await, describe(&instance).to_string());
        registration.close().await.unwrap();
    }
}
