//! Selects a batch of available items from the index, and reads their nodes.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use zk_recipes_core::{Error, ErrorKind, Result, Session, ZPath};
use zk_recipes_toolkit::__private::time;

use super::contention::ContentionControl;
use super::strategy::{AcquireOutcome, AcquireStrategy};
use super::waiters::Demand;
use crate::delivery::DeliveryContext;
use crate::format::{ItemNode, QUARANTINE_DELAY, ReadNodes, count_deleted_children};
use crate::index::QueueIndex;

/// The bounds of the read-ahead: how many extra nodes are read after a read has returned no usable item.
const MIN_READ_AHEAD: usize = 7;
const MAX_READ_AHEAD: usize = 2000;
/// Each further read without a usable item multiplies the read-ahead by this factor.
const READ_AHEAD_GROWTH: usize = 8;

/// How long a node that cannot be read or deleted is skipped, after its error has been returned to a waiter.
const FAILED_NODE_SKIP_DURATION: Duration = Duration::from_secs(10);

/// A consumer that skips a round waits one round trip, within these bounds, for the selection of another consumer to
/// become visible.
const MIN_SKIPPED_ROUND_DELAY: Duration = Duration::from_millis(1);
const MAX_SKIPPED_ROUND_DELAY: Duration = Duration::from_millis(100);

pub(super) enum Selection {
    Nodes(Vec<ItemNode>),
    /// No item is available.
    Empty,
    /// Items may be available, so the selection must be repeated.
    Retry,
}

pub(super) struct Selector<S> {
    pub(super) strategy: S,
    context: Arc<DeliveryContext>,
    /// Built on demand, and dropped when it fails or is too costly to maintain.
    index: Option<QueueIndex>,
    /// The index's message count when the last waiter completed.
    message_count_at_idle: usize,
    contention: ContentionControl,
    read_ahead: usize,
}

impl<S: AcquireStrategy> Selector<S> {
    pub(super) fn new(context: Arc<DeliveryContext>, strategy: S) -> Self {
        Self {
            strategy,
            context,
            index: None,
            message_count_at_idle: 0,
            contention: ContentionControl::new(),
            read_ahead: 0,
        }
    }

    /// Selects and reads a batch of available items for `demand`.
    pub(super) async fn select_batch(
        &mut self,
        session: &Session,
        demand: Demand,
    ) -> Result<Selection> {
        let Self { context, index, contention, .. } = self;
        let settings = &context.settings;
        let index = match index {
            Some(index) => index,
            None => index.insert(QueueIndex::subscribe(settings)?),
        };
        let batch_size = demand.item_count.min(contention.max_batch_size());
        let window = contention.selection_window();
        index.delete_orphaned_metadata(session).await?;
        index.refresh(session, batch_size).await?;
        if index.available_items().next().is_none()
            && (demand.has_non_blocking_waiter || index.is_count_check_due())
        {
            index.verify_child_counts(session).await?;
            index.refresh(session, batch_size).await?;
        }
        let available_count = index.available_items().take(batch_size * window).count();
        if available_count == 0 {
            contention.on_waiters_served();
            return Ok(Selection::Empty);
        }

        // With fewer available items than competing consumers, most consumers must skip this round.
        let offset = time::rng().usize(..window) * batch_size.min(available_count);
        if offset >= available_count {
            contention.skip_round();
            let round_trip = settings.client.stats().round_trip().unwrap_or_default();
            time::sleep(round_trip.clamp(MIN_SKIPPED_ROUND_DELAY, MAX_SKIPPED_ROUND_DELAY)).await;
            return Ok(Selection::Retry);
        }
        // A call that overlaps no other must receive the oldest item, so `offset` needs evidence of a concurrent
        // call: another waiter, an existing claim, or a deletion between two reads.
        contention.has_concurrent_call |=
            demand.waiter_count > 1 || (!S::DELETES_ITEMS && window > 1 && index.has_claims());
        if offset > 0 && !contention.has_concurrent_call && S::DELETES_ITEMS {
            let deletions_before =
                count_deleted_children(session.exists(&settings.queue_path).await?);
            let deletions_after =
                count_deleted_children(session.exists(&settings.queue_path).await?);
            contention.has_concurrent_call = deletions_after != deletions_before;
            index.apply_received_changes()?;
        }
        let names = index
            .available_items()
            .skip(if contention.has_concurrent_call { offset } else { 0 })
            .take(batch_size.saturating_add(self.read_ahead));
        let paths = names.map(|name| settings.queue_path.child(name)).collect::<Result<_>>()?;
        let mut nodes = self.read_usable_nodes(session, paths).await?;
        nodes.truncate(batch_size);
        Ok(if nodes.is_empty() { Selection::Retry } else { Selection::Nodes(nodes) })
    }

