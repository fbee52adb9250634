//! An item that stays in the queue until it is acknowledged.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::{Error, ErrorKind, Lease, Op, Result, Session, Stat, ZPath};
use zk_recipes_toolkit::__private::{
    EndOnDrop, acknowledge, claim_guard, debug_fields, start_hold, start_of,
};
use zk_recipes_toolkit::{CloseSignal, DeleteGuard, GuardedTransaction};

use crate::dead_letter::DeadLetters;
use crate::format::{
    AttemptAdjustment, ItemMetadata, ItemNode, SplitNode, StoredAdjustment, create_metadata_node,
    unix_time_now,
};
use crate::in_flight::{AttemptCredit, DeliveryGuard, UnackedDeliveries};
use crate::settings::Settings;
use crate::stats::DeliveryOutcome;

/// An item that this consumer has claimed. It is held as a lock is: [`is_held`](Self::is_held) turns false before
/// the server can give the item to another consumer.
///
/// End it with [`ack`](Self::ack), [`retry_after`](Self::retry_after) or [`give_back`](Self::give_back). If it is
/// dropped instead, or the session is lost, its attempt counts and the item is delivered again at once.
#[must_use = "dropping it returns the item to the queue"]
pub struct Delivery {
    // Fields drop in declaration order, so the hold ends before the claim is deleted.
    hold: EndOnDrop,
    _guard: DeliveryGuard,
    item: ClaimedItem,
    /// The shutdown signal of the worker pool that runs this delivery, if any.
    pub(crate) pool_shutdown: Option<CloseSignal>,
}

/// The state that the consumers and deliveries of one queue handle share.
pub(crate) struct DeliveryContext {
    pub(crate) settings: Arc<Settings>,
    pub(crate) dead_letters: DeadLetters,
    pub(crate) unacked: Arc<UnackedDeliveries>,
}

/// A claim that this session has created.
pub(crate) struct ClaimNode {
    pub(crate) path: ZPath,
    pub(crate) stat: Stat,
    /// Whether the claim transaction has incremented the version of the item node.
    pub(crate) has_incremented_version: bool,
}

/// The first item of a node that this session has claimed. Dropping it deletes the claim.
pub(crate) struct ClaimedItem {
    context: Arc<DeliveryContext>,
    session: Session,
    item_path: ZPath,
    /// The stat of the item node before the claim.
    item_stat: Stat,
    /// The version of the item node after the claim.
    claimed_version: i32,
    claim_path: ZPath,
    claim_czxid: i64,
    claim_guard: DeleteGuard,
    data: Vec<u8>,
    /// The node's data without this item, if the node contains further items.
    remaining_frame: Option<Vec<u8>>,
    /// Includes the current attempt.
    adjustment: AttemptAdjustment,
    /// The metadata nodes that record the item's adjustment.
    adjustment_paths: Vec<ZPath>,
}

impl ClaimedItem {
    pub(crate) fn new(
        context: &Arc<DeliveryContext>,
        session: &Session,
        node: ItemNode,
        claim: ClaimNode,
        stored: StoredAdjustment,
    ) -> Self {
        let SplitNode { mut items, remaining_frame } = node.split_items(1);
        let mut claimed_version = node.stat.version();
        let mut adjustment = stored.adjustment;
        if claim.has_incremented_version {
            claimed_version = claimed_version.wrapping_add(1);
        } else {
            adjustment.uncounted = adjustment.uncounted.saturating_add(1);
        }
        Self {
            context: context.clone(),
            session: session.clone(),
            item_path: node.path,
            item_stat: node.stat,
            claimed_version,
            claim_guard: claim_guard(session.delete(&claim.path).guaranteed(&claim.stat)),
            claim_czxid: claim.stat.czxid(),
            claim_path: claim.path,
            data: items.pop().unwrap_or_default(),
            remaining_frame,
            adjustment,
            adjustment_paths: stored.paths,
        }
    }

    fn has_incremented_version(&self) -> bool {
        self.claimed_version != self.item_stat.version()
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.adjustment.count_attempts(self.claimed_version).max(1)
    }

    fn format_adjustment_path(&self, adjustment: AttemptAdjustment) -> String {
        ItemMetadata::Attempts { czxid: self.item_stat.czxid(), adjustment }
            .to_path(&self.claim_path)
    }

    /// Returns the adjustment with which the current attempt does not count.
    fn refunded_adjustment(&self) -> AttemptAdjustment {
        AttemptAdjustment {
            refunded: self.adjustment.refunded.saturating_add(1),
            ..self.adjustment
        }
    }

    /// Creates the metadata node for `adjustment`, and deletes the nodes that it supersedes.
    async fn store_adjustment(&mut self, adjustment: AttemptAdjustment) -> Result<()> {
        let path = ZPath::new(self.format_adjustment_path(adjustment))?;
        create_metadata_node(&self.session, path.as_str()).await?;
        self.adjustment_paths.retain(|old_path| *old_path != path);
        self.delete_adjustment_nodes();
        self.adjustment = adjustment;
        self.adjustment_paths = vec![path];
        Ok(())
    }

