//! Waiting with a timeout.
//!
//! `#[track_caller]` has no effect on an `async fn`. So each function here records its caller and
//! then returns a future, whose panic message starts with that caller's file and line.

#[cfg(test)]
mod tests;

use std::panic::Location;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use zk_recipes::{Client, ConnectionState};

use crate::client_registry::has_busy_client;

/// A timeout that only a failing test reaches, however busy the machine is.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long [`assert_pending`] observes a future once the clients are idle.
const OBSERVATION_PERIOD: Duration = Duration::from_millis(300);
/// The clients count as idle after this many consecutive samples without a request. One sample
/// could fall between a reply and the request that follows it.
const IDLE_SAMPLE_COUNT: u32 = 3;
/// The longest wait for idle clients. Under a background load they never become idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Awaits `future`, and panics if that takes longer than 90 seconds.
#[track_caller]
pub fn with_timeout<T>(future: impl IntoFuture<Output = T>) -> impl Future<Output = T> {
    with_timeout_at(Location::caller(), future)
}

/// [`with_timeout`] on behalf of `caller`.
pub(crate) async fn with_timeout_at<T>(
    caller: &'static Location<'static>,
    future: impl IntoFuture<Output = T>,
) -> T {
    let Ok(output) = timeout(TEST_TIMEOUT, future).await else {
        panic!("{caller}: the future did not complete within {TEST_TIMEOUT:?}");
    };
    output
}

/// Polls `future`, and panics if it completes. Use it where no marker event can show that.
///
/// The observation period of 300 ms starts only when the clients of this test's
/// [`TestContext`](crate::TestContext)s are idle, so that the server has answered the future's
/// requests. That wait takes at most 2 seconds. It ignores a client that is disconnected, one
/// whose proxy blocks its traffic, and one that the test has connected from a builder.
#[track_caller]
pub fn assert_pending<F: Future + Unpin>(future: &mut F) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let observation = async {
            wait_until_idle(has_busy_client).await;
            sleep(OBSERVATION_PERIOD).await;
        };
        tokio::select! {
            biased;
            _ = future => panic!("{caller}: expected the future to stay pending, but it completed"),
            () = observation => {}
        }
    }
}

/// Returns when `is_busy` has been false for [`IDLE_SAMPLE_COUNT`] samples, or at [`IDLE_TIMEOUT`].
async fn wait_until_idle(mut is_busy: impl FnMut() -> bool) {
    let deadline = Instant::now() + IDLE_TIMEOUT;
    let mut idle_sample_count = 0;
    while idle_sample_count < IDLE_SAMPLE_COUNT && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        idle_sample_count = if is_busy() { 0 } else { idle_sample_count + 1 };
    }
}

/// Polls `condition` until it is true, and panics if that takes longer than 90 seconds.
#[track_caller]
pub fn wait_until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let polling = async {
            while !condition().await {
                sleep(POLL_INTERVAL).await;
            }
        };
        let result = timeout(TEST_TIMEOUT, polling).await;
        assert!(result.is_ok(), "{caller}: the condition is still false after {TEST_TIMEOUT:?}");
    }
}

/// Polls `get_count` until it reaches `goal`. Panics unless the count rises by a tenth of `goal`
/// within each 90 seconds, so the whole wait can take minutes on a busy machine.
#[track_caller]
pub fn wait_for_count(goal: usize, get_count: impl Fn() -> usize) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let mut count = get_count();
        while count < goal {
            let expected = goal.min(count + goal.div_ceil(10));
            let deadline = Instant::now() + TEST_TIMEOUT;
            while count < expected {
                assert!(
                    Instant::now() < deadline,
                    "{caller}: expected a count of {expected} (goal: {goal}) within \
                     {TEST_TIMEOUT:?}, found {count}"
                );
                sleep(POLL_INTERVAL).await;
                count = get_count();
            }
        }
    }
}

/// Waits until `client` is in the `expected` state. Panics after 90 seconds without a state change.
#[track_caller]
pub fn wait_for_state(client: &Client, expected: ConnectionState) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let mut states = client.state_changes();
        loop {
            match timeout(TEST_TIMEOUT, states.next()).await {
                Ok(Some(state)) if state == expected => return,
                Ok(Some(_)) => {}
                Ok(None) => {
                    panic!("{caller}: the client stopped before reaching the state {expected:?}")
                }
                Err(_) => panic!(
                    "{caller}: expected the state {expected:?} within {TEST_TIMEOUT:?}, found {:?}",
                    client.state()
                ),
            }
        }
    }
}