    /// Reads `paths`, and returns the nodes that exist, contain an item, and are still unblocked.
    async fn read_usable_nodes(
        &mut self,
        session: &Session,
        paths: Vec<ZPath>,
    ) -> Result<Vec<ItemNode>> {
        let Self { context, index: Some(index), contention, .. } = self else {
            return Ok(Vec::new());
        };
        let ReadNodes { mut nodes, missing_paths } =
            ItemNode::read_many(session, paths, context.settings.layout).await.inspect_err(
                |error| {
                    if error.kind() == ErrorKind::NoAuth
                        && let Some(Ok(path)) = error.path().map(ZPath::new)
                    {
                        index.skip_item(path.name(), FAILED_NODE_SKIP_DURATION);
                    }
                },
            )?;
        index.apply_received_changes()?;
        for path in &missing_paths {
            index.record_read_miss(path.name());
        }
        // The first reply for a call follows the notifications of all changes that preceded the call. Only now
        // can the index confirm that the selected items are the oldest.
        let must_verify_oldest = !contention.has_concurrent_call
            && !std::mem::replace(&mut contention.has_completed_read, true);
        // A node with a nonzero version has been claimed before, and may have been claimed or delayed again.
        if must_verify_oldest
            || !index.is_loaded()
            || nodes.iter().any(|node| node.stat.version() != 0)
        {
            index.refresh(session, 0).await?;
        }
        nodes.retain(|node| index.is_unblocked(node.path.name()));
        if must_verify_oldest
            && !index.available_items().zip(&nodes).all(|(name, node)| name == node.path.name())
        {
            return Ok(Vec::new());
        }
        let (usable_nodes, unusable_nodes): (Vec<_>, Vec<_>) =
            nodes.into_iter().partition(|node| node.count_items().is_ok_and(|count| count > 0));
        let needs_read_ahead =
            usable_nodes.is_empty() && missing_paths.len() + unusable_nodes.len() > 0;
        // Reading past missing items is wasted beyond the point at which the listing is replaced.
        let useful_read_ahead =
            if unusable_nodes.is_empty() { index.remaining_read_misses() } else { MAX_READ_AHEAD };
        self.read_ahead = if needs_read_ahead {
            let grown = self.read_ahead.saturating_mul(READ_AHEAD_GROWTH);
            grown.min(useful_read_ahead).clamp(MIN_READ_AHEAD, MAX_READ_AHEAD)
        } else {
            0
        };
        for node in &unusable_nodes {
            match node.count_items() {
                Ok(_) => delete_empty_node(index, session, node).await?,
                Err(cause) => {
                    quarantine_malformed_node(context, index, session, node, &cause).await?
                }
            }
        }
        Ok(usable_nodes)
    }

    /// Acquires at most `max_items` items of `nodes`. The result is empty if the selection must be repeated, for
    /// example after a conflict.
    pub(super) async fn acquire_items(
        &mut self,
        session: &Session,
        nodes: Vec<ItemNode>,
        max_items: usize,
    ) -> Result<Vec<Result<S::Output>>> {
        let Some(index) = &mut self.index else { return Ok(Vec::new()) };
        let batch_size = nodes.len();
        match self.strategy.acquire_items(session, index, nodes, max_items).await {
            Ok(AcquireOutcome::Acquired(results)) => {
                self.contention.on_success();
                return Ok(results);
            }
            Ok(AcquireOutcome::Conflict) => self.contention.on_conflict(batch_size),
            Ok(AcquireOutcome::Retry) => {}
            Err(error) if error.kind() == ErrorKind::TooLarge && batch_size > 1 => {
                self.contention.halve_batch_size(batch_size);
            }
            Err(error) => return Err(error),
        }
        Ok(Vec::new())
    }

    /// Waits until an item may have become available. It is cancel-safe.
    pub(super) async fn wait_for_change(&mut self) -> Result<()> {
        let Some(index) = &mut self.index else { return Ok(()) };
        index.wait_for_change().await
    }

    /// Makes the next attempt start from new listings.
    pub(super) fn drop_index(&mut self) {
        self.index = None;
    }

    /// Handles a failed attempt. An index with a server error is dropped, so that the next attempt repeats the
    /// rejected watch or listing.
    pub(super) fn on_failure(&mut self, error: &Error) {
        self.contention.on_waiters_served();
        self.index.take_if(|index| !error.is_transient() && index.has_server_error());
    }

    /// Call it when no waiter remains.
    pub(super) fn enter_idle(&mut self) {
        self.contention.on_waiters_served();
        self.message_count_at_idle = self.index.as_ref().map_or(0, QueueIndex::message_count);
    }

    /// Keeps the index current for the next call. Once that has cost more than new listings would, it drops the
    /// index and returns `Ready`.
    pub(super) fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.index.take_if(|index| {
            index.poll_changes(cx).is_err()
                || index.is_cheaper_to_rebuild(
                    index.message_count().saturating_sub(self.message_count_at_idle),
                )
        });
        if self.index.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// Deletes a `node` whose frame contains no item.
async fn delete_empty_node(
    index: &mut QueueIndex,
    session: &Session,
    node: &ItemNode,
) -> Result<()> {
    match session.delete(&node.path).version(node.stat.version()).idempotent().await {
        Err(error) if !matches!(error.kind(), ErrorKind::NoNode | ErrorKind::BadVersion) => {
            index.skip_item(node.path.name(), FAILED_NODE_SKIP_DURATION);
            // No item has been acquired, whether or not the delete has applied.
            Err(error.with_may_have_applied(false))
        }
        _ => Ok(()),
    }
}

/// Quarantines a `node` whose frame cannot be decoded.
async fn quarantine_malformed_node(
    context: &DeliveryContext,
    index: &mut QueueIndex,
    session: &Session,
    node: &ItemNode,
    cause: &Error,
) -> Result<()> {
    let name = node.path.name();
    let quarantine = async {
        let claim_path = index.ensure_claims_path(session).await?.child(name)?;
        context
            .dead_letters
            .quarantine_item(session, &node.path, &node.stat, &claim_path, cause)
            .await
    };
    match quarantine.await {
        Ok(()) => index.on_item_blocked(name),
        // No item has been acquired, whether or not the metadata node has been created.
        Err(error) if error.is_transient() => Err(error.with_may_have_applied(false)),
        Err(error) if error.kind() == ErrorKind::NoNode => Ok(()),
        // Without a metadata node, each consumer reports and skips the item separately.
        Err(_) => {
            context.dead_letters.report_quarantine(cause);
            index.skip_item(name, QUARANTINE_DELAY);
            Ok(())
        }
    }
}
