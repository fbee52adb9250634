//! All tests run under paused time, and need no real server.

use std::future::{pending, ready};
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures_util::FutureExt;
use zk_recipes_testkit::Proxy;

use super::*;
use crate::{EventRecorder, TestContext};

/// The duration of `assert_pending` when all clients are idle.
const MIN_ASSERTION_TIME: Duration =
    OBSERVATION_PERIOD.saturating_add(POLL_INTERVAL.saturating_mul(IDLE_SAMPLE_COUNT));

/// Asserts that `future` panics with a message that starts with the caller's file and line.
#[track_caller]
fn assert_panics_here(future: impl Future) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let payload = AssertUnwindSafe(future).catch_unwind().await.err().expect("no panic");
        let message = payload.downcast::<String>().unwrap();
        let expected_prefix = format!("{}:{}:", caller.file(), caller.line());
        assert!(message.starts_with(&expected_prefix), "{caller}: the message is {message:?}");
    }
}

async fn measure_duration(future: impl Future) -> Duration {
    let started_at = Instant::now();
    future.await;
    started_at.elapsed()
}

#[tokio::test(start_paused = true)]
async fn failed_waits_report_their_caller() {
    assert_panics_here(with_timeout(pending::<()>())).await;
    assert_panics_here(wait_until(async || false)).await;
    assert_panics_here(wait_for_count(1, || 0)).await;
    assert_panics_here(assert_pending(&mut ready(()))).await;
}

#[tokio::test(start_paused = true)]
async fn event_recorder_reports_its_caller() {
    let (listener, mut recorder) = EventRecorder::listener();
    assert_panics_here(recorder.next()).await;
    assert_panics_here(recorder.expect("INITIALIZED")).await;
    assert_panics_here(recorder.until("INITIALIZED")).await;
    drop(listener);
    assert_panics_here(recorder.expect("INITIALIZED")).await;
    assert_panics_here(recorder.until("INITIALIZED")).await;
}

#[tokio::test]
async fn state_waits_report_their_caller() {
    let context = TestContext::simulated(|builder| builder).await;
    assert_panics_here(wait_for_state(&context.client, ConnectionState::Lost)).await;
    assert_panics_here(context.heal()).await;
}

#[tokio::test]
async fn futures_are_send() {
    fn assert_send(_: impl Send) {}
    let context = TestContext::simulated(|builder| builder).await;
    let (_listener, mut recorder) = EventRecorder::listener();
    assert_send(with_timeout(ready(())));
    assert_send(assert_pending(&mut ready(())));
    assert_send(wait_until(async || true));
    assert_send(wait_for_count(0, || 0));
    assert_send(wait_for_state(&context.client, ConnectionState::Connected));
    assert_send(recorder.next());
    assert_send(recorder.expect(""));
    assert_send(recorder.until(""));
    assert_send(context.cut());
}

#[tokio::test(start_paused = true)]
async fn wait_for_count_accepts_a_tenth_of_the_goal_in_each_timeout() {
    let started_at = Instant::now();
    let get_count = || started_at.elapsed().as_secs() as usize / 8;
    wait_for_count(100, get_count).await;
    assert_eq!(get_count(), 100);
}

#[tokio::test(start_paused = true)]
async fn wait_for_count_rejects_slower_progress() {
    let started_at = Instant::now();
    let get_count = || started_at.elapsed().as_secs() as usize / 10;
    assert_panics_here(wait_for_count(100, get_count)).await;
}

#[tokio::test(start_paused = true)]
async fn idle_samples_must_be_consecutive() {
    let mut samples = [false, false, true, false, false, false, true].into_iter();
    wait_until_idle(|| samples.next().unwrap()).await;
    assert_eq!(samples.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn wait_until_idle_ends_under_a_permanent_load() {
    assert_eq!(measure_duration(wait_until_idle(|| true)).await, IDLE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn assert_pending_needs_no_test_context() {
    assert_eq!(measure_duration(assert_pending(&mut pending::<()>())).await, MIN_ASSERTION_TIME);
}

#[tokio::test]
async fn assert_pending_rejects_a_future_that_only_waits_for_a_slow_reply() {
    let context = TestContext::simulated(|builder| builder).await;
    context.proxy.delay(3 * OBSERVATION_PERIOD);
    let mut request = pin!(context.client.exists("/").into_future());
    assert_panics_here(assert_pending(&mut request)).await;
}

#[tokio::test]
async fn assert_pending_does_not_wait_for_a_blocked_client() {
    for inject_fault in [Proxy::cut, Proxy::silence, Proxy::hold_requests, Proxy::hold_replies] {
        let context = TestContext::simulated(|builder| builder).await;
        inject_fault(&context.proxy);
        let mut request = pin!(context.client.exists("/").into_future());
        let duration = measure_duration(assert_pending(&mut request)).await;
        assert!(duration < 2 * MIN_ASSERTION_TIME, "{duration:?} with {:?}", context.proxy);
    }
}

#[tokio::test]
async fn assert_pending_sends_no_request() {
    let context = TestContext::simulated(|builder| builder).await;
    // Any requests that follow the handshake complete during this call.
    assert_pending(&mut pending::<()>()).await;
    let request_count = context.proxy.traffic().requests();
    assert_pending(&mut pending::<()>()).await;
    assert_eq!(context.proxy.traffic().requests(), request_count);
}

#[tokio::test]
async fn registered_client_closes_when_it_is_dropped() {
    let context = TestContext::simulated(|builder| builder).await;
    let (client, _proxy) = context.connect_another(|builder| builder).await;
    client.create("/ephemeral", "").ephemeral().await.unwrap();
    drop(client);
    with_timeout(context.admin.wait_until_absent("/ephemeral")).await.unwrap();
}
