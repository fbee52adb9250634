//! The reads and barriers of all subscriptions, on one connection.
//!
//! A subscription relies on its answers being in the order in which the server ran the reads. So when one
//! read is throttled or its multi-read is refused, the answers to that subscription's later reads are discarded, and all are sent again.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{WatchMode, ZPath};

use super::registry::Registry;
use super::server_watches::ServerWatches;
use crate::proto::{Owner, Read, ReadKind, ReadResult};
use crate::recovery::highest_zxid;
use crate::scheduler::{SendRecord, Window};
use crate::transport::{BatchReply, Interruption};
use crate::watch::subscription::{SubscriptionRequest, WatchScope};

/// How many nodes all subscriptions together may be waiting for.
const MAX_LOAD: usize = 8192;
/// The same where each read is a request of its own.
const MAX_ONE_SHOT_LOAD: usize = 2048;
/// The least load that a multi-read counts as, which caps the number in flight.
const MIN_LOAD: usize = 4;
/// How many subscriptions that each want one node share a multi-read. Their nodes' sizes are not known.
const MAX_SUBSCRIPTIONS_PER_BATCH: usize = 4;

/// What to send. Its reply goes to [`SubscriptionReads::handle_reply`], in order.
pub(crate) enum Batch {
    Barrier,
    /// Reads within a namespace. With an owner, they set one-shot watches.
    Reads(ZPath, Arc<[Read]>, Option<Owner>),
}

/// A subscription's request, or some of its reads.
struct Part {
    request: SubscriptionRequest,
    is_last: bool,
    /// The number of its first read, among all reads on this connection.
    first_read: u64,
}

impl Part {
    fn reads(&self) -> &[Read] {
        self.request.reads.as_deref().unwrap_or_default()
    }

    /// The number and the server's path of each read that needs a watch of its own.
    fn node_watches(&self, mode: WatchMode) -> impl Iterator<Item = (u64, ZPath)> {
        let subscription = &self.request.subscription;
        let has_some =
            mode == WatchMode::Persistent && matches!(subscription.scope, WatchScope::EachNode(_));
        let reads = if has_some { self.reads() } else { &[] };
        let paths = (self.first_read..)
            .zip(reads.iter().map(|read| subscription.namespace.resolve(&read.path)));
        paths.filter(|(_, path)| *path != subscription.watched)
    }

    /// Whether it is one read of a node's data.
    fn is_single(&self) -> bool {
        matches!(self.reads(), [Read { kind: ReadKind::Data, .. }])
    }

    /// Takes its first reads away.
    fn take_reads(&mut self, count: usize) -> Option<Arc<[Read]>> {
        let reads = self.request.reads.as_mut()?;
        let first = reads[..count].into();
        (*reads, self.first_read) = (reads[count..].into(), self.first_read + count as u64);
        Some(first)
    }
}

pub(crate) struct SubscriptionReads {
    waiting: VecDeque<Part>,
    /// The parts of each batch in flight.
    sent: VecDeque<Vec<(Part, SendRecord)>>,
    window: Window,
    /// What is sent again once all replies have come, and whose it is. Nothing is sent until then.
    to_resend: Vec<Part>,
    interrupted_subscriptions: HashSet<usize>,
    mode: WatchMode,
    read_count: u64,
    /// The highest zxid in any stat that has been received.
    pub(crate) highest_zxid: i64,
}

impl SubscriptionReads {
    /// `window` makes a window, given its largest size.
    pub(crate) fn new(mode: WatchMode, window: impl Fn(usize) -> Window) -> Self {
        let window = window(if mode == WatchMode::OneShot { MAX_ONE_SHOT_LOAD } else { MAX_LOAD });
        let (waiting, sent, to_resend, interrupted_subscriptions) = Default::default();
        Self {
            waiting,
            sent,
            window,
            to_resend,
            interrupted_subscriptions,
            mode,
            read_count: 0,
            highest_zxid: 0,
        }
    }

    pub(crate) fn handle_request(&mut self, request: SubscriptionRequest, registry: &mut Registry) {
        // A subscription that has ended must not add watches.
        if !request.subscription.is_in_epoch(request.epoch) {
            return;
        }
        let part = Part { request, is_last: true, first_read: self.read_count };
        self.read_count += part.reads().len() as u64;
        for (read, path) in part.node_watches(self.mode) {
            registry.watch_node(path, &part.request.subscription, read);
        }
        self.waiting.push_back(part);
    }

