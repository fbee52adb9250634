//! How much may be in flight.
//!
//! It is counted in units of load: one for a small request, or for one node of a batch. The size of
//! a reply cannot be known in advance. So a window starts small, grows fourfold with each round
//! trip, and is cut back to what the connection delivers within a short time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::byte_budget::ByteBudget;
use crate::telemetry::Counters;

/// The most bytes to have in flight however fast the connection is. The server holds them in memory.
const MAX_BYTES: f64 = 16e6;
/// Slow replies never shrink a window below this. So little cannot be what delays them.
const MIN_WINDOW: Allowance = Allowance { load: 64.0, bytes: 128e3 };
/// After this long with nothing in flight, past replies say nothing about the next ones.
const IDLE_RESET_TIME: Duration = Duration::from_secs(1);
/// The delay after a throttled request doubles from the first of these to the second.
const THROTTLE_BACKOFF: (Duration, Duration) =
    (Duration::from_millis(2), Duration::from_millis(250));

struct Allowance {
    load: f64,
    bytes: f64,
}

/// What a [`Window`] needs to know of a request when its reply comes.
#[derive(Clone, Copy)]
pub(crate) struct SendRecord {
    at: Instant,
    load: usize,
    /// The load in flight just after it was sent.
    in_flight: usize,
    /// The bytes that had been delivered when it was sent.
    delivered: usize,
}

pub(crate) struct Window {
    initial: f64,
    max: f64,
    /// The longest time that a reply should take. `None` keeps the window at its largest.
    target: Option<Duration>,
    limit: f64,
    /// A second limit, which throttling halves and which recovers slowly.
    throttled_limit: f64,
    /// The recent bytes for each unit of load. It rises at once and falls slowly.
    bytes_per_load: f64,
    in_flight: usize,
    /// The bytes of all requests and replies so far. It wraps.
    delivered: usize,
    budget: Option<Arc<ByteBudget>>,
    last_reply: Instant,
    next_backoff: Duration,
    backoff_end: Option<Instant>,
    counters: Arc<Counters>,
}

impl Window {
    /// A window that adds at most a tenth of the session timeout, or half a second, to the round trip.
    pub(crate) fn new(
        now: Instant,
        max: usize,
        session_timeout: Duration,
        round_trip: Duration,
        counters: &Arc<Counters>,
    ) -> Self {
        // One request for each second of the session timeout. If each reply has 1 MB, that takes a
        // fifth of the timeout at 5 MB/s.
        let initial = session_timeout.as_secs_f64().clamp(4.0, 32.0);
        let delay = (session_timeout / 10).min(Duration::from_millis(500));
        Self {
            initial,
            max: max as f64,
            target: Some(delay + round_trip.min(session_timeout / 8)),
            limit: initial,
            throttled_limit: max as f64,
            bytes_per_load: 0.0,
            in_flight: 0,
            delivered: 0,
            budget: None,
            last_reply: now,
            next_backoff: THROTTLE_BACKOFF.0,
            backoff_end: None,
            counters: counters.clone(),
        }
    }

    /// Only throttling shrinks it, for small requests that must not be starved.
    pub(crate) fn with_fixed_size(self) -> Self {
        Self { initial: self.max, limit: self.max, target: None, ..self }
    }

    /// Keeps `budget` up to date with what this window's replies show.
    pub(crate) fn with_byte_budget(self, budget: Arc<ByteBudget>) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Starts larger, for requests whose replies are known to be small.
    pub(crate) fn with_initial_load(self, load: usize) -> Self {
        Self { initial: load as f64, limit: load as f64, budget: None, ..self }
    }

    /// How much more load may be sent now. One request may overshoot it.
    pub(crate) fn capacity(&self, now: Instant) -> usize {
        if self.backoff_end > Some(now) {
            return 0;
        }
        (self.limit.min(self.throttled_limit) as usize).saturating_sub(self.in_flight)
    }

    /// When its latest pause ends, or has ended.
    pub(crate) fn backoff_end(&self) -> Option<Instant> {
        self.backoff_end
    }

    pub(crate) fn handle_send(&mut self, at: Instant, load: usize) -> SendRecord {
        if self.in_flight == 0 && at - self.last_reply > IDLE_RESET_TIME {
            self.limit = self.limit.min(self.initial);
            self.throttled_limit = self.max;
        }
        self.in_flight += load;
        SendRecord { at, load, in_flight: self.in_flight, delivered: self.delivered }
    }

