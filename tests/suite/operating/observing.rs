//! Stats, metrics and spans.

use std::time::Duration;

use futures_util::future::join_all;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::Instrument;
use tracing_subscriber::fmt::format::FmtSpan;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::operating::testkit::is_in_own_process;

#[tokio::test]
async fn stats_follow_load_throttling_and_an_outage() {
    let context = TestContext::new().await;
    let client = &context.client;
    let delay = Duration::from_millis(20);
    let first = client.stats();
    assert_eq!(
        (first.state(), first.server()),
        (ConnectionState::Connected, Some(context.proxy.connect_string()))
    );
    assert_eq!(
        (first.session(), first.session_timeout()),
        (Some(client.session().await.unwrap().id()), Some(Duration::from_secs(30)))
    );
    assert!(first.last_error().is_none() && first.reconnects() == 0);

    context.proxy.delay(delay);
    context.proxy.throttle_next(2);
    client.get("/").await.unwrap();
    wait_until(async || client.stats().round_trip() >= Some(delay)).await;
    assert_eq!((client.stats().throttled_requests(), client.stats().retries()), (2, 2));

    context.proxy.hold_replies();
    tokio::join!(join_all((0..1000).map(|_| client.get("/").into_future())), async {
        let is_full = |s: ClientStats| {
            s.requests_in_flight() > 0
                && s.requests_waiting() > 0
                && s.requests_in_flight() + s.requests_waiting() == 1000
        };
        wait_until(async || is_full(client.stats())).await;
        context.proxy.heal();
    });
    let _cache = NodeCache::builder(client, "/missing").start().await.unwrap();
    let is_quiet =
        |s: ClientStats| (s.requests_in_flight(), s.requests_waiting(), s.watches()) == (0, 0, 1);
    wait_until(async || is_quiet(client.stats())).await;

    context.expire().await;
    let down = client.stats();
    assert!(
        down.server().is_none() && down.watches() == 0 && down.state_since() > first.state_since()
    );
    assert!(down.last_error().unwrap().to_string().contains(context.proxy.connect_string()));
    context.heal().await;
    let after = client.stats();
    assert!(
        (after.reconnects(), after.lost_sessions()) == (1, 1) && after.session() != first.session()
    );
}

#[tokio::test]
async fn a_cache_says_how_far_it_is_behind() {
    let context = TestContext::new().await;
    context.put("/a=0").await;
    let (cache, _) = crate::caches::contract::tree(&context, "/a").await;
    let is_level =
        async || (cache.stats().behind(), cache.stats().pending_reads()) == (Duration::ZERO, 0);
    wait_until(is_level).await;
    context.proxy.hold_requests();
    context.put("/a=1").await;
    wait_until(async || cache.stats().behind() > Duration::from_millis(200)).await;
    assert_eq!((cache.stats().pending_reads(), cache.snapshot().status()), (1, CacheStatus::Live));
    context.proxy.release();
    wait_until(is_level).await;
    context.cut().await;
    wait_until(async || cache.stats().behind() > Duration::from_millis(200)).await;
}

