//! The loop that all watches of this module share: mark the node dirty, read it, and compare.
//!
//! [`NodeSubscription`] owns the dirty flag and keeps at most one batch of reads in flight. An
//! [`Observer`] decides which notifications matter, what to read, and what a result means.

use std::collections::VecDeque;

use zk_recipes_connection::WatchSubscription;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::subscription::{
    ChangeKind, Message, Read, ReadKind, ReadResult, WatchScope,
};

use crate::{Result, Stat, WatchMode, ZPath};

/// An [`Observer`]'s response to a notification.
#[derive(Debug, PartialEq)]
pub(super) enum Action<T> {
    Ignore,
    /// The node may have changed, so it must be read again.
    MarkDirty,
    /// The watch is complete.
    Finish(T),
}

/// The part of a watch that is specific to its kind. It does no I/O.
pub(super) trait Observer {
    type Output;

    /// Handles a new watch, before which any change may have been missed. Returns whether the node
    /// must be read.
    fn on_watch_established(&mut self, mode: WatchMode) -> Result<bool>;

    /// Handles a notification of a change at `path`.
    fn on_change(&mut self, change: ChangeKind, path: ZPath) -> Action<Self::Output>;

    /// The reads to send when the node is dirty. In one-shot mode they also set the watches.
    fn reads(&self) -> &'static [ReadKind];

    /// Handles the `results` of [`reads`](Self::reads), none of which has failed. `stat` is the
    /// last result, if that is a stat. Returns the output if the watch is complete.
    fn on_read(&mut self, stat: Option<Stat>, results: &[ReadResult]) -> Option<Self::Output>;
}

/// A subscription to one node. It ends with its client, and with its session if it is bound to one.
pub(super) struct NodeSubscription {
    context: ClientContext,
    subscription: WatchSubscription,
    path: ZPath,
    /// Whether the node may have changed since the last read was sent.
    is_dirty: bool,
    is_reading: bool,
}

impl NodeSubscription {
    pub(super) fn open(context: &ClientContext, path: &ZPath, scope: WatchScope) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            subscription: context.subscribe(path, scope)?,
            path: path.clone(),
            is_dirty: false,
            is_reading: false,
        })
    }

    /// Processes messages until `observer` has an output.
    pub(super) async fn run<O: Observer>(mut self, mut observer: O) -> Result<O::Output> {
        loop {
            if let Some(output) = self.process_messages(&mut observer).await? {
                return Ok(output);
            }
        }
    }

    /// Waits for the next batch of messages and passes it to `observer`. Unless that finishes the
    /// watch, it then reads the node if it is dirty. It is cancel-safe.
    pub(super) async fn process_messages<O: Observer>(
        &mut self,
        observer: &mut O,
    ) -> Result<Option<O::Output>> {
        for message in self.recv().await? {
            match message {
                Message::WatchEstablished(mode) => {
                    self.is_dirty = observer.on_watch_established(mode)?;
                    // No earlier read will be answered.
                    self.is_reading = false;
                }
                Message::Changed(change, path) => match observer.on_change(change, path) {
                    Action::Ignore => {}
                    Action::MarkDirty => self.is_dirty = true,
                    Action::Finish(output) => return Ok(Some(output)),
                },
                Message::ReadResults { answers: results, .. } => {
                    self.is_reading = false;
                    let stat = self.last_stat(&results)?;
                    if let Some(output) = observer.on_read(stat, &results) {
                        return Ok(Some(output));
                    }
                }
                _ => {}
            }
        }
        self.read_if_dirty(observer.reads());
        Ok(None)
    }

    /// Reads the node without a notification, now or after the read that is in flight.
    pub(super) fn refresh(&mut self, observer: &impl Observer) {
        self.is_dirty = true;
        self.read_if_dirty(observer.reads());
    }

    fn read_if_dirty(&mut self, kinds: &[ReadKind]) {
        if self.is_dirty && !self.is_reading {
            self.is_dirty = false;
            self.is_reading = true;
            let reads = kinds.iter().map(|&kind| Read { path: self.path.clone(), kind });
            self.subscription.read(reads.collect());
        }
    }

    /// Returns the last result if it is a stat, or the error of the first read that has failed.
    fn last_stat(&self, results: &[ReadResult]) -> Result<Option<Stat>> {
        results.iter().try_fold(None, |_, result| match result {
            ReadResult::Stat(stat) => Ok(Some(*stat)),
            ReadResult::Failed(error) => Err(error.clone().with_path(&self.path)),
            _ => Ok(None),
        })
    }

    async fn recv(&mut self) -> Result<VecDeque<Message>> {
        let ended = self
            .context
            .connection
            .wait_for(|status| status.terminal_error("watch", self.context.session));
        tokio::select! {
            biased;
            error = ended => Err(error.with_path(&self.path)),
            messages = self.subscription.recv() => match messages.back() {
                Some(Message::Ended(cause)) => Err(cause.clone().with_path(&self.path)),
                _ => Ok(messages),
            },
        }
    }
}
