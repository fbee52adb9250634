//! The time, timers and random numbers. No other code asks the system for them.
//!
//! The timers need no particular runtime, and so also work on the connection's thread. On a thread
//! that runs a simulation, the time and the timers are Tokio's, and the random numbers have a seed.

#![expect(clippy::disallowed_methods, reason = "the only source of time and randomness")]

use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

pub use async_io::block_on;
use futures_util::future::{Either, FutureExt, select};

/// The monotonic clock.
#[inline]
pub fn now() -> Instant {
    #[cfg(feature = "simulator")]
    if simulated::origin().is_some() {
        return simulated::now();
    }
    Instant::now()
}

/// How long ago that was.
pub fn elapsed_since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

/// The instant `duration` from now, or `None`, meaning never, if the clock cannot count that far.
pub fn deadline_after(duration: Duration) -> Option<Instant> {
    now().checked_add(duration)
}

/// The wall clock.
pub fn wall_time() -> SystemTime {
    #[cfg(feature = "simulator")]
    if let Some(origin) = simulated::origin() {
        return origin.wall_time + elapsed_since(origin.instant);
    }
    SystemTime::now()
}

/// Nanoseconds on a monotonic clock that may lag by some milliseconds. It is several times cheaper
/// than [`now`], which matters because each lookup in a cache reads it.
#[inline]
pub(crate) fn coarse_nanos() -> u64 {
    #[cfg(feature = "simulator")]
    if let Some(origin) = simulated::origin() {
        return origin.ticks + elapsed_since(origin.instant).as_nanos() as u64;
    }
    #[cfg(target_os = "linux")]
    {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
    #[cfg(not(target_os = "linux"))]
    {
        static START: LazyLock<Instant> = LazyLock::new(now);
        elapsed_since(*START).as_nanos() as u64
    }
}

/// The instant at which [`coarse_nanos`] gave this.
#[cold]
pub(crate) fn instant_at(then: u64) -> Instant {
    static ORIGIN: LazyLock<(Instant, u64)> = LazyLock::new(|| (now(), coarse_nanos()));
    #[cfg(feature = "simulator")]
    let simulated = simulated::origin().map(|origin| (origin.instant, origin.ticks));
    #[cfg(not(feature = "simulator"))]
    let simulated = None;
    let (instant, ticks) = Option::unwrap_or_else(simulated, || *ORIGIN);
    let distance = Duration::from_nanos(then.abs_diff(ticks));
    if then < ticks { instant - distance } else { instant + distance }
}

/// A source of numbers that need not be secret.
pub fn rng() -> fastrand::Rng {
    fastrand::Rng::new()
}

/// A UUID of version 4, from the system's secure generator.
pub fn uuid() -> uuid::Uuid {
    #[cfg(feature = "simulator")]
    if simulated::origin().is_some() {
        return uuid::Builder::from_random_bytes(rng().u128(..).to_be_bytes()).into_uuid();
    }
    uuid::Uuid::new_v4()
}

/// Resolves at an instant.
#[derive(Debug)]
pub struct Timer(Source);

#[derive(Debug)]
enum Source {
    System(async_io::Timer),
    #[cfg(feature = "simulator")]
    Simulated(Pin<Box<tokio::time::Sleep>>),
}

impl Timer {
    /// With `None` it never does.
    pub fn at(instant: impl Into<Option<Instant>>) -> Self {
        Self(match instant.into() {
            #[cfg(feature = "simulator")]
            Some(at) if simulated::has_timers() => {
                Source::Simulated(Box::pin(tokio::time::sleep_until(at.into())))
            }
            Some(at) => Source::System(async_io::Timer::at(at)),
            None => Source::System(async_io::Timer::never()),
        })
    }

    /// Resolves this long from now.
    pub fn after(duration: Duration) -> Self {
        Self::at(deadline_after(duration))
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.0 {
            Source::System(timer) => timer.poll_unpin(cx).map(drop),
            #[cfg(feature = "simulator")]
            Source::Simulated(sleep) => sleep.poll_unpin(cx),
        }
    }
}

/// Wakes the task that drives some state machines, at the time that they next ask for.
#[derive(Default)]
pub(crate) struct ResettableTimer(Option<(Instant, Timer)>);

impl ResettableTimer {
    pub(crate) fn set(&mut self, at: Instant, cx: &mut Context<'_>) {
        self.0.take_if(|(set_for, _)| *set_for != at);
        if self.0.get_or_insert_with(|| (at, Timer::at(at))).1.poll_unpin(cx).is_ready() {
            self.0 = None;
            cx.waker().wake_by_ref();
        }
    }
}

/// Runs `work` until `deadline`, and returns `None` if it did not finish.
pub async fn timeout_at<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), Timer::at(deadline)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Runs `work` for at most this long. If it has not finished, it is dropped and this returns `None`.
/// Unlike Tokio's, it needs no runtime with timers enabled.
pub async fn timeout<F: IntoFuture>(duration: Duration, work: F) -> Option<F::Output> {
    timeout_at(deadline_after(duration), work.into_future()).await
}