    /// The next batch to send, if the window has capacity for one.
    pub(crate) fn poll_batch(&mut self, now: Instant, watches: &ServerWatches) -> Option<Batch> {
        let is_one_shot = self.mode == WatchMode::OneShot;
        let mut parts: Vec<(Part, SendRecord)> = Vec::new();
        while self.to_resend.is_empty()
            && !watches.is_downgrading()
            && let capacity @ 1.. = self.window.capacity(now)
            && let Some(part) =
                self.next_part(if is_one_shot { capacity } else { usize::MAX }, watches)
        {
            let can_share = !is_one_shot && part.is_single();
            if !can_share && !parts.is_empty() {
                self.waiting.push_front(part);
                break;
            }
            let load = part.reads().len().max(if is_one_shot { 1 } else { MIN_LOAD });
            parts.push((part, self.window.handle_send(now, load)));
            if !can_share || parts.len() == MAX_SUBSCRIPTIONS_PER_BATCH {
                break;
            }
        }
        let SubscriptionRequest { subscription, reads, .. } = &parts.first()?.0.request;
        let batch = match reads {
            None => Batch::Barrier,
            Some(reads) if parts.len() == 1 => {
                let owner = is_one_shot.then(|| Arc::downgrade(subscription) as Owner);
                Batch::Reads(subscription.namespace.clone(), reads.clone(), owner)
            }
            Some(_) => {
                let path = |part: &Part| {
                    part.request.subscription.namespace.resolve(&part.reads()[0].path)
                };
                let reads =
                    parts.iter().map(|(part, _)| Read { path: path(part), kind: ReadKind::Data });
                Batch::Reads(ZPath::root(), reads.collect(), None)
            }
        };
        self.sent.push_back(parts);
        Some(batch)
    }

    /// The oldest request that is still needed, or its first `max_reads` reads, once the nodes that
    /// it reads are watched.
    fn next_part(&mut self, max_reads: usize, watches: &ServerWatches) -> Option<Part> {
        while self
            .waiting
            .front()
            .is_some_and(|p| !p.request.subscription.is_in_epoch(p.request.epoch))
        {
            self.waiting.pop_front();
        }
        let oldest = self.waiting.front_mut()?;
        if !oldest.node_watches(self.mode).all(|(_, path)| watches.is_watched(&path)) {
            return None;
        } else if oldest.reads().len() <= max_reads {
            return self.waiting.pop_front();
        }
        let first_read = oldest.first_read;
        let reads = oldest.take_reads(max_reads);
        let SubscriptionRequest { subscription, epoch, .. } = &oldest.request;
        let request =
            SubscriptionRequest { subscription: subscription.clone(), epoch: *epoch, reads };
        Some(Part { request, is_last: false, first_read })
    }

    /// Posts the reply to the oldest batch in flight.
    pub(crate) fn handle_reply(
        &mut self,
        now: Instant,
        reply: BatchReply,
        registry: &mut Registry,
    ) {
        let BatchReply { answers: mut rest, interruption, is_atomic, mut barrier_error } = reply;
        let is_throttled = matches!(interruption, Some(Interruption::Throttled(_)));
        let zxids = rest.iter().filter_map(ReadResult::stat).map(highest_zxid);
        self.highest_zxid = zxids.fold(self.highest_zxid, i64::max);
        for (mut part, sent) in self.sent.pop_front().unwrap_or_default() {
            let count = part.reads().len();
            let later = rest.split_off(part.reads().len().min(rest.len()));
            let answers = std::mem::replace(&mut rest, later);
            let is_incomplete = interruption.is_some() && answers.len() < count.max(1);
            if is_incomplete && is_throttled {
                self.window.handle_throttled(now, sent);
            } else {
                self.window.handle_reply(now, sent, answers.iter().map(ReadResult::size).sum());
            }
            let subscription = Arc::as_ptr(&part.request.subscription).addr();
            if self.interrupted_subscriptions.contains(&subscription) {
                self.to_resend.push(part);
                continue;
            }
            for (read, path) in part.node_watches(self.mode) {
                let answer = answers.get((read - part.first_read) as usize);
                if matches!(answer, Some(ReadResult::Missing | ReadResult::Failed(_))) {
                    registry.unwatch_node(path, read);
                }
            }
            if is_incomplete {
                if part.take_reads(answers.len()).is_some() {
                    registry.answer(&part.request, answers, false, false);
                }
                self.interrupted_subscriptions.insert(subscription);
                self.to_resend.push(part);
            } else if part.request.reads.is_none() {
                registry.answer_barrier(&part.request, barrier_error.take().map_or(Ok(()), Err));
            } else {
                registry.answer(&part.request, answers, part.is_last, is_atomic || count == 1);
            }
        }
        if self.sent.is_empty() {
            self.to_resend.drain(..).rev().for_each(|part| self.waiting.push_front(part));
            self.interrupted_subscriptions.clear();
        }
    }

    /// When [`poll_batch`](Self::poll_batch) may have more to give although nothing has arrived.
    pub(crate) fn timeout(&self) -> Option<Instant> {
        self.window.backoff_end()
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len() + self.to_resend.len()
    }
}
