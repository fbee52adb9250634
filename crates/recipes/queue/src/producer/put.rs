//! Creates item nodes: in one exactly-once transaction or, on ZooKeeper 3.4, one at a time.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use zk_recipes_core::{Client, Error, ErrorKind, Op, OpResult, Result, Session, ZPath};
use zk_recipes_toolkit::__private::{FifoEntry, enqueue_commit, enqueue_request, txn_size_limits};
use zk_recipes_toolkit::{ExactlyOnce, retrying_session};

use super::ordering::{PutOrder, PutPosition};
use super::sequence_repair::SequenceCounter;
use crate::format::QueueLayout;

pub(crate) struct Producer {
    queue_path: ZPath,
    layout: QueueLayout,
    exactly_once: Arc<ExactlyOnce>,
    sequence_counter: SequenceCounter,
    order: PutOrder,
    /// Whether a put has succeeded. Until then the queue's znode may well be missing, so no put is pipelined.
    has_succeeded: AtomicBool,
}

/// How one attempt creates its item nodes.
#[derive(Clone, Copy, PartialEq)]
enum CreateMethod {
    /// In one transaction. It falls back to `Individually` if the server does not support that.
    Transaction,
    /// With one request for each item. No transaction is tried, so the first item is sent immediately.
    Individually,
}

/// Returns true if a put has failed because the queue's znode is missing.
fn is_queue_missing(error: &Error) -> bool {
    error.kind() == ErrorKind::NoNode && error.failed_op() == Some(0) && !error.may_have_applied()
}

/// Returns true if a put has failed because the server assigned the sequence number of an existing item.
fn is_sequence_collision(error: &Error) -> bool {
    error.kind() == ErrorKind::NodeExists && !error.may_have_applied()
}

impl Producer {
    pub(crate) fn new(
        queue_path: ZPath,
        layout: QueueLayout,
        exactly_once: Arc<ExactlyOnce>,
    ) -> Self {
        let sequence_counter = SequenceCounter::new(queue_path.clone(), layout);
        Self {
            queue_path,
            layout,
            exactly_once,
            sequence_counter,
            order: PutOrder::default(),
            has_succeeded: AtomicBool::new(false),
        }
    }

    /// Fixes the position of a put, behind all earlier ones.
    pub(crate) fn enqueue(&self) -> PutPosition {
        self.order.enqueue()
    }

    /// Adds `items` after the items of all puts before `position`.
    pub(crate) async fn put_in_order(
        &self,
        position: PutPosition,
        client: &Client,
        prefix: &str,
        items: Vec<Vec<u8>>,
    ) -> Result<()> {
        let session = retrying_session(client).await?;
        let (send_entry, mut put_guard) = self.order.wait_until_sendable(position).await;
        let items = Vec::from_iter(items.iter().map(Vec::as_slice));
        let method = if txn_size_limits(client).can_create_in_transactions() {
            CreateMethod::Transaction
        } else {
            CreateMethod::Individually
        };
        if !self.has_succeeded.load(Relaxed)
            || (method == CreateMethod::Individually && items.len() > 1)
        {
            // This put can take several round trips, to create the queue's znode or each item. A pipelined
            // later put would be applied in between.
            put_guard.wait_until_exclusive().await;
            self.put(&session, prefix, &items, &[]).await?;
            self.has_succeeded.store(true, Relaxed);
            return Ok(());
        }
        match self.try_put(&session, prefix, &items, &[], method, Some(send_entry)).await {
            Err(error) if is_queue_missing(&error) || is_sequence_collision(&error) => {
                put_guard.wait_until_exclusive().await;
            }
            result => return result.map(drop),
        }
        self.put(&session, prefix, &items, &[]).await.map(drop)
    }

