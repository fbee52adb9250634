//! Service discovery.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower::{Service, ServiceExt};
use zk_recipes::discovery::*;
use zk_recipes::{CacheStatus, ErrorKind};
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

const FROM_CURATOR: &str = include_str!("../../fixtures/instance-from-curator.json");
const DISABLED: &str = include_str!("../../fixtures/instance-disabled.json");

fn instance(id: &str) -> Instance {
    Instance::new("api", "127.0.0.1", 80).with_id(id)
}

async fn setup() -> (TestContext, Discovery) {
    let context = TestContext::new().await;
    let discovery = Discovery::new(&context.client, "/s").unwrap();
    (context, discovery)
}

async fn wait_for_ids<P>(provider: &Provider<P>, ids: &[&str]) -> Listing<P> {
    let has_ids =
        |listing: &Listing<P>| listing.instances().map(|i| i.id()).eq(ids.iter().copied());
    with_timeout(provider.wait_until(has_ids)).await.unwrap()
}

fn count_picks(provider: &Provider, count: usize) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    (0..count)
        .flat_map(|_| provider.pick())
        .for_each(|i| *counts.entry(i.id().to_owned()).or_default() += 1);
    counts
}

/// CURATOR-470
#[tokio::test]
async fn adding_updating_and_removing_are_three_changes_that_say_which_instance() {
    let (_context, discovery) = setup().await;
    assert!(discovery.services().await.unwrap().is_empty());
    let provider = discovery.provider("api").start().await.unwrap();
    let mut changes = provider.changes();
    let registration = discovery.register(&instance("a")).await.unwrap();
    assert!(
        matches!(with_timeout(changes.next()).await, Some(Change::Added { key, .. }) if key == "/s/api/a")
    );
    assert_eq!(discovery.services().await.unwrap(), ["api"]);
    registration.update(&instance("a").with_ssl_port(443)).unwrap();
    assert!(
        matches!(with_timeout(changes.next()).await, Some(Change::Updated { instance, .. }) if instance.ssl_port() == Some(443))
    );
    assert_eq!(registration.update(&instance("b")).unwrap_err().kind(), ErrorKind::InvalidArgument);
    registration.close().await.unwrap();
    assert!(
        matches!(with_timeout(changes.next()).await, Some(Change::Removed { instance, .. }) if instance.id() == "a")
    );
    provider.close().await;
    assert!(
        with_timeout(changes.next()).await.is_none()
            && provider.listing().status() == CacheStatus::Closed
    );
}

/// CURATOR-394. `cargo xtask interop` has Java read what we write.
#[tokio::test]
async fn the_stored_json_is_curators_to_the_byte() {
    let (context, discovery) = setup().await;
    let ours = Instance::new("api", "127.0.0.1", 8080).with_id("i1").with_payload("text");
    let ours = ours.with_uri_spec("{scheme}://{address}:{port}");
    let disabled =
        Instance::new("api", "10.0.0.7", 80).with_id("i2").with_ssl_port(443).with_enabled(false);
    let disabled =
        disabled.with_payload(json!({ "zone": "süd" })).with_payload_class("java.util.HashMap");
    let disabled = disabled.with_service_type(ServiceType::Static);
    let sequential = instance("i3").with_service_type(ServiceType::DynamicSequential);
    let _kept = (
        discovery.register(&ours).await,
        discovery.register(&disabled).await,
        discovery.register(&sequential).await,
    );
    assert_eq!(context.admin.children("/s/api").await.unwrap(), ["i1", "i2", "i30000000002"]);
    for (id, time, fixture) in [
        ("i1", ours.registration_time(), FROM_CURATOR),
        ("i2", disabled.registration_time(), DISABLED),
    ] {
        let (data, stat) = context.admin.get(format!("/s/api/{id}")).await.unwrap();
        assert_eq!(
            String::from_utf8(data).unwrap(),
            fixture.replace("1798212517672", &time.to_string())
        );
        assert_eq!(stat.ephemeral_owner().is_some(), id == "i1");
    }
}

