//! Retry policies.
//!
//! A policy is called after a connection loss, and after the server has throttled a request. It
//! decides how long to keep trying. The client decides whether a write is actually resent: no
//! policy can make a write apply twice. Each attempt first waits for a connection, for up to the
//! connection timeout.
//!
//! A request keeps its queue position during its backoff, so a delay that blocks other requests is
//! capped at one second. A custom policy is called when the request's future is polled. If the
//! future is not polled within one second, the request is retried.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_connection::FailedAttempt;
use zk_recipes_connection::operation::Policy;
use zk_recipes_connection::time::compute_backoff;

use crate::Error;

/// Decides whether, and after how long, a failed request is tried again.
///
/// ```
/// use std::time::Duration;
/// # use zk_recipes_core::retry::{Failure, RetryPolicy};
/// struct Linear;
///
/// impl RetryPolicy for Linear {
///     fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
///         (failure.retries() < 5).then(|| Duration::from_secs(1) * failure.retries())
///     }
/// }
/// ```
pub trait RetryPolicy: Send + Sync + 'static {
    /// The delay before the next attempt, or `None` to return the error to the caller.
    fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration>;

    /// Whether this is one of this module's policies, which neither block nor panic, so that the
    /// connection's thread may call it.
    #[doc(hidden)]
    fn is_built_in(&self, _: sealed::Token) -> bool {
        false
    }
}

mod sealed {
    /// Other crates cannot name this type, so they can neither override nor call a method that
    /// takes it.
    #[derive(Debug)]
    pub struct Token;
}

impl<P: RetryPolicy + ?Sized> RetryPolicy for Box<P> {
    fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
        (**self).next_delay(failure)
    }

    fn is_built_in(&self, token: sealed::Token) -> bool {
        (**self).is_built_in(token)
    }
}

impl<P: RetryPolicy + ?Sized> RetryPolicy for Arc<P> {
    fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
        (**self).next_delay(failure)
    }

    fn is_built_in(&self, token: sealed::Token) -> bool {
        (**self).is_built_in(token)
    }
}

/// A failed attempt, as a [`RetryPolicy`] sees it.
#[derive(Debug)]
pub struct Failure<'a> {
    error: &'a Error,
    retries: u32,
    elapsed: Duration,
}

impl<'a> Failure<'a> {
    /// Describes a failure, for testing a policy.
    pub fn new(error: &'a Error, retries: u32, elapsed: Duration) -> Self {
        Self { error, retries, elapsed }
    }

    /// Why the attempt failed.
    pub fn error(&self) -> &'a Error {
        self.error
    }

    /// How many retries there have been: 0 after the first attempt.
    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// The time since the first attempt began.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

/// Waits a random time whose upper bound doubles with each retry.
#[derive(Clone, Debug)]
#[doc(alias = "ExponentialBackoffRetry", alias = "BoundedExponentialBackoffRetry")]
pub struct ExponentialBackoff {
    base: Duration,
    max_retries: u32,
    max_delay: Duration,
}

impl ExponentialBackoff {
    /// Retry `n`, from 0, waits between `base` and `base` × 2ⁿ⁺¹.
    pub fn new(base: Duration, max_retries: u32) -> Self {
        Self { base, max_retries, max_delay: base.max(Duration::from_secs(60)) }
    }

    /// Caps each wait. The default is a minute, or `base` if that is longer.
    #[must_use]
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }
}

impl RetryPolicy for ExponentialBackoff {
    fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
        (failure.retries < self.max_retries)
            .then(|| compute_backoff(self.base, failure.retries, self.max_delay))
    }

    fn is_built_in(&self, _: sealed::Token) -> bool {
        true
    }
}

/// Waits the same time before each of a number of retries.
#[derive(Clone, Debug)]
#[doc(alias = "RetryNTimes", alias = "RetryOneTime")]
pub struct FixedDelay {
    delay: Duration,
    max_retries: u32,
}

impl FixedDelay {
    /// Retries up to `max_retries` times, each after `delay`.
    pub fn new(delay: Duration, max_retries: u32) -> Self {
        Self { delay, max_retries }
    }
}

impl RetryPolicy for FixedDelay {
    fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
        (failure.retries < self.max_retries).then_some(self.delay)
    }

    fn is_built_in(&self, _: sealed::Token) -> bool {
        true
    }
}

/// Retries until a time has passed since the first attempt.
#[derive(Clone, Debug)]
#[doc(alias = "RetryUntilElapsed")]
pub struct UntilElapsed {
    delay: Duration,
    max_elapsed: Duration,
}

impl UntilElapsed {
    /// Retries after `delay`, as long as less than `max_elapsed` has passed.
    pub fn new(delay: Duration, max_elapsed: Duration) -> Self {
        Self { delay, max_elapsed }
    }
}

