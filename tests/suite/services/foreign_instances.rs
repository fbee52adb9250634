//! Instances that other programs have registered. `cargo xtask interop` compares our reader with
//! Java's.

use serde_json::{Value, json};
use zk_recipes::discovery::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

async fn setup(nodes: &[&str]) -> (TestContext, Discovery) {
    let context = TestContext::new().await;
    for (number, data) in nodes.iter().enumerate() {
        context.admin.create(format!("/s/api/{number}"), data).with_parents().await.unwrap();
    }
    let discovery = Discovery::new(&context.client, "/s").unwrap();
    (context, discovery)
}

async fn wait_for_node_count<P>(provider: &Provider<P>, count: usize) -> Listing<P> {
    with_timeout(provider.wait_until(|l| l.instances().len() + l.problems().count() == count))
        .await
        .unwrap()
}

/// Druid 4270
#[tokio::test]
async fn a_port_of_minus_one_is_none_and_a_bad_field_is_named() {
    let nodes = [
        r#"{"id":"a","port":8082,"sslPort":-1}"#,
        r#"{"id":"b","port":-1,"sslPort":8282}"#,
        r#"{"id":"c","sslPort":"secret"}"#,
    ];
    let (_context, discovery) = setup(&nodes).await;
    let listing = wait_for_node_count(&discovery.provider("api").start().await.unwrap(), 3).await;
    let ports: Vec<_> = listing.instances().map(|i| (i.port(), i.ssl_port())).collect();
    assert_eq!(ports, [(Some(8082), None), (None, Some(8282))]);
    let problem = listing.problems().next().unwrap().to_string();
    assert!(
        problem.contains("/s/api/2")
            && problem.contains("`sslPort`")
            && !problem.contains("secret")
    );
}

/// Netflix/curator 122
#[tokio::test]
async fn lists_and_long_numbers_are_tagged_and_untagged_lists_are_still_read() {
    let (context, discovery) = setup(&[]).await;
    let mut kept = Vec::new();
    for (number, line) in
        include_str!("../../fixtures/instance-payloads.txt").lines().skip(1).enumerate()
    {
        let (payload, stored) = line.split_once(' ').unwrap();
        let payload: Value = serde_json::from_str(payload).unwrap();
        let instance =
            Instance::new("api", "h", 1).with_id(number.to_string()).with_payload(&payload);
        kept.push(discovery.register(&instance).await.unwrap());
        let data = context.admin.get(format!("/s/api/{number}")).await.unwrap().0;
        assert_eq!(serde_json::from_slice::<Value>(&data).unwrap()["payload"].to_string(), stored);
        let listing =
            wait_for_node_count(&discovery.provider("api").start().await.unwrap(), number + 1)
                .await;
        assert_eq!(listing.instances().last().unwrap().payload(), Some(&payload));
    }
    let nodes = [
        r#"{"payload":["java.util.ArrayList",["a"]]}"#,
        r#"{"payload":["a","b"]}"#,
        r#"{"payload":["a.B","c"]}"#,
    ];
    let (_context, discovery) = setup(&nodes).await;
    let listing = wait_for_node_count(
        &discovery.typed_provider::<Vec<String>>("api").start().await.unwrap(),
        3,
    )
    .await;
    let payloads: Vec<_> = listing.instances().map(|i| i.payload().unwrap().join(" ")).collect();
    assert_eq!(payloads, ["a", "a b", "a.B c"]);
}

#[test]
fn a_uri_is_built_from_its_pattern() {
    let instance =
        Instance::new("api", "h", 80).with_uri_spec("{scheme}://{ address }:{port}/{[}{x}{]}");
    assert_eq!(instance.uri().unwrap(), "http://h:80/{}");
    assert_eq!(instance.with_ssl_port(1).uri_with(&[("x", "y")]).unwrap(), "https://h:80/{y}");
}

/// The examples of `docs/other-registries.md`.
#[allow(unreachable_pub)]
mod examples {
    include!(concat!(env!("OUT_DIR"), "/other-registries.rs"));
}

/// spring-cloud-zookeeper 226
#[tokio::test]
async fn what_spring_has_taken_out_of_service_is_left_out() {
    let node = |id: &str, status: &str| {
        let class = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance";
        json!({ "id": id, "payload": { "@class": class, "metadata": { "instance_status": status } } }).to_string()
    };
    let (_context, discovery) = setup(&[&node("down", "OUT_OF_SERVICE"), &node("up", "up")]).await;
    let provider = discovery.provider("api").start().await.unwrap();
    assert!(provider.listing().instances().map(|i| i.id()).eq(["up"]));
}

#[tokio::test]
async fn a_spring_instance_has_a_uri_and_only_text_in_its_metadata() {
    let (_context, discovery) = setup(&[]).await;
    let _plain = examples::spring(&discovery).await.unwrap();
    let secure = Instance::spring("secure", "::1", 80).with_ssl_port(443);
    assert_eq!(
        expect_error(discovery.register(&secure.clone().with_payload(7))).await.0,
        zk_recipes::ErrorKind::InvalidArgument
    );
    let _secure = discovery.register(&secure.with_payload(json!({ "zone": 1 }))).await.unwrap();
    for (name, uri, zone) in
        [("orders", "http://10.0.0.7:8080", "a"), ("secure", "https://[::1]:443", "1")]
    {
        let found = discovery.provider(name).start().await.unwrap().pick().unwrap();
        assert_eq!((found.uri().as_deref(), found.metadata("zone")), (Some(uri), Some(zone)));
        assert!(found.payload_class().unwrap().starts_with("org.springframework"));
    }
}

#[tokio::test]
async fn a_list_of_the_first_release_that_starts_with_a_class_stays_a_list() {
    let whole = [
        json!(["java.util.ArrayList", 1]),
        json!(["java.lang.Long", "x"]),
        json!(["java.util.HashMap", [1]]),
        json!(["a.B", null]),
    ];
    let pairs = whole
        .map(|list| (list.clone(), list))
        .into_iter()
        .chain([(json!(["java.util.ArrayList", [1]]), json!([1]))]);
    for (stored, read) in pairs {
        let (_context, discovery) =
            setup(&[&json!({ "id": "a", "payload": stored }).to_string()]).await;
        assert_eq!(
            discovery.provider("api").start().await.unwrap().pick().unwrap().payload(),
            Some(&read)
        );
    }
}

#[tokio::test]
async fn the_documented_providers_serve_dubbo_and_finagle() {
    let context = TestContext::new().await;
    context
        .put("/dubbo/demo.Greeter/providers/tri%3A%2F%2Fh%3A1%2Fdemo.Greeter%3Fversion%3D1.0.0")
        .await;
    assert_eq!(
        examples::dubbo(&context.client).await.unwrap().pick().unwrap().uri().unwrap(),
        "tri://h:1/demo.Greeter"
    );

    let member =
        |status: &str| json!({ "serviceEndpoint": { "host": "h", "port": 9 }, "status": status });
    context
        .put(&format!(
            "/sets/api/member_0={} /sets/api/member_1={} /sets/api/other",
            member("DEAD"),
            member("ALIVE")
        ))
        .await;
    let finagle =
        examples::finagle(&Discovery::new(&context.client, "/sets").unwrap(), "api").await.unwrap();
    let listing = wait_for_node_count(&finagle, 1).await;
    assert!(listing.instances().map(|i| (i.id(), i.port())).eq([("member_1", Some(9))]));
}
