//! Weights, preferences, keys, and endpoints that fail.

use std::collections::BTreeMap;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use serde_json::json;
use tower::balance::p2c::Balance;
use tower::load::Constant;
use tower::{Service, ServiceExt};
use zk_recipes::discovery::*;
use zk_recipes_tests::*;

/// Instances with these weights, whose ids and ports are their positions.
async fn service(weights: &[u32]) -> (TestContext, ProviderBuilder) {
    let context = TestContext::new().await;
    for (id, weight) in weights.iter().enumerate() {
        context
            .put(&format!(
                "/s/api/{id}={}",
                json!({ "id": id.to_string(), "port": id, "payload": weight })
            ))
            .await;
    }
    let api = Discovery::new(&context.client, "/s").unwrap().provider("api");
    (context, api.weight(|instance| instance.payload().unwrap().as_u64().unwrap() as u32))
}

pub(crate) fn count_by_port(ports: impl IntoIterator<Item = u16>) -> BTreeMap<u16, usize> {
    let mut counts = BTreeMap::new();
    ports.into_iter().for_each(|port| *counts.entry(port).or_default() += 1);
    counts
}

pub(crate) fn count_picks(provider: &Provider, count: usize) -> BTreeMap<u16, usize> {
    count_by_port((0..count).filter_map(|_| provider.pick()?.port()))
}

fn pick_for_each_key(provider: &Provider) -> Vec<u16> {
    (0..20_000)
        .map(|key| provider.pick_for(format!("user-{key}")).unwrap().port().unwrap())
        .collect()
}

fn report_port_failure(provider: &Provider, port: u16) {
    provider
        .report_failure(provider.listing().instances().find(|i| i.port() == Some(port)).unwrap());
}

#[tokio::test]
async fn picks_follow_the_weights_and_a_weight_of_zero_is_the_fallback() {
    let (_context, api) = service(&[900, 100, 0, 200]).await;
    let api = api.start().await.unwrap();
    assert_eq!(count_picks(&api, 24), [(0, 18), (1, 2), (3, 4)].into());
    report_port_failure(&api, 0);
    assert!(count_picks(&api, 30).keys().eq(&[1, 3]));
    [1, 3].into_iter().for_each(|port| report_port_failure(&api, port));
    assert_eq!(count_picks(&api, 5), [(2, 5)].into());
    report_port_failure(&api, 2);
    assert!(api.pick().is_none() && api.pick_for("key").is_none());
}

#[tokio::test]
async fn the_others_are_picked_only_while_no_preferred_one_can_be() {
    let (context, api) = service(&[1, 1, 1]).await;
    let api = api.prefer(|instance| instance.port() != Some(2)).start().await.unwrap();
    assert_eq!(count_picks(&api, 10), [(0, 5), (1, 5)].into());
    [0, 1].into_iter().for_each(|port| report_port_failure(&api, port));
    assert!(
        count_by_port(pick_for_each_key(&api)).keys().eq(&[2])
            && count_picks(&api, 3) == [(2, 3)].into()
    );
    context.put(r#"/s/api/7={"id":"7","port":7,"payload":1}"#).await;
    wait_until(async || count_picks(&api, 3) == [(7, 3)].into()).await;
}

#[tokio::test]
async fn keys_follow_the_weights_and_only_those_of_a_removed_or_failed_instance_move() {
    let weights = [100, 100, 100, 100, 100, 100, 100, 150, 300, 850];
    let (context, api) = service(&weights).await;
    let api = api.start().await.unwrap();
    let before = pick_for_each_key(&api);
    for (port, count) in count_by_port(before.clone()) {
        let expected_count = 10 * weights[usize::from(port)] as usize;
        assert!(count.abs_diff(expected_count) < expected_count / 5, "{port} has {count} keys");
    }
    report_port_failure(&api, 8);
    let failed = pick_for_each_key(&api);
    assert!(before.iter().zip(&failed).all(|(old, new)| (old == new) == (*old != 8)));
    context.admin.delete("/s/api/8").await.unwrap();
    with_timeout(api.wait_until(|listing| listing.instances().len() == 9)).await.unwrap();
    assert_eq!(pick_for_each_key(&api), failed);
}

/// It answers with its number, and the first two never become ready.
struct Backend(u32);

impl Service<()> for Backend {
    type Response = u32;
    type Error = &'static str;
    type Future = Ready<Result<u32, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(if self.0 <= 2 { Err("refused") } else { Ok(()) })
    }

    fn call(&mut self, (): ()) -> Self::Future {
        ready(Ok(self.0))
    }
}

#[tokio::test]
async fn an_endpoint_that_the_balancer_has_dropped_is_offered_again() {
    let (_context, api) = service(&[1]).await;
    let mut created_count = 0;
    let endpoints = api.start().await.unwrap().discover(move |_| {
        created_count += 1;
        Constant::new(Backend(created_count), 0)
    });
    assert_eq!(with_timeout(Balance::new(endpoints).oneshot(())).await.unwrap(), 3);
}