    /// Adds `items` with names that start with `prefix`, and commits `extra_ops` in the same transaction. On
    /// ZooKeeper 3.4 `extra_ops` are committed after the items. It creates the queue's znode if that is missing.
    ///
    /// Returns the paths of the items, or no paths if the transaction's reply was lost.
    pub(crate) async fn put(
        &self,
        session: &Session,
        prefix: &str,
        items: &[&[u8]],
        extra_ops: &[Op],
    ) -> Result<Vec<ZPath>> {
        loop {
            let repaired = match self
                .try_put(session, prefix, items, extra_ops, CreateMethod::Transaction, None)
                .await
            {
                Err(error) if is_queue_missing(&error) => {
                    session.ensure_path(&self.queue_path).await.map(drop)
                }
                Err(error)
                    if is_sequence_collision(&error)
                        && error.failed_op().is_some_and(|op_index| op_index < items.len()) =>
                {
                    self.sequence_counter.skip_used_numbers(session).await
                }
                result => return result,
            };
            // No item has been added, whether or not the repair has applied.
            repaired.map_err(|error| error.with_may_have_applied(false))?;
        }
    }

    /// Makes one attempt at [`put`](Self::put). It drops `send_entry` once its first write is enqueued.
    async fn try_put(
        &self,
        session: &Session,
        prefix: &str,
        items: &[&[u8]],
        extra_ops: &[Op],
        method: CreateMethod,
        mut send_entry: Option<FifoEntry>,
    ) -> Result<Vec<ZPath>> {
        let prefix = self.queue_path.child(prefix)?;
        let items: Vec<_> = items.iter().map(|item| self.layout.encode_item(item)).collect();
        self.sequence_counter.check_not_exhausted(session).await?;
        let committed_paths = match method {
            CreateMethod::Individually => None,
            CreateMethod::Transaction => {
                match self
                    .create_in_transaction(session, &prefix, &items, extra_ops, send_entry.take())
                    .await
                {
                    // On ZooKeeper 3.4 a transaction cannot contain a create.
                    Err(error) if error.kind() == ErrorKind::Unsupported => None,
                    result => Some(result?),
                }
            }
        };
        let paths = match committed_paths {
            Some(paths) => paths,
            None => {
                self.create_individually(session, &prefix, &items, extra_ops, send_entry).await?
            }
        };
        self.sequence_counter.detect_exhaustion(session, &paths).await;
        Ok(paths)
    }

    async fn create_in_transaction(
        &self,
        session: &Session,
        prefix: &ZPath,
        items: &[Cow<'_, [u8]>],
        extra_ops: &[Op],
        send_entry: Option<FifoEntry>,
    ) -> Result<Vec<ZPath>> {
        let creates = items.iter().map(|data| Op::create_sequential(prefix, data));
        let ops = creates.chain(extra_ops.iter().cloned()).collect();
        let commit = enqueue_commit(&self.exactly_once, session, ops);
        drop(send_entry);
        let results = commit.await?;
        Ok(results.iter().flatten().take(items.len()).map(OpResult::path).cloned().collect())
    }

    /// An error after the first item has `may_have_applied`, because the put is then partly applied.
    async fn create_individually(
        &self,
        session: &Session,
        prefix: &ZPath,
        items: &[Cow<'_, [u8]>],
        extra_ops: &[Op],
        mut send_entry: Option<FifoEntry>,
    ) -> Result<Vec<ZPath>> {
        let mut paths = Vec::new();
        for data in items {
            let create = || session.create_sequential(prefix, data);
            // Since the first item, consumers may have emptied the queue and an operator may have deleted it.
            let reply =
                enqueue_request(if paths.is_empty() { create() } else { create().with_parents() });
            drop(send_entry.take());
            let mut result = reply.await;
            while !paths.is_empty() && result.as_ref().is_err_and(is_sequence_collision) {
                result = match self.sequence_counter.skip_used_numbers(session).await {
                    Ok(()) => create().await,
                    Err(error) => Err(error),
                };
            }
            match result {
                Ok(created) => paths.push(created.path().clone()),
                Err(error) if paths.is_empty() => return Err(error.with_failed_op(0)),
                Err(error) => return Err(error.with_may_have_applied(true)),
            }
        }
        if !extra_ops.is_empty() {
            enqueue_commit(&self.exactly_once, session, extra_ops.to_vec())
                .await
                .map_err(|error| error.with_may_have_applied(true))?;
        }
        Ok(paths)
    }
}
