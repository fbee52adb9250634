//! Group membership: maintains this member's node, and tracks the plan in the data of its parent.
//!
//! Any member may write the next plan, with a check of the version that it has read. A member that
//! joins does so immediately. After a member leaves, the others try at staggered times, so that
//! usually only the first one writes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use zk_recipes_core::{
    Client, Error, ErrorKind, Result, Session, Stat, WatchEventKind, WatchStream, ZPath,
};
use zk_recipes_toolkit::__private::{Idempotence, retry_on_transient_error, watch_channel};
use zk_recipes_toolkit::{DeleteGuard, timeout};

use crate::plan::{Plan, format_member_prefix};

/// How long a member waits before it writes the next plan, for each member before it in the plan.
const STAGGER_INTERVAL: Duration = Duration::from_millis(200);
/// Caps that wait, as a multiple of [`STAGGER_INTERVAL`].
const MAX_STAGGER_RANK: usize = 10;

pub(crate) struct Membership {
    pub(crate) client: Client,
    /// The parent of the member nodes. Its data is the plan.
    pub(crate) members_path: ZPath,
    pub(crate) shard_count: usize,
    pub(crate) id: String,
    /// Publishes the shards that the plan assigns to this member.
    pub(crate) assigned_shards: watch_channel::Sender<BTreeSet<usize>>,
    /// Deletes this member's current node.
    pub(crate) delete_guard: watch_channel::Sender<Option<DeleteGuard>>,
}

impl Membership {
    /// Runs until the server rejects a request, the shard counts differ, or the client is closed.
    pub(crate) async fn run(&self) -> Result<Infallible> {
        // Idempotent: the member's node is protected, and a plan is written with a version check.
        retry_on_transient_error(&self.client, Idempotence::Idempotent, |session| async move {
            loop {
                let result = self.join_and_watch_plan(&session).await;
                self.assigned_shards.send_replace(BTreeSet::new());
                result?;
            }
        })
        .await
    }

    /// Returns `Ok` when someone has deleted this member's node.
    async fn join_and_watch_plan(&self, session: &Session) -> Result<()> {
        let mut events = session.watch(&self.members_path).await?;
        let path_prefix = self.members_path.child(format_member_prefix(self.shard_count))?;
        let create = session.create_sequential(path_prefix, &self.id);
        let own_path =
            create.ephemeral().protected().with_container_parents().await?.path().clone();
        let delete_guard = DeleteGuard::new(session.delete(&own_path).idempotent());
        self.delete_guard.send_replace(Some(delete_guard));
        // Whether this member writes the next plan without waiting, if the plan is outdated.
        let mut should_write_plan = true;
        loop {
            // The next read also covers the notifications that are already queued.
            while events.next().now_or_never().flatten().is_some() {}
            let (data, stat) = match session.get(&self.members_path).await {
                Err(error) if error.kind() == ErrorKind::NoNode => return Ok(()),
                result => result?,
            };
            let plan = self.parse_plan(&data)?;
            let is_plan_current = plan.members_pzxid == stat.pzxid();
            match plan.assignments.get(own_path.name()) {
                Some(shards) => drop(self.assigned_shards.send_replace(shards.clone())),
                None if !is_plan_current => should_write_plan = true,
                None if plan.shard_count == self.shard_count => return Ok(()),
                None => return Err(self.count_mismatch_error(plan.shard_count)),
            }
            if !is_plan_current && should_write_plan {
                self.write_next_plan(session, &plan, &stat).await?;
                continue;
            }
            let members = plan.assignments.keys().take(MAX_STAGGER_RANK);
            let rank = members.take_while(|name| *name != own_path.name()).count();
            let mut is_rebalance_due = !is_plan_current;
            should_write_plan = loop {
                if is_rebalance_due {
                    let delay = STAGGER_INTERVAL * rank as u32;
                    break timeout(delay, wait_for_plan_change(&mut events)).await.is_none();
                }
                match events.next().await.map(|event| event.kind()) {
                    Some(WatchEventKind::ChildrenChanged) => is_rebalance_due = true,
                    _ => break false,
                }
            };
        }
    }

    fn parse_plan(&self, data: &[u8]) -> Result<Plan> {
        Plan::parse(data).ok_or_else(|| {
            let cause = format!(
                "expected empty data or a shard plan, but found {} bytes in another format; \
                 use a separate `path` for the shard group",
                data.len()
            );
            Error::new(ErrorKind::InvalidData, "read the shard plan", cause)
                .with_path(&self.members_path)
        })
    }

    /// Writes the successor of `plan`, unless another member has written one since `plan_stat`.
    async fn write_next_plan(
        &self,
        session: &Session,
        plan: &Plan,
        plan_stat: &Stat,
    ) -> Result<()> {
        let write = async {
            let (children, listing_stat) = session.children(&self.members_path).with_stat().await?;
            let next_plan = plan.rebalance(&children, listing_stat.pzxid(), self.shard_count);
            let set = session.set(&self.members_path, next_plan.to_string());
            set.version(plan_stat.version()).idempotent().await
        };
        match write.await {
            Err(error) if matches!(error.kind(), ErrorKind::BadVersion | ErrorKind::NoNode) => {
                Ok(())
            }
            result => result.map(drop),
        }
    }

    fn count_mismatch_error(&self, group_count: usize) -> Error {
        let cause = format!(
            "the current members have {group_count} shards, and this one {}; pass the same \
             `count` to all members, or stop them all to change it",
            self.shard_count
        );
        Error::new(ErrorKind::InvalidArgument, "join the shard group", cause)
            .with_path(&self.members_path)
    }
}

/// Waits for any event other than a change of the children, after which the plan may differ.
async fn wait_for_plan_change(events: &mut WatchStream) {
    while events.next().await.is_some_and(|event| event.kind() == WatchEventKind::ChildrenChanged) {
    }
}
