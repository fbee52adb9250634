//! Acquires items by claiming them, for `receive` and `consume`.
//!
//! A claim is an ephemeral node with the item's name. The same transaction rewrites the item's data unchanged, at
//! the version that was read. That increments the version, which counts the attempt. It also fails if another
//! consumer has claimed the item since the read, under any claims path.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tracing::{error, warn};
use zk_recipes_core::{Error, ErrorKind, Op, OpResult, Result, Session, Stat, ZPath};
use zk_recipes_toolkit::__private::{closing, time, txn_size_limits};

use super::strategy::{AcquireOutcome, AcquireStrategy, RequeueOutcome};
use crate::delivery::{ClaimNode, ClaimedItem, Delivery, DeliveryContext};
use crate::format::ItemNode;
use crate::index::QueueIndex;

/// The most bytes of item data in one transaction. A single node may exceed it.
const MAX_BATCH_BYTES: usize = 256 << 10;

pub(crate) struct ClaimStrategy {
    pub(crate) context: Arc<DeliveryContext>,
}

/// The requests that claim one batch of item nodes.
struct ClaimBatch<'a> {
    session: &'a Session,
    nodes: &'a [ItemNode],
    claim_paths: Vec<ZPath>,
    /// The data of the claims. After a lost reply, it distinguishes them from other claims of the same session.
    nonce: String,
}

impl ClaimBatch<'_> {
    /// Creates the claims, and returns the stat of each one that this batch owns. The item nodes are rewritten if
    /// `increments_version` is true, and only checked otherwise. An error that a claim causes has that claim's path.
    async fn commit(&self, increments_version: bool) -> Result<Vec<Option<Stat>>> {
        let version_op = |ItemNode { path, data, stat, .. }: &ItemNode| {
            if increments_version { Op::set(path, data) } else { Op::check(path) }
                .version(stat.version())
        };
        let creates = self.claim_paths.iter().map(|path| Op::create(path, &self.nonce).ephemeral());
        let ops: Vec<_> = creates.chain(self.nodes.iter().map(version_op)).collect();
        match self.session.transaction(ops).idempotent().await {
            // On ZooKeeper 3.4 a transaction cannot contain a create.
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            // If the first attempt has applied, its retry fails on the first claim.
            Err(error) if error.kind() == ErrorKind::NodeExists && error.may_have_applied() => {
                return self.read_owned_claims().await;
            }
            result => {
                let results = result?;
                self.log_overwritten_items(&results);
                let create_results = results.iter().take(self.claim_paths.len());
                let stats = Vec::from_iter(create_results.map(|created| created.stat().copied()));
                return if stats.contains(&None) {
                    self.read_owned_claims().await
                } else {
                    Ok(stats)
                };
            }
        }
        let create = |path: &ZPath| {
            self.session.create(path, &self.nonce).ephemeral().idempotent().into_future()
        };
        for result in join_all(self.claim_paths.iter().map(create)).await {
            result?;
        }
        // After a lost reply, an idempotent create also succeeds on an older claim of this session.
        let stats = self.read_owned_claims().await?;
        if stats.contains(&None) {
            return Err(Error::new(
                ErrorKind::NodeExists,
                "claim the item",
                "an earlier claim of this session exists",
            ));
        }
        let ops: Vec<_> = self.nodes.iter().map(version_op).collect();
        self.log_overwritten_items(&self.session.transaction(ops).idempotent().await?);
        Ok(stats)
    }

    /// A set cannot be conditional on a node's `czxid`. If the queue was deleted and refilled after an item was
    /// read, the set has overwritten the new item with the same name.
    fn log_overwritten_items(&self, results: &[OpResult]) {
        for (node, result) in self.nodes.iter().rev().zip(results.iter().rev()) {
            if result.stat().is_some_and(|stat| !stat.is_same_node(&node.stat)) {
                error!(path = %node.path, "the queue was deleted during a claim, which has replaced a new item by an old one");
            }
        }
    }

    /// Returns the stat for each of `claim_paths`, or `None` if this batch has not created that node.
    async fn read_owned_claims(&self) -> Result<Vec<Option<Stat>>> {
        let is_owned = |(data, stat): &(Vec<u8>, Stat)| {
            data == self.nonce.as_bytes() && stat.ephemeral_owner() == Some(self.session.id())
        };
        let replies = self.session.get_many(&self.claim_paths).await?;
        Ok(replies.into_iter().map(|reply| reply.filter(is_owned).map(|(_, stat)| stat)).collect())
    }

    /// Deletes the claims that a failed commit has created. A partial commit is possible only on ZooKeeper 3.4.
    async fn roll_back(&self) -> Result<()> {
        for (path, stat) in self.claim_paths.iter().zip(self.read_owned_claims().await?) {
            if let Some(stat) = stat {
                self.session.delete(path).guaranteed(&stat).if_exists().await?;
            }
        }
        Ok(())
    }
}

