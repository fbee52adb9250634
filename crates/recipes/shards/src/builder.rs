//! The options of a member.

use std::time::Duration;

use zk_recipes_core::{Client, Result};
use zk_recipes_toolkit::__private::{process_identity, running};
use zk_recipes_toolkit::Running;

use crate::member::Member;
use crate::{Shard, ShardStats};

/// The entry point for distributing shards among the members of a group. The [crate's page](crate)
/// has the guarantees.
///
/// ```no_run
/// # use zk_recipes_shards::Shards;
/// # async fn consume(partition: usize, token: i64) {}
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// Shards::builder(&client, "/job", 64)
///     .id("w1")
///     .run(async |shard| consume(shard.index(), shard.token()).await)
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Shards;

impl Shards {
    /// Returns a builder for a member of the group at `path`, which has `count` shards.
    pub fn builder(client: &Client, path: impl AsRef<str>, count: usize) -> ShardsBuilder {
        let member = Member {
            client: client.clone(),
            path: path.as_ref().to_owned(),
            shard_count: count,
            id: process_identity().to_owned(),
            grace_period: None,
            tolerates_suspension: false,
            stats: ShardStats::default(),
        };
        ShardsBuilder { member }
    }
}

/// The options of a member of a sharded job.
#[derive(Debug)]
#[must_use = "a builder does nothing until `run`"]
pub struct ShardsBuilder {
    member: Member,
}

impl ShardsBuilder {
    /// Sets the data of this member's nodes, which identifies it to operators. The default is
    /// `PID@HOST`.
    pub fn id(mut self, id: impl AsRef<str>) -> Self {
        self.member.id = id.as_ref().to_owned();
        self
    }

    /// Sets how long a task may continue after its shard is [revoked](Shard::revoked), for example
    /// to save its progress. The default is ten seconds for a task that has awaited `revoked`, and
    /// zero for any other task, where it would only delay the move. The task of a lost shard is
    /// always dropped immediately.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.member.grace_period = Some(period);
        self
    }

    /// Sets whether tasks continue through a disconnect that ends within the lease. By default all
    /// are dropped as soon as the connection is suspended, and restarted after the reconnect.
    pub fn tolerate_suspension(mut self, tolerate: bool) -> Self {
        self.member.tolerates_suspension = tolerate;
        self
    }

    /// Returns a handle on this member's statistics, which stay up to date while it runs.
    pub fn stats(&self) -> ShardStats {
        self.member.stats.clone()
    }

    /// Joins the group, and runs `task` for each shard that is assigned to this member, through any
    /// outage. It drops a task's future when the shard moves or is lost.
    ///
    /// A task that returns or panics is restarted after a random backoff of 100 ms to 30 s, which
    /// grows while the task keeps ending. Each restart is logged, and counted in the
    /// [`stats`](Self::stats).
    ///
    /// At the shutdown signal of [`until`](Running::until), the member leaves the group and
    /// [revokes](Shard::revoked) all shards. Each shard moves as soon as its own task has ended or
    /// the grace period has expired.
    ///
    /// ```no_run
    /// # use zk_recipes_shards::Shards;
    /// # async fn consume(partition: usize) {}
    /// # async fn save_offset(partition: usize) {}
    /// # async fn example(client: zk_recipes_core::Client, shutdown: impl Future) -> zk_recipes_core::Result<()> {
    /// let member = Shards::builder(&client, "/job", 64);
    /// let run = member.run(async |shard| {
    ///     tokio::select! {
    ///         () = consume(shard.index()) => {}
    ///         () = shard.revoked() => save_offset(shard.index()).await,
    ///     }
    /// });
    /// run.until(shutdown).await
    /// # }
    /// ```
    ///
    /// Each task is a clone of the closure. All run within this future, so they can borrow from its
    /// caller. A `JoinSet` cancels spawned work together with its task, and the
    /// [token](Shard::token) fences work that cannot be cancelled.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, if `count` is 0 or more than 10,000 (the limit is
    /// lower for a path of over 84 bytes), or if the current members have another `count`.
    /// `ConnectionLoss` if no server confirms within five seconds that the member has left. The
    /// server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed.
    ///
    /// # Cancel safety
    /// Dropping the future drops all tasks, and then leaves the group in the background.
    pub fn run(
        self,
        task: impl AsyncFnOnce(Shard) + Clone,
    ) -> Running<impl Future<Output = Result<()>>> {
        running(|shutdown| self.member.run(shutdown, task))
    }
}
