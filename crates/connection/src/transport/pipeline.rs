//! Requests that await their replies.

use std::collections::VecDeque;
use std::pin::Pin;

use futures_util::future::{BoxFuture, FutureExt, MaybeDone, maybe_done};

/// Each request has a key `K`, and an outcome `T`. A server answers in the order of the requests, so
/// only the oldest needs polling.
pub(crate) struct Pipeline<K, T>(VecDeque<(K, MaybeDone<BoxFuture<'static, T>>)>);

impl<K, T> Default for Pipeline<K, T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K, T> Pipeline<K, T> {
    /// Sends a request: its first poll hands it to the transport.
    pub(crate) fn push(&mut self, key: K, request: impl Future<Output = T> + Send + 'static) {
        let mut request = maybe_done(request.boxed());
        (&mut request).now_or_never();
        self.0.push_back((key, request));
    }

    /// The oldest request's outcome, if it has one. Only polling its connection can complete a
    /// request, so this needs no waker: call it after each such poll.
    pub(crate) fn pop(&mut self) -> Option<(K, T)> {
        (&mut self.0.front_mut()?.1).now_or_never()?;
        self.pop_unanswered().and_then(|(key, outcome)| Some((key, outcome?)))
    }

    /// Takes out the oldest request, with an outcome if the client itself has refused it.
    pub(crate) fn pop_unanswered(&mut self) -> Option<(K, Option<T>)> {
        self.0.pop_front().map(|(key, mut request)| (key, Pin::new(&mut request).take_output()))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