/// CURATOR-394 and CURATOR-574
#[tokio::test]
async fn stored_instances_are_read_and_bad_ones_are_reported_with_their_paths() {
    let (context, discovery) = setup().await;
    let enabled = DISABLED.replace("false", "true,\"unknown\":[1]").replace("i2", "i3");
    let nodes = [
        FROM_CURATOR,
        DISABLED,
        &enabled,
        r#"{"name":"n","id":"i4"}"#,
        "",
        "{\"name\":",
        r#"{"name":"n","id":"x","port":true}"#,
    ];
    for (number, data) in nodes.iter().enumerate() {
        context.admin.create(format!("/s/api/{number}"), data).with_parents().await.unwrap();
    }
    let listing =
        wait_for_ids(&discovery.provider("api").start().await.unwrap(), &["i1", "i3", "i4"]).await;
    let first = listing.instances().next().unwrap();
    assert_eq!((first.payload(), first.port()), (Some(&json!("text")), Some(8080)));
    assert_eq!(first.uri_spec().unwrap(), "{scheme}://{address}:{port}");
    let problems: Vec<_> = listing.problems().map(|problem| problem.path().as_str()).collect();
    assert_eq!(problems, ["/s/api/4", "/s/api/5", "/s/api/6"]);
    assert_eq!(
        listing.problems().next().unwrap().to_string(),
        "cannot decode the instance \"/s/api/4\": the node is empty"
    );

    let typed = discovery.typed_provider::<BTreeMap<String, String>>("api").start().await.unwrap();
    let listing = wait_for_ids(&typed, &["i3", "i4"]).await;
    assert!(!format!("{:?}", listing.problems()).contains("text"), "a payload is shown");
    let tagged = listing.instances().next().unwrap();
    assert_eq!(tagged.payload().unwrap(), &BTreeMap::from([("zone".into(), "süd".into())]));
    assert_eq!(
        (tagged.payload_class(), listing.problems().count()),
        (Some("java.util.HashMap"), 4)
    );
}

#[tokio::test]
async fn names_with_a_slash_are_rejected() {
    let (context, discovery) = setup().await;
    for bad in [Instance::new("a/b", "h", 1), instance("a/b"), instance(""), instance("..")] {
        assert_eq!(expect_error(discovery.register(&bad)).await.0, ErrorKind::InvalidArgument);
    }
    assert_eq!(expect_error(discovery.provider("a/b").start()).await.0, ErrorKind::InvalidArgument);
    assert_eq!(context.proxy.traffic().writes(), 0);
}

#[tokio::test]
async fn strategies_skip_the_disabled_the_filtered_and_for_a_time_the_failing() {
    let (context, discovery) = setup().await;
    let mut registrations = Vec::new();
    for instance in [
        instance("a"),
        instance("b"),
        instance("c"),
        instance("off").with_enabled(false),
        instance("far"),
    ] {
        registrations.push(discovery.register(&instance).await.unwrap());
    }
    let start = async |strategy, timeout| {
        let provider = discovery.provider("api").strategy(strategy).filter(|i| i.id() != "far");
        let provider = provider.failure_timeout(timeout).start().await.unwrap();
        wait_for_ids(&provider, &["a", "b", "c"]).await;
        provider
    };
    let round_robin = start(Strategy::RoundRobin, Duration::MAX).await;
    let sticky = start(Strategy::Sticky, Duration::MAX).await;
    let random = start(Strategy::Random, Duration::from_millis(100)).await;
    // Each provider starts its rotation at a random instance.
    for _ in 0..40 {
        let round_robin = start(Strategy::RoundRobin, Duration::MAX).await;
        round_robin.pick();
        round_robin.report_failure(&instance("a"));
        assert_eq!(count_picks(&round_robin, 30), [("b".into(), 15), ("c".into(), 15)].into());
    }
    context.cut().await;
    assert!(count_picks(&round_robin, 30).into_values().eq([10, 10, 10]));
    round_robin.report_failure(&instance("a"));
    assert_eq!(count_picks(&round_robin, 30), [("b".into(), 15), ("c".into(), 15)].into());

    let mut tried = BTreeSet::new();
    while let Some(picked) = sticky.pick() {
        assert!(tried.insert(picked.id().to_owned()) && count_picks(&sticky, 20).len() == 1);
        sticky.report_failure(&picked);
        random.report_failure(&picked);
    }
    assert_eq!(tried.len(), 3);
    wait_until(async || count_picks(&random, 100).len() == 3).await;
    with_timeout(round_robin.wait_until(|listing| listing.status() == CacheStatus::Stale))
        .await
        .unwrap();
}

