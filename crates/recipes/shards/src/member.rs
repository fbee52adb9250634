//! A running member: holds a lock and runs a task for each shard that is assigned to it.
//!
//! The plan only determines who should own a shard. The shard's lock is what excludes a second
//! owner while members have different versions of the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::select;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{
    GRACE_PERIOD, catch_panic_in, reporter, start_leaving, time, txn_size_limits, watch_channel,
};
use zk_recipes_toolkit::{CloseSignal, Place, WaitingLine, sleep, timeout};

use crate::membership::Membership;
use crate::plan::MAX_SHARDS;
use crate::shard::wait_for_cancellation;
use crate::{Shard, ShardStats};

/// The bytes that the path of a shard's lock node adds to the group's path, including the four-byte
/// length prefix.
const LOCK_PATH_OVERHEAD_BYTES: usize = 73;

const MIN_RESTART_BACKOFF: Duration = Duration::from_millis(100);
/// A task that has run for longer than this also resets its backoff.
const MAX_RESTART_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) client: Client,
    pub(crate) path: String,
    pub(crate) shard_count: usize,
    pub(crate) id: String,
    /// `None` selects the default, which depends on whether a task awaits `Shard::revoked`.
    pub(crate) grace_period: Option<Duration>,
    pub(crate) tolerates_suspension: bool,
    pub(crate) stats: ShardStats,
}

impl Member {
    pub(crate) async fn run(
        self,
        shutdown: CloseSignal,
        task: impl AsyncFnOnce(Shard) + Clone,
    ) -> Result<()> {
        let group_path = self.validate_options()?;
        let (shard_sender, mut assigned_shards) = watch_channel::channel(BTreeSet::new());
        let membership = Membership {
            client: self.client.clone(),
            members_path: group_path.child("members")?,
            shard_count: self.shard_count,
            id: self.id.clone(),
            assigned_shards: shard_sender,
            delete_guard: watch_channel::Sender::new(None),
        };
        // Declared after `membership`, so that the tasks are dropped before the member's node.
        let mut shard_futures = FuturesUnordered::new();
        // Dropping a shard's guard revokes that shard.
        let mut revocation_guards = BTreeMap::new();
        // Each shard has one queue entry, and so at most one lock node, however often it is
        // assigned. The value is `None` while a future in `shard_futures` owns the entry.
        let mut queue_entries = BTreeMap::<usize, Option<Place>>::new();
        {
            let mut shutdown_requested = pin!(shutdown.requested());
            let mut membership_future = pin!(membership.run());
            loop {
                let shards_to_start = tokio::select! {
                    biased;
                    () = &mut shutdown_requested => break,
                    Err(error) = &mut membership_future => return Err(error),
                    _ = assigned_shards.changed() => {
                        let shards: BTreeSet<usize> = assigned_shards.borrow_and_update().clone();
                        revocation_guards.retain(|index, _| shards.contains(index));
                        shards
                    }
                    Some(result) = shard_futures.next() => {
                        let (index, entry) = result?;
                        queue_entries.insert(index, Some(entry));
                        // The shard may have been assigned again during its grace period.
                        assigned_shards.borrow().get(&index).copied().into_iter().collect()
                    }
                };
                for index in shards_to_start {
                    let entry = match queue_entries.insert(index, None) {
                        None => self.create_queue_entry(&group_path, index)?,
                        Some(Some(idle_entry)) => idle_entry,
                        // The shard has a future already.
                        Some(None) => continue,
                    };
                    let revocation = CancellationToken::new();
                    let guard = revocation.clone().drop_guard();
                    shard_futures.push(self.run_shard(
                        &group_path,
                        index,
                        entry,
                        revocation,
                        task.clone(),
                    ));
                    revocation_guards.insert(index, guard);
                }
            }
        }
        revocation_guards.clear();
        // Once the member's node is deleted, the other members wait for each shard's lock, which is
        // released when that shard's task ends.
        let delete_guard = membership.delete_guard.send_replace(None);
        let leave_group = async {
            match delete_guard {
                Some(delete_guard) => delete_guard.delete().await,
                None => Ok(()),
            }
        };
        let drain_tasks = async {
            while let Some(result) = shard_futures.next().await {
                drop(result?);
            }
            Ok(())
        };
        let (leave_result, drain_result): (_, Result<()>) =
            tokio::join!(biased; leave_group, drain_tasks);
        drain_result.and(leave_result)
    }