/// Waits until the recorder has each of these lines, given without their prefix and client.
async fn expect(metrics: &PrometheusHandle, lines: &[&str]) {
    let missing = || {
        let text = metrics
            .render()
            .replace("zk_recipes_", "")
            .replace(r#"{client="shop"}"#, "")
            .replace(r#"client="shop","#, "");
        lines
            .iter()
            .find(|line| !text.lines().any(|found| found == **line))
            .map(|line| format!("{line} in {text}"))
    };
    let _ = tokio::time::timeout(Duration::from_secs(60), wait_until(async || missing().is_none()))
        .await;
    assert_eq!(missing(), None);
}

#[tokio::test]
async fn metrics_count_a_controllers_paths_and_runs() {
    if !is_in_own_process("operating::observing::metrics_count_a_controllers_paths_and_runs", &[]) {
        return;
    }
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let context = TestContext::with_options(|client| client.name("shop")).await;
    context.put("/a/bad").await;
    let (cache, _) = crate::caches::contract::tree(&context, "/a").await;
    let run = Controller::new(&cache)
        .run(async |path, _| if path == "/a" { Ok(Action::Wait) } else { Err("bad") });
    let lines = [
        r#"controller_paths{state="failing"} 1"#,
        r#"controller_run_duration_seconds_count{outcome="ok"} 1"#,
    ];
    run.until(expect(&metrics, &lines)).await.unwrap();
}

#[tokio::test]
async fn metrics_tell_of_an_outage() {
    if !is_in_own_process("operating::observing::metrics_tell_of_an_outage", &[]) {
        return;
    }
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let context = TestContext::with_options(|client| client.name("shop")).await;
    let client = &context.client;
    context.put("/private/x=1").await;
    let (_cache, _) = crate::caches::contract::tree(&context, "/private").await;
    client.get("/private").await.unwrap();
    client.get("/private/missing").await.unwrap_err();
    context.proxy.throttle_next(1);
    client.set("/private", "").await.unwrap();
    let lock = Lock::new(client, "/private.lock").unwrap();
    lock.acquire().await.unwrap().release().await.unwrap();
    let _guard = lock.acquire().await.unwrap();
    let latch = LeaderLatch::builder(client, "/private.latch").start().await.unwrap();
    with_timeout(latch.elected()).await.unwrap();
    expect(
        &metrics,
        &[
            "connected 1",
            "session_timeout_seconds 30",
            "retries_total 1",
            "throttled_requests_total 1",
            "reconnects_total 0",
            r#"request_duration_seconds_count{operation="get"} 2"#,
            r#"request_errors_total{operation="get",kind="no_node"} 1"#,
            r#"wait_duration_seconds_count{recipe="lock"} 2"#,
            r#"hold_duration_seconds_count{recipe="lock"} 1"#,
            r#"held{recipe="lock"} 1"#,
            r#"held{recipe="leader"} 1"#,
            r#"caches{status="live"} 1"#,
            "cache_nodes 2",
        ],
    )
    .await;

    context.expire().await;
    expect(
        &metrics,
        &[
            "connected 0",
            "watches 0",
            r#"caches{status="stale"} 1"#,
            r#"caches{status="live"} 0"#,
            r#"held{recipe="lock"} 0"#,
            r#"held{recipe="leader"} 0"#,
            r#"lost_holds_total{recipe="lock"} 1"#,
        ],
    )
    .await;
    context.heal().await;
    expect(
        &metrics,
        &[
            "connected 1",
            "reconnects_total 1",
            "lost_sessions_total 1",
            "cache_behind_seconds 0",
            r#"held{recipe="leader"} 1"#,
            r#"held{recipe="lock"} 0"#,
            r#"wait_duration_seconds_count{recipe="leader"} 2"#,
        ],
    )
    .await;
    client.close().await.unwrap();
    expect(&metrics, &["connected 0", "cache_nodes 0", r#"held{recipe="leader"} 0"#]).await;
    assert!(!metrics.render().contains("private"));
}

#[tokio::test]
async fn each_request_has_a_span_below_the_callers() {
    if !is_in_own_process("operating::observing::each_request_has_a_span_below_the_callers", &[]) {
        return;
    }
    let context = TestContext::new().await;
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_span_events(FmtSpan::CLOSE);
    logger.with_writer(log.reopen().unwrap()).init();
    context.proxy.throttle_next(1);
    let work = async { context.client.set("/missing", "s3cret").await.unwrap_err() };
    work.instrument(tracing::info_span!("checkout")).await;
    let log = std::fs::read_to_string(log).unwrap();
    let span = r#"checkout:zk_request{operation="set" path="/missing" retries=1 error="no_node"}"#;
    assert!(log.contains(span) && !log.contains("s3cret"), "{log}");
}