impl RetryPolicy for UntilElapsed {
    fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
        (failure.elapsed < self.max_elapsed).then_some(self.delay)
    }

    fn is_built_in(&self, _: sealed::Token) -> bool {
        true
    }
}

/// Never gives up.
#[derive(Clone, Debug)]
#[doc(alias = "RetryForever")]
pub struct Forever {
    delay: Duration,
}

impl Forever {
    /// Retries after `delay`, however often it takes.
    pub fn new(delay: Duration) -> Self {
        Self { delay }
    }
}

impl RetryPolicy for Forever {
    fn next_delay(&self, _: &Failure<'_>) -> Option<Duration> {
        Some(self.delay)
    }

    fn is_built_in(&self, _: sealed::Token) -> bool {
        true
    }
}

/// Never retries.
#[derive(Clone, Debug)]
pub struct Never;

impl RetryPolicy for Never {
    fn next_delay(&self, _: &Failure<'_>) -> Option<Duration> {
        None
    }

    fn is_built_in(&self, _: sealed::Token) -> bool {
        true
    }
}

pub(crate) fn to_connection_policy(policy: impl RetryPolicy) -> Policy {
    let is_built_in = policy.is_built_in(sealed::Token);
    let rule = move |FailedAttempt { error, retries, elapsed }: &FailedAttempt| {
        policy.next_delay(&Failure::new(error, *retries, *elapsed))
    };
    Policy { rule: Arc::new(rule), is_user_code: !is_built_in }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const SECOND: Duration = Duration::from_secs(1);

    fn delay(policy: &impl RetryPolicy, retries: u32, elapsed: Duration) -> Option<Duration> {
        let error = Error::new(ErrorKind::ConnectionLoss, "get", "the connection was lost");
        policy.next_delay(&Failure::new(&error, retries, elapsed))
    }

    #[test]
    fn exponential_delays_are_spread_within_their_bounds() {
        let policy = ExponentialBackoff::new(SECOND, 4).max_delay(10 * SECOND);
        for (retries, high) in [(0, 2), (1, 4), (2, 8), (3, 10)] {
            let delays: Vec<_> = (0..500).flat_map(|_| delay(&policy, retries, SECOND)).collect();
            let min = *delays.iter().min().unwrap();
            let max = *delays.iter().max().unwrap();
            assert!(SECOND <= min && max <= high * SECOND && max - min > (high - 1) * SECOND / 2);
        }
        assert_eq!(delay(&policy, 4, SECOND), None);
    }

    #[test]
    fn built_in_policies_are_recognized_through_box_and_arc() {
        let policies: [Arc<dyn RetryPolicy>; 5] = [
            Arc::new(ExponentialBackoff::new(SECOND, 1)),
            Arc::new(FixedDelay::new(SECOND, 1)),
            Arc::new(UntilElapsed::new(SECOND, SECOND)),
            Arc::new(Forever::new(SECOND)),
            Arc::new(Never),
        ];
        for policy in policies {
            assert!(!to_connection_policy(policy.clone()).is_user_code);
            assert!(!to_connection_policy(Box::new(policy)).is_user_code);
        }
        assert!(!to_connection_policy(Never).is_user_code);
        assert!(!to_connection_policy(Box::new(Never)).is_user_code);
    }

    #[test]
    fn a_custom_policy_is_user_code_even_if_it_wraps_a_built_in_one() {
        struct Custom(Never);

        impl RetryPolicy for Custom {
            fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
                self.0.next_delay(failure)
            }
        }

        assert!(to_connection_policy(Custom(Never)).is_user_code);
        assert!(to_connection_policy(Box::new(Custom(Never))).is_user_code);
        assert!(to_connection_policy(Arc::new(Custom(Never))).is_user_code);
    }

    #[test]
    fn extreme_settings_do_not_overflow() {
        let policy = ExponentialBackoff::new(Duration::MAX / 3, u32::MAX).max_delay(Duration::MAX);
        assert!(delay(&policy, u32::MAX - 1, SECOND).unwrap() >= Duration::MAX / 3);
    }

    #[test]
    fn the_other_policies_stop_at_their_limits() {
        let fixed = FixedDelay::new(SECOND, 2);
        let until = UntilElapsed::new(SECOND, 5 * SECOND);
        assert_eq!([1, 2].map(|n| delay(&fixed, n, SECOND)), [Some(SECOND), None]);
        assert_eq!([4, 5].map(|n| delay(&until, 9, n * SECOND)), [Some(SECOND), None]);
        assert_eq!(delay(&Forever::new(SECOND), u32::MAX, Duration::MAX), Some(SECOND));
        assert_eq!(delay(&Never, 0, Duration::ZERO), None);
    }
}
