//! Acquires items by deleting them, for `take` and `poll`, and requeues the items of cancelled calls.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tracing::error;
use zk_recipes_core::{Error, ErrorKind, Op, Result, Session, ZPath};
use zk_recipes_toolkit::__private::{closing, enqueue_commit};
use zk_recipes_toolkit::{retrying_session, sleep};

use super::strategy::{AcquireOutcome, AcquireStrategy, RequeueOutcome};
use crate::format::{ItemNode, QueueLayout, SplitNode, encode_frame};
use crate::in_flight::{InFlightGuard, InFlightItems};
use crate::index::QueueIndex;
use crate::producer::Producer;
use crate::settings::Settings;

/// The backoff after a requeue has failed with a transient error.
const REQUEUE_BACKOFF: Duration = Duration::from_millis(200);

pub(crate) struct TakeStrategy {
    pub(crate) settings: Arc<Settings>,
    pub(crate) in_flight: Arc<InFlightItems>,
}

/// An item that has been deleted from the queue.
pub(crate) struct TakenItem {
    data: Vec<u8>,
    source: SourceNode,
    guard: InFlightGuard,
}

/// The node that contained a taken item.
#[derive(Clone, PartialEq)]
struct SourceNode {
    path: ZPath,
    czxid: i64,
    /// True if the node has never contained other items. Otherwise a recreated node would restart at a version at
    /// which a slow consumer may have read those items, and that consumer's versioned write would succeed.
    is_safe_to_recreate: bool,
}

/// Items of one node whose requeue has definitely not applied.
struct FailedRequeue {
    items: Vec<TakenItem>,
    error: Error,
}

impl TakenItem {
    /// Returns the data for a caller, and stops tracking the item.
    pub(crate) fn into_data(self) -> Vec<u8> {
        self.guard.release();
        self.data
    }
}

fn is_conflict(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NoNode | ErrorKind::NodeExists | ErrorKind::BadVersion)
        && !error.may_have_applied()
}

impl TakeStrategy {
    /// Requeues `items`, which must be non-empty and have the same source node. If the outcome is unknown, it records
    /// a possible loss and returns `None`, because a retry could duplicate the items.
    async fn requeue_group(&self, items: Vec<TakenItem>) -> Option<FailedRequeue> {
        let source = &items[0].source;
        let item_data = Vec::from_iter(items.iter().map(|item| &*item.data));
        let result = match retrying_session(&self.settings.client).await {
            Ok(session) => self.write_items_back(session, source, &item_data).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            if error.may_have_applied() || !error.is_transient() {
                error!(path = %source.path, %error, "cannot put back an item that was taken for a cancelled call");
            }
            if !error.may_have_applied() {
                return Some(FailedRequeue { items, error });
            }
            self.in_flight.record_loss(error.with_path(&source.path));
        }
        for item in items {
            item.guard.release();
        }
        None
    }

    /// Writes `items` to their original position if that is safe, and otherwise appends them to the queue.
    async fn write_items_back(
        &self,
        session: Session,
        source: &SourceNode,
        items: &[&[u8]],
    ) -> Result<()> {
        let Settings { queue_path, layout, exactly_once, .. } = &*self.settings;
        loop {
            let queue_stat = session.exists(queue_path).await?;
            let replies = session.get_many([&source.path]).await?;
            // In a recreated queue, the old name belongs to a future item.
            let is_same_queue = queue_stat.is_some_and(|stat| stat.czxid() <= source.czxid);
            let result = match &replies[..] {
                [None] if is_same_queue && source.is_safe_to_recreate => {
                    self.recreate_node(&session, &source.path, items[0]).await
                }
                [Some((data, stat))] if is_same_queue && *layout != QueueLayout::Simple => {
                    let Some(remaining_items) = layout.decode_items(data) else { break };
                    let frame = encode_frame(&[items, &remaining_items].concat());
                    let set = Op::set(&source.path, frame).version(stat.version());
                    enqueue_commit(exactly_once, &session, vec![set]).await.map(drop)
                }
                _ => break,
            };
            if !result.as_ref().is_err_and(is_conflict) {
                return result;
            }
        }
        let producer = Producer::new(queue_path.clone(), *layout, exactly_once.clone());
        producer.put(&session, layout.parse_prefix(source.path.name()), items, &[]).await.map(drop)
    }

