//! A member's participation in a round of a double barrier.

use std::collections::BTreeSet;
use std::time::Duration;

use zk_recipes_core::{Error, ErrorKind, Op, Result};
use zk_recipes_toolkit::__private::{acknowledge, debug_fields, start_of, time};
use zk_recipes_toolkit::{self as toolkit, DeleteGuard};

use crate::nodes::{BarrierNodes, ReadyNode};

/// How long [`Round::leave_now`] waits for the server.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// One member's participation in a round of a [`DoubleBarrier`](crate::DoubleBarrier). If it is
/// dropped without leaving, the other members get [`MemberLost`](ErrorKind::MemberLost).
#[must_use = "dropping a `Round` without leaving breaks the round"]
pub struct Round {
    nodes: BarrierNodes,
    name: String,
    /// `None` once the member's node has been deleted.
    delete_guard: Option<DeleteGuard>,
    ready: ReadyNode,
    members: BTreeSet<String>,
}

impl Round {
    pub(crate) fn new(
        nodes: BarrierNodes,
        name: String,
        delete_guard: DeleteGuard,
        ready: ReadyNode,
        members: BTreeSet<String>,
    ) -> Self {
        Self { nodes, name, delete_guard: Some(delete_guard), ready, members }
    }

    /// Returns a number that all members of the round share, and that is higher for each later
    /// round.
    pub fn token(&self) -> i64 {
        self.ready.stat.czxid()
    }

    /// Waits until every member of the round has called this, or has lost its node.
    ///
    /// ```no_run
    /// # use zk_recipes_core::ErrorKind;
    /// # async fn example(round: zk_recipes_barrier::Round) -> zk_recipes_core::Result<()> {
    /// match round.leave().await {
    ///     Err(error) if error.kind() == ErrorKind::MemberLost => eprintln!("repeat this step"),
    ///     result => result?,
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`MemberLost`](ErrorKind::MemberLost) if a member has died or was cancelled. The round has
    /// still ended, and the barrier can be entered again. `SessionExpired` if this member's session
    /// has ended.
    ///
    /// # Cancel safety
    /// If the future is dropped, this member may count as lost.
    pub async fn leave(mut self) -> Result<()> {
        // As in Curator, the member with the lowest name leaves last, so that each member watches
        // only one node.
        loop {
            let remaining = self.list_remaining_members().await?;
            let awaited_member = match &remaining[..] {
                [lowest, .., highest] if *lowest == self.name => highest,
                _ if self.delete_guard.is_some() => {
                    self.commit_leave().await?;
                    continue;
                }
                [lowest, ..] => lowest,
                [] => break,
            };
            self.nodes.session.wait_until_absent(self.nodes.path.child(awaited_member)?).await?;
        }
        if self.nodes.end_round(&self.ready.stat).await? {
            return Err(
                self.member_lost_error("another member died or was cancelled before leaving")
            );
        }
        Ok(())
    }

    /// Leaves without waiting for the others, for a member that only needed to start together with them.
    /// It takes at most five seconds.
    ///
    /// # Errors
    /// [`MemberLost`](ErrorKind::MemberLost) if this member's node has been deleted, the server's
    /// error if it rejects a request, or `ConnectionLoss` if no server responds within five
    /// seconds.
    ///
    /// # Cancel safety
    /// If the future is dropped, this member may count as lost.
    pub async fn leave_now(mut self) -> Result<()> {
        let path = self.nodes.path.clone();
        let leave = async {
            self.commit_leave().await?;
            if self.list_remaining_members().await?.is_empty() {
                self.nodes.end_round(&self.ready.stat).await?;
            }
            Ok(())
        };
        let started_at = time::now();
        toolkit::timeout(LEAVE_TIMEOUT, leave).await.unwrap_or_else(|| {
            let elapsed = time::elapsed_since(started_at);
            let cause = format!("no server confirmed the member's delete within {elapsed:.1?}");
            let error = Error::new(ErrorKind::ConnectionLoss, "leave the barrier", cause);
            Err(error.with_path(path).with_may_have_applied(true))
        })
    }

    /// Returns the round's members whose nodes still exist, sorted by name.
    async fn list_remaining_members(&self) -> Result<Vec<String>> {
        let listing = self.nodes.list_members().await?;
        Ok(listing.names.intersection(&self.members).cloned().collect())
    }

    /// Deletes this member's node and increments the version of `ready`, in one transaction.
    async fn commit_leave(&mut self) -> Result<()> {
        let session = &self.nodes.session;
        let own_path = self.nodes.path.child(&self.name)?;
        let ops = [Op::delete(&own_path), Op::set(self.nodes.ready_path()?, &self.ready.data)];
        let client = session.client();
        let transaction = session.transaction(ops).idempotent();
        let Some(first_write) = self.delete_guard.as_ref().map(start_of) else { return Ok(()) };
        let commit = async move { transaction.await.map(drop) };
        if let Err(error) = acknowledge(&client, first_write, commit).await {
            match (error.kind(), error.failed_op()) {
                // If the first attempt has applied, a retry fails at the delete.
                (ErrorKind::NoNode, Some(0)) if error.may_have_applied() => {}
                (ErrorKind::NoNode, Some(0)) => {
                    return Err(self.member_lost_error("this member's node was already deleted"));
                }
                // A Java member whose wait has timed out has deleted `ready`.
                (ErrorKind::NoNode, _) => session.delete(own_path).idempotent().await?,
                _ => return Err(error),
            }
        }
        if let Some(delete_guard) = self.delete_guard.take() {
            delete_guard.cancel();
        }
        Ok(())
    }

    fn member_lost_error(&self, cause: &str) -> Error {
        Error::new(ErrorKind::MemberLost, "complete the round at", cause)
            .with_path(&self.nodes.path)
    }
}

debug_fields!(Round, |this| path: this.nodes.path, token: this.token());
