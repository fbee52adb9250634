//! One subscriber's bounded queue, and how it catches up after overflowing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use crate::store::{CacheState, Contents, Tree};
use crate::{CacheEvent, SubscriberStats};

/// A sequence of events.
#[derive(Clone)]
pub(crate) enum EventBatch {
    /// Shared by all subscribers.
    Events(Arc<Vec<CacheEvent>>),
    /// The events that transform the tree into the contents. Each subscriber computes them lazily.
    Diff(Tree, Box<Contents>),
}

pub(crate) struct WeightedBatch {
    pub(crate) batch: EventBatch,
    /// The bytes that it counts towards `max_backlog_bytes`.
    pub(crate) weight: usize,
}

impl EventBatch {
    /// Returns the batch of these status `events` and its weight, or `None` if there are none.
    pub(crate) fn status_events(events: Vec<CacheEvent>) -> Option<WeightedBatch> {
        let weight = events.iter().map(CacheEvent::weight).sum();
        (weight > 0).then(|| WeightedBatch { batch: Self::Events(Arc::new(events)), weight })
    }
}

#[derive(Default)]
pub(crate) struct SubscriberQueue {
    /// The exempt batch has a weight of 0.
    batches: VecDeque<WeightedBatch>,
    bytes: usize,
    /// One large batch at a time is exempt from the limit, so that a resync alone does not make a reader lag.
    has_exempt_batch: bool,
    /// After an overflow: the state that results from the queued batches. While it is set, nothing
    /// is queued.
    overflow_state: Option<CacheState>,
    /// Whether the subscriber receives no events until the first load is complete.
    pub(crate) skips_first_load: bool,
    lags: u64,
    pub(crate) waker: Option<Waker>,
}

impl SubscriberQueue {
    /// Queues `batches`, which apply to the state `before`, unless the queue would exceed `limit`
    /// bytes.
    pub(crate) fn push_or_overflow(
        &mut self,
        batches: &[WeightedBatch],
        before: &CacheState,
        limit: usize,
    ) {
        if self.overflow_state.is_some() {
            return;
        }
        let exempt = batches.iter().position(|weighted| weighted.weight > limit / 4);
        let exempt = exempt.filter(|_| !self.has_exempt_batch);
        let charge = |index: usize| if Some(index) == exempt { 0 } else { batches[index].weight };
        let bytes = self.bytes + (0..batches.len()).map(charge).sum::<usize>();
        if bytes > limit {
            self.overflow_state = Some(before.clone());
            self.lags += 1;
            return;
        }
        self.bytes = bytes;
        self.has_exempt_batch |= exempt.is_some();
        self.batches.extend(batches.iter().enumerate().map(|(index, weighted)| WeightedBatch {
            batch: weighted.batch.clone(),
            weight: charge(index),
        }));
    }

    /// Queues the events that transform the state `from` into `to`.
    pub(crate) fn push_diff(&mut self, from: &CacheState, to: &CacheState) {
        let diff = EventBatch::Diff(from.contents.tree.clone(), Box::new(to.contents.clone()));
        self.batches.push_back(WeightedBatch { batch: diff, weight: 1 });
        self.batches.extend(EventBatch::status_events(from.status_events_to(to)));
        self.bytes = self.batches.iter().map(|weighted| weighted.weight).sum();
    }

    pub(crate) fn pop(&mut self, current: &CacheState) -> Option<EventBatch> {
        if let Some(WeightedBatch { batch, weight }) = self.batches.pop_front() {
            self.bytes -= weight;
            self.has_exempt_batch &= weight > 0;
            return Some(batch);
        }
        let overflow_state = self.overflow_state.take()?;
        self.push_diff(&overflow_state, current);
        Some(EventBatch::Events(Arc::new(vec![CacheEvent::Lagged])))
    }

    pub(crate) fn stats(&self) -> SubscriberStats {
        SubscriberStats {
            backlog_bytes: self.bytes,
            lags: self.lags,
            lagging: self.overflow_state.is_some(),
        }
    }
}
