//! Dubbo's registry.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use zk_recipes::discovery::*;
use zk_recipes_tests::*;

use super::picking::count_picks;

fn url(protocol: &str, port: u16, query: &str) -> String {
    format!(
        "/dubbo/a.B/providers/{}",
        utf8_percent_encode(&format!("{protocol}://h:{port}/a.B?{query}"), NON_ALPHANUMERIC)
    )
}

async fn collect_picked_ports(builder: DubboBuilder) -> Vec<u16> {
    count_picks(&builder.strategy(Strategy::RoundRobin).start().await.unwrap(), 100)
        .into_keys()
        .collect()
}

#[tokio::test]
async fn providers_are_selected_by_protocol_group_version_tag_and_state() {
    let context = TestContext::new().await;
    let queries = [
        "version=1",
        "version=1&enabled=false",
        "version=1&disabled=true",
        "version=1&group=canary",
        "version=2",
        "side=provider",
        "version=1&dubbo.tag=gray",
        "version=1&weight=0",
    ];
    for (query, port) in queries.into_iter().zip(1..) {
        context.put(&url("tri", port, query)).await;
    }
    context.put(&url("dubbo", 9, "version=1")).await;
    let any = || dubbo(&context.client, "a.B");
    assert_eq!(collect_picked_ports(any()).await, [6]);
    assert_eq!(collect_picked_ports(any().version("1")).await, [1, 9]);
    assert_eq!(collect_picked_ports(any().version("1").protocol("tri")).await, [1]);
    assert_eq!(collect_picked_ports(any().version("*").protocol("tri")).await, [1, 5, 6]);
    assert_eq!(collect_picked_ports(any().version("1").group("blue, canary")).await, [4]);
    assert_eq!(collect_picked_ports(any().version("1").tag("gray")).await, [7]);
    assert_eq!(collect_picked_ports(any().version("1").tag("nobody's")).await, [1, 9]);
}

#[tokio::test]
async fn a_provider_warms_up_and_counts_once_when_it_is_restarted() {
    let context = TestContext::on_real_server(|client| client).await;
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis();
    let day = 86_400_000;
    let warming = format!("weight=400&warmup={}&timestamp={}", 4 * day, now - day);
    context
        .put(
            &[
                url("tri", 1, "timestamp=1&weight=5"),
                url("tri", 1, "timestamp=2&weight=900"),
                url("tri", 2, &warming),
            ]
            .join(" "),
        )
        .await;
    let provider =
        dubbo(&context.client, "a.B").strategy(Strategy::RoundRobin).start().await.unwrap();
    assert_eq!(provider.listing().instances().len(), 2);
    assert_eq!(count_picks(&provider, 100), [(1, 90), (2, 10)].into());
}

#[tokio::test]
async fn rules_and_bad_names_are_problems_and_other_changes_keep_a_reported_failure() {
    let context = TestContext::new().await;
    context.put(&format!("{} {}", url("tri", 1, "application=shop"), url("tri", 2, ""))).await;
    let provider =
        dubbo(&context.client, "a.B").keep_last_for(Duration::MAX).start().await.unwrap();
    provider.report_failure(provider.listing().instances().next().unwrap());
    let ours = "/dubbo/a.B/providers/junk /dubbo/a.B/routers/r /dubbo/config/dubbo/a.B::.condition-router /dubbo/config/dubbo/shop.tag-router";
    context.put(&format!("/dubbo/config/dubbo/a.Bc::.configurators {ours}")).await;
    let listing =
        with_timeout(provider.wait_until(|listing| listing.problems().count() == 4)).await.unwrap();
    assert!(listing.problems().all(|problem| ours.contains(problem.path().as_str())));
    assert_eq!(count_picks(&provider, 9), [(2, 9)].into());
    context.admin.delete(url("tri", 1, "application=shop")).await.unwrap();
    context.admin.delete(url("tri", 2, "")).await.unwrap();
    assert_eq!(
        with_timeout(provider.wait_until(|listing| listing.kept_until().is_some()))
            .await
            .unwrap()
            .instances()
            .len(),
        2
    );
}

/// `cargo xtask interop --frameworks` leaves such a file in `target/tmp`.
#[tokio::test]
async fn picks_match_a_recording_of_dubbos_consumer() {
    #[derive(Deserialize)]
    struct Recording {
        nodes: BTreeMap<String, String>,
        calls: BTreeMap<u16, usize>,
    }
    let Recording { nodes, calls } =
        serde_json::from_str(include_str!("../../fixtures/dubbo-registry.json")).unwrap();
    let context = TestContext::on_real_server(|client| client).await;
    let provider = dubbo(&context.client, "java.util.function.Supplier")
        .version("1.0.0")
        .strategy(Strategy::RoundRobin)
        .start()
        .await
        .unwrap();
    for (path, data) in nodes {
        context.admin.create(path, data).with_parents().await.unwrap();
    }
    let total = calls.values().sum();
    wait_until(async || {
        let ours = count_picks(&provider, total);
        ours.keys().eq(calls.keys())
            && ours.iter().all(|(port, count)| count.abs_diff(calls[port]) < total / 20)
    })
    .await;
}