/// Dubbo 9213
#[tokio::test]
async fn the_last_list_is_kept_and_flagged_until_a_deadline_if_asked() {
    let (context, registrar) = setup().await;
    let _both =
        (registrar.register(&instance("a")).await, registrar.register(&instance("b")).await);
    let discovery = Discovery::new(&context.admin, "/s").unwrap();
    let start_with_retention =
        async |time| discovery.provider("api").keep_last_for(time).start().await.unwrap();
    let never = start_with_retention(Duration::ZERO).await;
    let briefly = start_with_retention(Duration::from_millis(200)).await;
    let long = start_with_retention(Duration::MAX).await;
    for provider in [&never, &briefly, &long] {
        wait_for_ids(provider, &["a", "b"]).await;
    }
    context.expire().await;
    let kept =
        with_timeout(long.wait_until(|listing| listing.kept_until().is_some())).await.unwrap();
    assert!(
        kept.instances().len() == 2 && kept.status() == CacheStatus::Stale && long.pick().is_some()
    );
    for provider in [&never, &briefly] {
        assert_eq!(wait_for_ids(provider, &[]).await.status(), CacheStatus::Live);
    }
    context.heal().await;
    let is_back =
        |listing: &Listing| listing.kept_until().is_none() && listing.instances().len() == 2;
    with_timeout(long.wait_until(is_back)).await.unwrap();
}

#[tokio::test]
async fn towers_balancer_reaches_servers_as_they_register_and_leave() {
    let (_context, discovery) = setup().await;
    let serve = async |name: u8| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let instance = Instance::new("api", "127.0.0.1", listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let request = stream.read_u8().await.unwrap();
                stream.write_all(&[name, request]).await.unwrap();
            }
        });
        discovery.register(&instance).await.unwrap()
    };
    let services =
        discovery.provider("api").start().await.unwrap().discover(|instance: &Instance<Value>| {
            let port = instance.port().unwrap();
            let call = tower::service_fn(move |request: u8| async move {
                let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
                stream.write_u8(request).await?;
                stream.read_u16().await.map(u16::to_be_bytes)
            });
            tower::load::Constant::new(call, 0)
        });
    let mut balancer = tower::balance::p2c::Balance::new(services);
    let mut collect_responders = async || {
        let mut names = BTreeSet::new();
        for request in 0..40 {
            let [name, echo] =
                with_timeout(balancer.ready()).await.unwrap().call(request).await.unwrap();
            assert_eq!(echo, request);
            names.insert(name);
        }
        Vec::from_iter(names)
    };
    let first = serve(b'a').await;
    assert_eq!(collect_responders().await, b"a");
    let _second = serve(b'b').await;
    wait_until(async || collect_responders().await == b"ab").await;
    first.close().await.unwrap();
    wait_until(async || collect_responders().await == b"b").await;
}

#[tokio::test]
async fn instances_that_are_removed_one_by_one_beside_an_invalid_node_are_all_kept() {
    let (context, discovery) = setup().await;
    let a = discovery.register(&instance("a")).await.unwrap();
    let b = discovery.register(&instance("b")).await.unwrap();
    context.put("/s/api/garbled").await;
    let provider = discovery.provider("api").keep_last_for(Duration::MAX).start().await.unwrap();
    assert!(provider.pick().is_some(), "it has loaded by the time it has started");
    a.close().await.unwrap();
    wait_for_ids(&provider, &["b"]).await;
    b.close().await.unwrap();
    assert!(wait_for_ids(&provider, &["a", "b"]).await.kept_until().is_some());
    let _c = discovery.register(&instance("c")).await.unwrap();
    assert_eq!(wait_for_ids(&provider, &["c"]).await.status(), CacheStatus::Live);
}
