//! A cache's events as a stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use zk_recipes_types::__private::debug_fields;

use super::publisher::Publisher;
use super::subscriber_queue::EventBatch;
use crate::store::Diff;
use crate::{CacheEvent, Snapshot, StartMode, Znode};

/// A cache's events, in order. It ends when the cache has closed and all have been read.
///
/// It does not keep the cache open. If it is not read, it costs a bounded queue, and then yields
/// [`Lagged`](CacheEvent::Lagged) and the events that bring it up to date.
#[must_use = "streams do nothing unless polled"]
pub struct Subscription {
    publisher: Arc<Publisher>,
    id: u64,
    skips_initialized: bool,
    cursor: BatchCursor,
}

/// The position in the batch that is being read, outside the publisher's lock.
enum BatchCursor {
    Empty,
    Events(Arc<Vec<CacheEvent>>, usize),
    Diff(Box<Diff>),
}

impl Subscription {
    /// Calls [`Publisher::subscribe`].
    pub(crate) fn start(publisher: &Arc<Publisher>, mode: Option<StartMode>) -> (Snapshot, Self) {
        let (snapshot, id) = publisher.subscribe(mode);
        let publisher = publisher.clone();
        let skips_initialized = mode == Some(StartMode::Normal);
        (snapshot, Self { publisher, id, skips_initialized, cursor: BatchCursor::Empty })
    }

    /// The next event, or `None` at the end. It is cancel-safe.
    pub async fn next(&mut self) -> Option<CacheEvent> {
        // After a first load many events are ready at once, so yield to other tasks periodically.
        tokio::task::consume_budget().await;
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl Stream for Subscription {
    type Item = CacheEvent;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<CacheEvent>> {
        let this = self.get_mut();
        loop {
            let event = match &mut this.cursor {
                BatchCursor::Empty => None,
                BatchCursor::Events(events, index) => {
                    events.get(*index).cloned().inspect(|_| *index += 1)
                }
                BatchCursor::Diff(diff) => diff.next(),
            };
            match event {
                Some(CacheEvent::Initialized) if this.skips_initialized => continue,
                Some(event) if event.node().is_some_and(Znode::is_intermediate) => continue,
                Some(event) => return Poll::Ready(Some(event)),
                None => this.cursor = BatchCursor::Empty,
            }
            this.cursor = match ready!(this.publisher.poll_batch(this.id, cx)) {
                Some(EventBatch::Events(events)) => BatchCursor::Events(events, 0),
                Some(EventBatch::Diff(old, new)) => BatchCursor::Diff(Diff::new(old, new).into()),
                None => return Poll::Ready(None),
            };
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.publisher.unsubscribe(self.id);
    }
}

debug_fields!(Subscription);
