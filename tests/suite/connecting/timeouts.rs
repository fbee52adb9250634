//! An error that reports a timeout gives the time that has really passed.

use std::time::Duration;

use regex::Regex;
use tokio::time::Instant;
use zk_recipes::retry::FixedDelay;
use zk_recipes::*;
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

/// Awaits the error of `operation`, and compares the first duration in it with the simulated time.
async fn assert_reports_elapsed_time<T>(
    operation: impl IntoFuture<Output = Result<T>>,
) -> Duration {
    let started_at = Instant::now();
    let message = operation.await.err().expect("the operation has succeeded").to_string();
    let elapsed = started_at.elapsed();
    let duration = Regex::new(r"([0-9.]+)(m?s)\b").unwrap();
    let captures = duration.captures(&message).unwrap_or_else(|| panic!("no duration: {message}"));
    let unit = if &captures[2] == "s" { SECOND } else { Duration::from_millis(1) };
    let reported = unit.mul_f64(captures[1].parse().unwrap());
    assert!(reported.abs_diff(elapsed) < SECOND / 5, "after {elapsed:?}: {message}");
    elapsed
}

#[tokio::test]
async fn retried_request_reports_the_time_of_all_its_attempts() {
    let context = TestContext::simulated(|client| client.connection_timeout(2 * SECOND)).await;
    context.cut().await;
    let request = context.client.get("/").retry_policy(FixedDelay::new(SECOND, 2));
    assert!(assert_reports_elapsed_time(request).await > 6 * SECOND);
}

#[tokio::test]
async fn in_doubt_transaction_reports_its_shorter_wait() {
    let context = TestContext::simulated(|client| client.connection_timeout(15 * SECOND)).await;
    context.put("/a").await;
    let reply_lost = context.proxy.lose_next_reply();
    let transaction = context.client.transaction([Op::set("/a", "1")]);
    let (elapsed, _) = tokio::join!(assert_reports_elapsed_time(transaction), reply_lost);
    assert!(elapsed < 5 * SECOND);
}

#[tokio::test]
async fn request_timeout_reports_the_elapsed_time() {
    let context = TestContext::simulated(|client| client).await;
    context.proxy.hold_replies();
    assert_reports_elapsed_time(context.client.get("/").timeout(2 * SECOND)).await;
}

#[tokio::test]
async fn release_and_close_report_the_elapsed_time() {
    let context = TestContext::simulated(|client| client).await;
    let guard = Lock::new(&context.client, "/lock").unwrap().acquire().await.unwrap();
    context.proxy.silence();
    assert_reports_elapsed_time(guard.release()).await;
    assert_reports_elapsed_time(context.client.close()).await;
}

#[tokio::test]
async fn connect_reports_the_time_of_a_blocked_runtime() {
    let context = TestContext::simulated(|client| client).await;
    context.proxy.silence();
    let connect = context.proxied_builder(&context.proxy).connection_timeout(SECOND).connect();
    let (elapsed, ()) = tokio::join!(biased; assert_reports_elapsed_time(connect), tokio::time::advance(5 * SECOND));
    assert!(elapsed >= 5 * SECOND);
}
