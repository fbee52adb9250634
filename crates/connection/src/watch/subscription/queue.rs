//! The messages that wait for a subscription's reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{Result, WatchMode, ZPath};

use super::message::Message;
use super::scope::WatchScope;
use crate::proto::{ChangeKind, Read, ReadResult};

/// How many bytes of messages may wait for the reader, replies aside, before they are dropped.
const CAPACITY: usize = 16 << 20;

/// How many notifications may wait for a reply to wake the reader. Each wake costs more than
/// handling many of them, and the reader would mostly hold them back until that reply anyway.
const MAX_NOTIFICATIONS_WITHOUT_WAKE: usize = 500;

/// A batch of reads for a subscription, or a barrier if there are none.
pub(crate) struct SubscriptionRequest {
    pub(crate) subscription: Arc<SubscriptionQueue>,
    /// The subscription's epoch that the request belongs to.
    pub(crate) epoch: u64,
    pub(crate) reads: Option<Arc<[Read]>>,
}

/// The connection's thread posts to it, and the subscription's reader takes from it.
pub(crate) struct SubscriptionQueue {
    pub(crate) namespace: ZPath,
    /// The watched path as the server knows it.
    pub(crate) watched: ZPath,
    pub(crate) scope: WatchScope,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    bytes: usize,
    /// Counts the `Watching` messages. Replies to requests of an earlier epoch are dropped.
    epoch: u64,
    watching: Option<WatchMode>,
    /// The requests of this epoch that are unanswered.
    awaited: usize,
    /// The first answers to a batch that is being read in parts.
    partial_answers: Vec<ReadResult>,
    reader: Option<Waker>,
}

impl SubscriptionQueue {
    /// `watched` lies within the `namespace`.
    pub(crate) fn new(namespace: &ZPath, watched: &ZPath, scope: WatchScope) -> Self {
        let watched = namespace.resolve(watched);
        let namespace = namespace.clone();
        Self { namespace, watched, scope, state: Mutex::default() }
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.state.lock().watching.is_some()
    }

    pub(crate) fn is_in_epoch(&self, epoch: u64) -> bool {
        self.state.lock().is_in_epoch(epoch)
    }

    /// The message for a change of `path` on the server, unless it is too deep for this subscription.
    pub(crate) fn create_change_message(&self, kind: ChangeKind, path: &str) -> Option<Message> {
        let below = path.strip_prefix(self.watched.as_prefix())?.trim_end_matches('/');
        // A change of a node's children lies one level below it.
        let depth = self.scope.depth().checked_sub(usize::from(kind == ChangeKind::Children))?;
        if depth < below.len() && below.matches('/').count() > depth {
            return None;
        }
        Some(Message::Changed(kind, self.namespace.relative(path)?))
    }

    /// Queues a message, and returns the waker of a reader that is waiting for one.
    #[must_use]
    pub(crate) fn post(&self, message: Message) -> Option<Waker> {
        self.state.lock().push(message)
    }

    /// Takes answers to the oldest unanswered request, and posts them once they are `complete`.
    /// Answers to a request of an earlier epoch are dropped.
    #[must_use]
    pub(crate) fn answer(
        &self,
        epoch: u64,
        answers: Vec<ReadResult>,
        complete: bool,
        is_atomic: bool,
    ) -> Option<Waker> {
        let mut state = self.state.lock();
        if !state.is_in_epoch(epoch) {
            return None;
        }
        let is_atomic = is_atomic && state.partial_answers.is_empty();
        if state.partial_answers.is_empty() {
            state.partial_answers = answers;
        } else {
            state.partial_answers.extend(answers);
        }
        let answers = complete.then(|| std::mem::take(&mut state.partial_answers))?;
        state.push(Message::ReadResults { answers, is_atomic })
    }

    /// Posts the outcome of the oldest unanswered request, which is a read barrier.
    #[must_use]
    pub(crate) fn answer_barrier(&self, epoch: u64, outcome: Result<()>) -> Option<Waker> {
        let mut state = self.state.lock();
        if state.is_in_epoch(epoch) { state.push(Message::Synced(outcome)) } else { None }
    }

    /// Takes all messages, with the epoch that they lead to.
    pub(crate) fn poll_take(&self, cx: &mut Context<'_>) -> Poll<(VecDeque<Message>, u64)> {
        let mut state = self.state.lock();
        if state.messages.is_empty() {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        state.bytes = 0;
        Poll::Ready((std::mem::take(&mut state.messages), state.epoch))
    }

    /// Counts a request that the reader has made.
    pub(crate) fn expect_reply(&self, epoch: u64) {
        let mut state = self.state.lock();
        state.awaited += usize::from(state.epoch == epoch);
    }

    /// Drops all that is queued or unanswered.
    pub(crate) fn restart(&self) {
        self.state.lock().collapse();
    }
}

impl State {
    fn is_in_epoch(&self, epoch: u64) -> bool {
        self.watching.is_some() && self.epoch == epoch
    }

    fn push(&mut self, message: Message) -> Option<Waker> {
        let mut can_wait = false;
        match &message {
            Message::Changed(..) if self.watching.is_none() => return None,
            Message::Changed(_, path) => {
                self.bytes += path.as_str().len();
                can_wait = self.awaited > 0 && self.messages.len() < MAX_NOTIFICATIONS_WITHOUT_WAKE;
            }
            Message::ReadResults { .. } | Message::Synced(_) => {
                self.awaited = self.awaited.saturating_sub(1)
            }
            Message::WatchEstablished(mode) => {
                self.watching = Some(*mode);
                self.start_epoch();
            }
            Message::Suspended | Message::Lost | Message::Ended(_) => self.watching = None,
        }
        self.bytes += size_of::<Message>();
        self.messages.push_back(message);
        if self.bytes > CAPACITY {
            self.collapse();
        } else if can_wait {
            return None;
        }
        self.reader.take()
    }

    fn start_epoch(&mut self) {
        self.epoch += 1;
        self.awaited = 0;
        self.partial_answers = Vec::new();
    }

    /// Replaces all that is queued by the least that leads to the current state.
    fn collapse(&mut self) {
        let dropped = std::mem::take(&mut self.messages);
        self.bytes = 0;
        self.start_epoch();
        if dropped.iter().any(|message| matches!(message, Message::Lost)) {
            self.messages.push_back(Message::Lost);
        }
        self.messages.push_back(match dropped.back() {
            Some(Message::Ended(cause)) => Message::Ended(cause.clone()),
            _ => self.watching.map_or(Message::Suspended, Message::WatchEstablished),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflowing_queue_collapses_to_a_reload_and_keeps_the_session_loss() {
        let queue = SubscriptionQueue::new(&ZPath::root(), &ZPath::root(), WatchScope::Subtree(1));
        let watching = || Message::WatchEstablished(WatchMode::Persistent);
        for message in [watching(), Message::Suspended, Message::Lost, watching()] {
            let _ = queue.post(message);
        }
        assert!(queue.is_in_epoch(2));
        let path = format!("/{}", "x".repeat(1 << 20));
        for _ in 0..16 {
            let _ = queue.post(queue.create_change_message(ChangeKind::Data, &path).unwrap());
        }
        assert!(!queue.is_in_epoch(2));
        assert_eq!(
            format!("{:?}", queue.state.lock().messages),
            "[Lost, WatchEstablished(Persistent)]"
        );
    }
}