    /// Checks `path` and `shard_count`, and returns the group's path.
    fn validate_options(&self) -> Result<ZPath> {
        let path = ZPath::new(&self.path)?;
        let lock_path_bytes =
            self.client.namespace().as_str().len() + self.path.len() + LOCK_PATH_OVERHEAD_BYTES;
        // One member may own all shards. A quarter of the limit on its session's ephemeral paths is
        // reserved for other nodes.
        let available_bytes = txn_size_limits(&self.client).max_ephemeral_bytes() / 4 * 3;
        let max_count = MAX_SHARDS.min(available_bytes / lock_path_bytes);
        if !(1..=max_count).contains(&self.shard_count) {
            let cause =
                format!("`count` is {}, but must be between 1 and {max_count}", self.shard_count);
            let hint =
                if max_count < MAX_SHARDS { "; a shorter path allows more shards" } else { "" };
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "join the shard group",
                cause + hint,
            )
            .with_path(path));
        }
        Ok(path)
    }

    fn create_queue_entry(&self, group_path: &ZPath, index: usize) -> Result<Place> {
        let lock_path = group_path.child("shards")?.child(index.to_string())?;
        let queue = WaitingLine::new(&self.client, lock_path, "lock-")?
            .recipe("shard")
            .data(&self.id)
            .tolerate_suspension(self.tolerates_suspension);
        Ok(queue.place())
    }

    /// Acquires the lock of the shard `index` and runs its task, and repeats that after each loss of
    /// the lock. After `revocation`, it returns `index` and `entry` for reuse.
    async fn run_shard(
        &self,
        group_path: &ZPath,
        index: usize,
        mut entry: Place,
        revocation: CancellationToken,
        task: impl AsyncFnOnce(Shard) + Clone,
    ) -> Result<(usize, Place)> {
        loop {
            let hold = tokio::select! {
                biased;
                () = wait_for_cancellation(&revocation) => {
                    start_leaving(&mut entry);
                    return Ok((index, entry));
                }
                hold = entry.wait_for_turn() => hold?,
            };
            info!(path = %group_path, shard = index, token = hold.token(), "acquired the shard");
            let shard = Shard {
                index,
                hold,
                revocation: revocation.clone(),
                has_awaited_revoked: Arc::default(),
            };
            let _held_guard = self.stats.track_held_shard();
            let supervised_task = self.supervise_task(group_path, &shard, task.clone());
            let grace_period_expired = async {
                wait_for_cancellation(&revocation).await;
                let default_period =
                    shard.has_awaited_revoked.load(Relaxed).then_some(GRACE_PERIOD);
                if let Some(period) = self.grace_period.or(default_period)
                    && !period.is_zero()
                {
                    sleep(period).await;
                }
            };
            shard.hold.while_held(select(pin!(supervised_task), pin!(grace_period_expired))).await;
        }
    }

    /// Runs `task`, and restarts it with a backoff whenever it ends, until `shard` is revoked.
    async fn supervise_task(
        &self,
        group_path: &ZPath,
        shard: &Shard,
        task: impl AsyncFnOnce(Shard) + Clone,
    ) {
        let mut consecutive_restarts = 0;
        loop {
            let started_at = time::now();
            let task = task.clone();
            let result =
                catch_panic_in("run the shard's task", "task", async { task(shard.clone()).await })
                    .await;
            if shard.revocation.is_cancelled() {
                return;
            }
            warn!(
                path = %group_path,
                shard = shard.index,
                has_panicked = result.is_err(),
                "a shard's task has ended, and will be started again"
            );
            self.stats.record_restart();
            if let Some(reporter) = reporter(&self.client) {
                reporter.count("zk_recipes_shard_restarts_total", &[], 1);
            }
            if time::elapsed_since(started_at) > MAX_RESTART_BACKOFF {
                consecutive_restarts = 0;
            }
            let backoff = time::compute_backoff(
                MIN_RESTART_BACKOFF,
                consecutive_restarts,
                MAX_RESTART_BACKOFF,
            );
            if timeout(backoff, shard.wait_for_revocation()).await.is_some() {
                return;
            }
            consecutive_restarts = consecutive_restarts.saturating_add(1);
        }
    }
}