    fn delete_adjustment_nodes(&self) {
        for path in &self.adjustment_paths {
            self.session.delete(path).if_exists().detach();
        }
    }

    /// Records the current attempt in a metadata node, if the claim could not increment the item node's version.
    pub(crate) async fn store_uncounted_attempt(&mut self) -> Result<()> {
        if self.has_incremented_version() {
            Ok(())
        } else {
            self.store_adjustment(self.adjustment).await
        }
    }

    pub(crate) fn into_delivery(self, lease: Lease, wait_duration: Duration) -> Delivery {
        let lease = lease.tolerate_suspension(self.context.settings.tolerates_suspension);
        let credit = AttemptCredit {
            session: self.session.clone(),
            metadata_path: self.format_adjustment_path(self.refunded_adjustment()),
        };
        Delivery {
            hold: start_hold(
                &self.session,
                &self.claim_path,
                self.claim_czxid,
                std::slice::from_ref(&self.item_path),
                lease,
                "queue",
                wait_duration,
            ),
            _guard: self.context.unacked.track_delivery(credit),
            item: self,
            pool_shutdown: None,
        }
    }

    /// Compares the node's `czxid`. A recreated queue reuses item names, and a write can be conditional only on a
    /// version, so this needs a read.
    async fn is_in_queue(&self) -> Result<bool> {
        Ok(self
            .session
            .exists(&self.item_path)
            .await?
            .is_some_and(|stat| stat.is_same_node(&self.item_stat)))
    }

    /// Returns the result of `ack` for an item that has already been deleted. That is no error for an item with an
    /// id, which `Queue::remove` may delete while it is claimed.
    fn ack_deleted_item(&self) -> Result<()> {
        if self.context.settings.layout.parse_id(self.item_path.name()).is_some() {
            return Ok(());
        }
        let cause = "the item's node was deleted during the delivery";
        Err(Error::new(ErrorKind::NoNode, "acknowledge", cause).with_path(&self.item_path))
    }

    /// Returns the operations that delete the claim and remove the item, in that order.
    ///
    /// A node with further items is rewritten and, if possible, not recreated: a new node would restart at a version
    /// at which a slow consumer may have read the old one. The attempt count restarts for those items.
    async fn prepare_removal(&mut self) -> Result<Vec<Op>> {
        let delete_claim = Op::delete(&self.claim_path);
        let delete_node = Op::delete(&self.item_path).version(self.claimed_version);
        Ok(match self.remaining_frame.clone() {
            None => vec![delete_claim, delete_node],
            Some(frame) if !self.has_incremented_version() => {
                vec![delete_claim, delete_node, Op::create(&self.item_path, frame)]
            }
            Some(frame) => {
                let next_version = self.claimed_version.wrapping_add(1);
                self.store_adjustment(self.adjustment.reset_at_version(next_version)).await?;
                vec![delete_claim, Op::set(&self.item_path, frame).version(self.claimed_version)]
            }
        })
    }

    /// Returns true if the removal rewrites the item node instead of deleting it.
    fn removal_keeps_node(&self) -> bool {
        self.remaining_frame.is_some() && self.has_incremented_version()
    }

    /// Cleans up after the operations of [`prepare_removal`](Self::prepare_removal) have been committed.
    fn finish_removal(self) {
        if !self.removal_keeps_node() {
            self.delete_adjustment_nodes();
        }
        self.claim_guard.cancel();
    }

    async fn remove_from_queue(mut self) -> Result<()> {
        if !self.is_in_queue().await? {
            return self.ack_deleted_item();
        }
        let removal_ops = self.prepare_removal().await?;
        match self.session.transaction(removal_ops).idempotent().await {
            // The retry has found no claim. Within the session, only the first attempt can have deleted it.
            Err(error) if error.failed_op() == Some(0) && error.may_have_applied() => {}
            Err(error) if error.failed_op() == Some(1) && error.kind() == ErrorKind::NoNode => {
                return self.ack_deleted_item();
            }
            result => drop(result?),
        }
        self.context.settings.counters.record_outcome(DeliveryOutcome::Acknowledged);
        let session = self.session.clone();
        let keeps_node = self.removal_keeps_node();
        let temporary_path = self.context.settings.queue_path.child("nudge")?;
        self.finish_removal();
        if keeps_node {
            trigger_child_watch(&session, &temporary_path).await;
        }
        Ok(())
    }

    /// Moves the item to the dead-letter queue, or quarantines it if it is too large to be moved.
    pub(crate) async fn move_to_dead_letters(mut self, cause: Error) -> Result<()> {
        if !self.is_in_queue().await? {
            return Ok(());
        }
        let cause = cause.with_path(&self.item_path);
        let removal_ops = self.prepare_removal().await?;
        let dead_letters = &self.context.dead_letters;
        match dead_letters
            .add_letter(&self.session, &self.item_path, &self.data, &removal_ops, &cause)
            .await
        {
            Ok(()) => self.finish_removal(),
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                dead_letters
                    .quarantine_item(
                        &self.session,
                        &self.item_path,
                        &self.item_stat,
                        &self.claim_path,
                        &cause,
                    )
                    .await?;
            }
            // Another client has deleted or modified the item.
            Err(error) if matches!(error.kind(), ErrorKind::NoNode | ErrorKind::BadVersion) => {}
            // Whether or not the move has applied, the item is in one of the two queues and is not lost.
            Err(error) => return Err(error.with_may_have_applied(false)),
        }
        Ok(())
    }
}

