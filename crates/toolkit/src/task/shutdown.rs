//! Futures with graceful shutdown.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio_util::sync::DropGuard;
use zk_recipes_core::Result;
use zk_recipes_types::__private::debug_fields;

use super::background_task::CloseSignal;

/// A future with graceful shutdown. It runs until it fails, unless [`until`](Self::until) gives it a shutdown signal.
#[must_use = "futures do nothing unless awaited"]
pub struct Running<F> {
    work: Pin<Box<F>>,
    /// Dropping the guard cancels the [`CloseSignal`] of `work`.
    cancel_guard: Option<DropGuard>,
}

impl<F: Future> Running<F> {
    pub(crate) fn new(work: impl FnOnce(CloseSignal) -> F) -> Self {
        let (signal, cancel_guard) = CloseSignal::with_guard();
        Self { work: Box::pin(work(signal)), cancel_guard: Some(cancel_guard) }
    }

    /// Shuts down gracefully when `signal` resolves, whatever its output: `until(tokio::signal::ctrl_c())`. It then takes
    /// no new work, completes `revoked()` in the running work, waits up to the `grace_period` for that work, and releases.
    ///
    /// # Cancel safety
    /// Dropping the future drops the work at once.
    #[doc(alias = "with_graceful_shutdown")]
    pub async fn until(mut self, signal: impl IntoFuture) -> F::Output {
        tokio::select! {
            biased;
            () = async { drop(signal.await) } => drop(self.cancel_guard.take()),
            output = &mut self.work => return output,
        };
        self.await
    }
}

impl<F: Future> Future for Running<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.work.as_mut().poll(cx)
    }
}

debug_fields!(Running<F>);

/// As [`Running`], for one task that has an output.
#[must_use = "futures do nothing unless awaited"]
pub struct RunningTask<F>(pub(crate) Running<F>);

impl<T, F: Future<Output = Result<Option<T>>>> RunningTask<F> {
    /// Shuts down gracefully, as [`Running::until`] does. It returns `None` if the task has not completed.
    ///
    /// # Errors
    /// Those of awaiting this.
    #[doc(alias = "with_graceful_shutdown")]
    pub async fn until(self, signal: impl IntoFuture) -> Result<Option<T>> {
        self.0.until(signal).await
    }
}

impl<T, F: Future<Output = Result<Option<T>>>> Future for RunningTask<F> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        // The output is `None` only after a shutdown signal, which needs `until`.
        ready!(Pin::new(&mut self.0).poll(cx)).transpose().map_or(Poll::Pending, Poll::Ready)
    }
}

debug_fields!(RunningTask<F>);