impl ClaimStrategy {
    async fn claim_nodes(
        &self,
        session: &Session,
        index: &mut QueueIndex,
        nodes: Vec<ItemNode>,
    ) -> Result<AcquireOutcome<Delivery>> {
        let settings = &self.context.settings;
        let started_at = time::now();
        let _transaction_guard = self.context.unacked.track_claim_transaction();
        // `Client::close` waits only for the claim transactions that were tracked when it began.
        if closing(&settings.client).now_or_never().is_some() {
            return Err(Error::new(ErrorKind::Closed, "receive from", "the client is closing")
                .with_path(&settings.queue_path));
        }
        let claims_path = index.ensure_claims_path(session).await?;
        let claim_paths =
            nodes.iter().map(|node| claims_path.child(node.path.name())).collect::<Result<_>>()?;
        let batch = ClaimBatch {
            session,
            nodes: &nodes,
            claim_paths,
            nonce: time::rng().u64(..).to_string(),
        };
        let mut increments_version = true;
        // A lease is acquired concurrently and kept, so that the deliveries' leases need no further round trip.
        let (claim_stats, _lease) = loop {
            let error = match join(batch.commit(increments_version), session.lease()).await {
                (Ok(claim_stats), lease) => break (claim_stats, lease),
                (Err(error), _) => error,
            };
            if error.may_have_applied()
                || !txn_size_limits(&settings.client).can_create_in_transactions()
            {
                batch.roll_back().await?;
            }
            let failed_claim =
                batch.claim_paths.iter().find(|path| error.path() == Some(path.as_str()));
            match (error.kind(), failed_claim) {
                (ErrorKind::NodeExists, Some(claim_path)) => {
                    index.on_item_blocked(claim_path.name())?;
                    return Ok(AcquireOutcome::Conflict);
                }
                (ErrorKind::NoNode, Some(_)) => {
                    index.on_claims_path_missing();
                    return Ok(AcquireOutcome::Retry);
                }
                (ErrorKind::NoNode | ErrorKind::NodeExists | ErrorKind::BadVersion, _) => {
                    return Ok(AcquireOutcome::Conflict);
                }
                (ErrorKind::NoAuth, Some(_)) if index.use_nested_claims_path() => {
                    return Ok(AcquireOutcome::Retry);
                }
                // An item node that cannot be rewritten is only checked. A metadata node counts its attempt.
                (ErrorKind::NoAuth, None) if increments_version => increments_version = false,
                (ErrorKind::TooLarge, _) if increments_version && nodes.len() == 1 => {
                    increments_version = false
                }
                _ => return Err(error),
            }
        };
        let claim_paths = batch.claim_paths;
        let mut deliveries = Vec::new();
        for ((node, path), stat) in nodes.into_iter().zip(claim_paths).zip(claim_stats) {
            let Some(stat) = stat else { continue };
            let adjustment = index.prune_metadata(session, &node);
            let claim = ClaimNode { path, stat, has_incremented_version: increments_version };
            let item = ClaimedItem::new(&self.context, session, node, claim, adjustment);
            deliveries.push(self.start_delivery(session, item, started_at));
        }
        let results = join_all(deliveries).await;
        Ok(AcquireOutcome::Acquired(results.into_iter().filter_map(Result::transpose).collect()))
    }

    /// Returns `None` if `item` has exceeded `max_attempts`, and has been dead-lettered instead.
    async fn start_delivery(
        &self,
        session: &Session,
        mut item: ClaimedItem,
        started_at: Instant,
    ) -> Result<Option<Delivery>> {
        if let Some(max_attempts) = self.context.settings.max_attempts
            && item.attempts() > max_attempts
        {
            let cause =
                format!("no delivery was acknowledged within `max_attempts` ({max_attempts})");
            let cause = Error::new(ErrorKind::Other, "deliver", cause);
            item.move_to_dead_letters(cause).await?;
            return Ok(None);
        }
        if let Err(error) = item.store_uncounted_attempt().await {
            warn!(%error, "an attempt cannot be counted");
        }
        Ok(Some(item.into_delivery(session.lease().await?, time::elapsed_since(started_at))))
    }
}

impl AcquireStrategy for ClaimStrategy {
    type Output = Delivery;
    const DELETES_ITEMS: bool = false;

    async fn acquire_items(
        &mut self,
        session: &Session,
        index: &mut QueueIndex,
        mut nodes: Vec<ItemNode>,
        _max_items: usize,
    ) -> Result<AcquireOutcome<Delivery>> {
        let mut total_bytes = 0;
        let nodes_within_limit = nodes.iter().take_while(|node| {
            total_bytes += node.data.len();
            total_bytes <= MAX_BATCH_BYTES
        });
        let batch_size = nodes_within_limit.count().max(1);
        nodes.truncate(batch_size);
        self.claim_nodes(session, index, nodes).await
    }

    async fn requeue_items(&self, items: Vec<Delivery>) -> RequeueOutcome<Delivery> {
        // Errors are ignored, because the claim is released in any case.
        join_all(Vec::from_iter(items.into_iter().map(Delivery::give_back))).await;
        RequeueOutcome { failed_items: Vec::new(), is_refused: false }
    }
}