    async fn recreate_node(&self, session: &Session, path: &ZPath, item: &[u8]) -> Result<()> {
        let data = self.settings.layout.encode_item(item);
        match enqueue_commit(&self.settings.exactly_once, session, vec![Op::create(path, &data)])
            .await
        {
            // On ZooKeeper 3.4 a transaction cannot contain a create.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                session.create(path, data).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}

impl AcquireStrategy for TakeStrategy {
    type Output = TakenItem;
    const DELETES_ITEMS: bool = true;

    async fn acquire_items(
        &mut self,
        session: &Session,
        index: &mut QueueIndex,
        nodes: Vec<ItemNode>,
        max_items: usize,
    ) -> Result<AcquireOutcome<TakenItem>> {
        let client = session.client();
        let mut ops = Vec::new();
        let mut taken_items = Vec::new();
        let mut deleted_nodes = Vec::new();
        for node in &nodes {
            if taken_items.len() == max_items {
                break;
            }
            let SplitNode { items, remaining_frame } =
                node.split_items(max_items - taken_items.len());
            let is_safe_to_recreate = self.settings.layout == QueueLayout::Simple
                || (node.stat.version() == 0 && items.len() == 1 && remaining_frame.is_none());
            let source = SourceNode {
                path: node.path.clone(),
                czxid: node.stat.czxid(),
                is_safe_to_recreate,
            };
            for data in items {
                let guard = self.in_flight.track_item(&node.path);
                taken_items.push(TakenItem { data, source: source.clone(), guard });
            }
            let op = match remaining_frame {
                Some(frame) => Op::set(&node.path, frame),
                None => {
                    deleted_nodes.push(node);
                    Op::delete(&node.path)
                }
            };
            // Since the read, another consumer may have claimed the node or taken some of its items.
            ops.push(op.version(node.stat.version()));
        }
        // `Client::close` waits only for the items that were tracked when it began.
        let result = match closing(&client).now_or_never() {
            Some(()) => Err(Error::new(ErrorKind::Closed, "take from", "the client is closing")
                .with_path(&self.settings.queue_path)),
            None => enqueue_commit(&self.settings.exactly_once, session, ops).await,
        };
        if let Err(mut error) = result {
            if error.may_have_applied() {
                error = error.with_path(&nodes[0].path);
                self.in_flight.record_loss(error.clone());
            }
            for item in taken_items {
                item.guard.release();
            }
            return if is_conflict(&error) { Ok(AcquireOutcome::Conflict) } else { Err(error) };
        }
        // The items are deleted, so they must be returned even if the client has stopped since.
        if index.apply_received_changes().is_ok() {
            for node in deleted_nodes {
                index.remove_item(node.path.name());
                for path in index.prune_metadata(session, node).paths {
                    session.delete(path).if_exists().detach();
                }
            }
        }
        Ok(AcquireOutcome::Acquired(taken_items.into_iter().map(Ok).collect()))
    }

    async fn requeue_items(&self, mut items: Vec<TakenItem>) -> RequeueOutcome<TakenItem> {
        // Split into groups of consecutive items with the same source node, from the last to the first.
        let mut groups = Vec::new();
        while let Some(last) = items.last() {
            let previous_group_end = items.iter().rposition(|item| item.source != last.source);
            groups.push(items.split_off(previous_group_end.map_or(0, |position| position + 1)));
        }
        let outcomes =
            join_all(groups.into_iter().rev().map(|group| self.requeue_group(group))).await;
        let failures = Vec::from_iter(outcomes.into_iter().flatten());
        let has_transient_error = failures.iter().any(|failure| failure.error.is_transient());
        if has_transient_error {
            sleep(REQUEUE_BACKOFF).await;
        }
        RequeueOutcome {
            is_refused: !failures.is_empty() && !has_transient_error,
            failed_items: failures.into_iter().flat_map(|failure| failure.items).collect(),
        }
    }
}
