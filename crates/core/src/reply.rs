//! The future of every request.

use std::future::ready;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use zk_recipes_types::__private::debug_fields;

use crate::Result;

/// The future of a request. It is `Send` and `'static`.
#[must_use = "futures do nothing unless polled"]
pub struct Reply<T>(pub(crate) BoxFuture<'static, Result<T>>);

impl<T: Send + 'static> Reply<T> {
    /// Runs the request up to its first wait. No request waits before it is in the request queue.
    pub(crate) fn start(mut self) -> Self {
        match (&mut self.0).now_or_never() {
            Some(result) => Self(ready(result).boxed()),
            None => self,
        }
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

debug_fields!(Reply<T>);