/// Creates and deletes a child of the queue, and ignores errors. A Curator consumer that has found a node claimed
/// retries it only after its child watch on the queue fires.
async fn trigger_child_watch(session: &Session, temporary_path: &ZPath) {
    let _ = session.transaction([Op::create(temporary_path, ""), Op::delete(temporary_path)]).await;
}

impl Delivery {
    /// The id that the item was [put with](crate::Queue::put_with_id).
    pub fn id(&self) -> Option<&str> {
        self.item.context.settings.layout.parse_id(self.path().name())
    }

    /// The item.
    pub fn data(&self) -> &[u8] {
        &self.item.data
    }

    /// The item's node, which is the same each time that it is delivered.
    pub fn path(&self) -> &ZPath {
        &self.item.item_path
    }

    /// How often the item has been delivered, this time included, so 1 at first. A delivery counts also if its
    /// consumer died, but not if it was requeued with [`give_back`](Self::give_back).
    pub fn attempts(&self) -> u32 {
        self.item.attempts()
    }

    /// A fencing token, which is higher for each later delivery of this item.
    pub fn token(&self) -> i64 {
        self.hold.hold().token()
    }

    /// Whether this consumer still owns the item. That ends when the connection breaks or its lease expires, and
    /// when the item or its claim is deleted. It reads the lease's clock, and sends no request.
    pub fn is_held(&self) -> bool {
        self.hold.hold().is_held()
    }

    /// Waits until the item is no longer [held](Self::is_held). It is cancel-safe.
    pub async fn lost(&self) {
        self.hold.hold().lost().await;
    }

    /// Waits until the job should finish: at the signal that shuts its [pool](crate::Queue::consume) down, or when it is
    /// lost. It is cancel-safe.
    pub async fn revoked(&self) {
        match &self.pool_shutdown {
            Some(shutdown) => _ = shutdown.unless_requested(self.lost()).await,
            None => self.lost().await,
        }
    }

    /// Runs `work`, but drops it and returns `None` as soon as the item is no longer held.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        self.hold.hold().while_held(work).await
    }

    /// Commits writes that the server applies only while the item is claimed.
    ///
    /// # Errors
    /// [`NotHeld`](ErrorKind::NotHeld), and those of any transaction.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.hold.hold().transaction(ops)
    }

    /// Ends the hold, and keeps the claim.
    pub(crate) fn into_claimed_item(self) -> ClaimedItem {
        self.item
    }

    /// Removes the item from the queue, after the writes that the client began while it held the item. It works for
    /// as long as the claim exists, so also after a disconnect that the session has survived.
    ///
    /// # Errors
    /// `SessionExpired` if the claim has ended: the item is then delivered again, unless the error
    /// says that this may have applied. `BadVersion` if another client has modified the item's node, which then stays.
    /// `NoNode` if it has been deleted, as in a purge of the queue. A new item of the same name stays.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is either removed or delivered again.
    pub async fn ack(self) -> Result<()> {
        let item = self.into_claimed_item();
        acknowledge(&item.session.client(), start_of(&item.claim_guard), item.remove_from_queue())
            .await
    }

    /// Requeues the item, to be delivered again after `delay`. It keeps its position in the queue.
    ///
    /// The time is stored, so it outlasts this process. Each consumer compares it with its own clock.
    ///
    /// # Errors
    /// `SessionExpired` if the claim has ended, or the server's error. The item is then requeued without the delay.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is requeued, possibly without the delay.
    pub async fn retry_after(self, delay: Duration) -> Result<()> {
        let item = self.into_claimed_item();
        if !delay.is_zero() && item.is_in_queue().await? {
            let metadata = ItemMetadata::Delay(unix_time_now().saturating_add(delay));
            create_metadata_node(&item.session, &metadata.to_path(&item.claim_path)).await?;
        }
        item.context.settings.counters.record_outcome(DeliveryOutcome::Retried);
        item.claim_guard.delete().await
    }

    /// Requeues the item immediately, without counting the attempt. Call it at shutdown.
    /// [`Client::close`](zk_recipes_core::Client::close) does so for the deliveries that still exist.
    ///
    /// # Errors
    /// `SessionExpired` if the claim has ended, or the server's error. The item is still requeued, but the attempt
    /// counts.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is requeued, but the attempt may count.
    #[doc(alias = "requeue", alias = "nack")]
    pub async fn give_back(self) -> Result<()> {
        let Self { hold, _guard, mut item, .. } = self;
        drop(hold);
        item.store_adjustment(item.refunded_adjustment()).await?;
        item.context.settings.counters.record_outcome(DeliveryOutcome::Requeued);
        item.claim_guard.delete().await
    }
}

debug_fields!(Delivery, |this| item: this.path(), is_held: this.is_held());