/// Waits for this long. Unlike Tokio's, it needs no runtime with timers enabled.
pub async fn sleep(duration: Duration) {
    Timer::after(duration).await;
}

/// A random time from `base` to `base` × 2^(`doublings` + 1), at most `cap`.
pub fn compute_backoff(base: Duration, doublings: u32, cap: Duration) -> Duration {
    let high = base.saturating_mul(2u32.saturating_pow(doublings.saturating_add(1))).min(cap);
    let low = base.min(high);
    low.saturating_add((high - low) / 1024 * rng().u32(..=1024))
}

/// Random delays whose upper bound doubles each time.
#[derive(Debug)]
pub struct Backoff {
    shortest: Duration,
    longest: Duration,
    pauses: u32,
}

impl Backoff {
    /// Each pause will be between these two.
    pub fn new(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest, pauses: 0 }
    }

    /// Makes the next pause.
    pub async fn sleep(&mut self) {
        sleep(compute_backoff(self.shortest, self.pauses, self.longest)).await;
        self.pauses = self.pauses.saturating_add(1);
    }
}

/// Whether this thread runs a simulation.
pub fn is_simulated() -> bool {
    #[cfg(feature = "simulator")]
    return simulated::origin().is_some();
    #[cfg(not(feature = "simulator"))]
    false
}

/// Making one thread use Tokio's clock, which a test can pause.
#[cfg(feature = "simulator")]
pub mod simulated {
    use std::cell::RefCell;
    use std::sync::{Arc, Weak};
    use std::time::{Duration, Instant, SystemTime};

    thread_local!(static ORIGIN: RefCell<Weak<Origin>> = const { RefCell::new(Weak::new()) });

    /// What each clock showed when the simulation began.
    #[derive(Clone, Copy, Debug)]
    pub struct Origin {
        pub(super) instant: Instant,
        pub(super) ticks: u64,
        pub(super) wall_time: SystemTime,
    }

    /// Seeds this thread's random numbers, and simulates its time for as long as the result is kept.
    /// Unless that is so already, the wall clock starts at `wall_time`, or else at the present.
    pub fn begin(seed: u64, wall_time: Option<SystemTime>) -> Arc<Origin> {
        fastrand::seed(seed);
        ORIGIN.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            // Recipes round times to milliseconds, and must do so alike in each run.
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let current =
                SystemTime::UNIX_EPOCH + Duration::from_millis(since_epoch.as_millis() as u64);
            let wall_time = wall_time.unwrap_or(current);
            let origin =
                Arc::new(Origin { instant: now(), ticks: super::coarse_nanos(), wall_time });
            ORIGIN.set(Arc::downgrade(&origin));
            origin
        })
    }

    #[inline]
    pub(super) fn origin() -> Option<Origin> {
        ORIGIN.try_with(|origin| origin.borrow().upgrade().map(|origin| *origin)).ok().flatten()
    }

    pub(super) fn now() -> Instant {
        tokio::time::Instant::now().into_std()
    }

    /// A handle may be used after its runtime has ended.
    pub(super) fn has_timers() -> bool {
        origin().is_some() && tokio::runtime::Handle::try_current().is_ok()
    }
}