    /// `bytes` are those of the request and of its reply.
    pub(crate) fn handle_reply(&mut self, now: Instant, sent: SendRecord, bytes: usize) {
        self.counters.set_round_trip(now - sent.at);
        let load = sent.load.max(1) as f64;
        self.in_flight -= sent.load;
        self.last_reply = now;
        self.throttled_limit = (self.throttled_limit + load / 8.0).min(self.max);
        self.next_backoff = THROTTLE_BACKOFF.0;
        let Some(target) = self.target else { return };
        self.delivered = self.delivered.wrapping_add(bytes);
        if let Some(budget) = &self.budget {
            budget.observe(self.delivered.wrapping_sub(sent.delivered), now - sent.at, target);
        }

        self.bytes_per_load = (bytes.max(1) as f64 / load).max(self.bytes_per_load * 0.9);
        let grown = self.limit.max(4.0 * sent.in_flight as f64);
        let in_time = sent.in_flight as f64 * target.div_duration_f64(now - sent.at);
        let allowed = MIN_WINDOW.load.min(MIN_WINDOW.bytes / self.bytes_per_load);
        let limit = grown.min(in_time.max(allowed)).min(MAX_BYTES / self.bytes_per_load);
        self.limit = limit.clamp(1.0, self.max);
    }

    /// The server is overloaded: send nothing for a while, and then half as much.
    pub(crate) fn handle_throttled(&mut self, now: Instant, sent: SendRecord) {
        self.counters.throttled.fetch_add(1, Relaxed);
        self.in_flight -= sent.load;
        self.last_reply = now;
        self.throttled_limit = self.throttled_limit.min(sent.in_flight as f64 / 2.0).max(1.0);
        if self.backoff_end <= Some(now) {
            self.backoff_end = Some(now + self.next_backoff);
            self.next_backoff = (2 * self.next_backoff).min(THROTTLE_BACKOFF.1);
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    const MILLI: Duration = Duration::from_millis(1);

    /// The size of each full window, if every reply has these bytes and takes this long to deliver.
    fn rounds(window: &mut Window, bytes: usize, each: Duration) -> [usize; 6] {
        [(); 6].map(|()| {
            let now = window.last_reply;
            let capacity = window.capacity(window.last_reply);
            let flight: Vec<_> = (0..capacity).map(|_| window.handle_send(now, 1)).collect();
            for sent in flight {
                let replied = sent.at + 20 * MILLI + each * sent.in_flight as u32;
                window.handle_reply(replied, sent, bytes);
            }
            capacity
        })
    }

    #[test]
    fn a_window_grows_for_small_replies_and_shrinks_for_slow_or_large_ones() {
        let mut window = Window::new(
            crate::runtime::time::now(),
            4096,
            4000 * MILLI,
            20 * MILLI,
            &Arc::default(),
        );
        assert_eq!(rounds(&mut window, 100, MILLI / 50), [4, 16, 64, 256, 1024, 4096]);
        assert_eq!(rounds(&mut window, 900_000, 180 * MILLI)[1..], [2; 5]);
        assert_eq!(rounds(&mut window, 900_000, MILLI)[2..], [17; 4]);
    }

    fn create_window(now: Instant) -> Window {
        Window::new(now, 4096, 32_000 * MILLI, MILLI, &Arc::default())
    }

    #[test]
    fn throttling_closes_the_window_for_a_doubling_backoff_and_then_halves_it() {
        let mut now = crate::runtime::time::now();
        let mut window = create_window(now);
        for (expected_backoff, expected_capacity) in [(2, 16), (4, 8), (8, 4)] {
            let record = window.handle_send(now, window.capacity(now));
            window.handle_throttled(now, record);
            assert_eq!(window.backoff_end(), Some(now + expected_backoff * MILLI));
            assert_eq!(window.capacity(now), 0);
            now += expected_backoff * MILLI;
            assert_eq!(window.capacity(now), expected_capacity);
        }
    }

    #[test]
    fn idle_window_starts_again_from_its_initial_size() {
        let mut window = create_window(crate::runtime::time::now());
        rounds(&mut window, 100, MILLI / 50);
        let after_idle_time = window.last_reply + 2 * IDLE_RESET_TIME;
        assert_eq!(window.capacity(after_idle_time), 4096);
        window.handle_send(after_idle_time, 1);
        assert_eq!(window.capacity(after_idle_time), 31);
    }

    #[test]
    fn fixed_window_ignores_slow_replies() {
        let mut window = create_window(crate::runtime::time::now()).with_fixed_size();
        assert_eq!(rounds(&mut window, 900_000, 180 * MILLI), [4096; 6]);
    }
}
