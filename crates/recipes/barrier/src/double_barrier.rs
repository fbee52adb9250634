//! Entering a double barrier.

use std::time::Duration;

use parking_lot::Mutex;
use tracing::warn;
use zk_recipes_core::{Client, Error, ErrorKind, Result, Stat, ZPath};
use zk_recipes_toolkit::__private::{Idempotence, allowing_reordering, retry_on_transient_error};
use zk_recipes_toolkit::{DeleteGuard, sleep};

use crate::Round;
use crate::nodes::{BarrierNodes, generate_member_name};

/// Bounds the traffic: in each round, each member writes the list of all members once.
const MAX_MEMBERS: usize = 1000;
/// How often a waiting member logs the number of members that have arrived.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Lets a fixed number of members start a piece of work together, and finish it together. It is
/// cheap to clone, and each call of [`enter`](Self::enter) is one member. The [crate's page](crate)
/// has the guarantees.
///
/// All members must use the same number of `members`. If they differ, a round begins as soon as any
/// member sees as many members as it expects. A member that expects more gets an error, and the
/// others count it as lost.
///
/// ```no_run
/// # use zk_recipes_barrier::DoubleBarrier;
/// # async fn compute() {}
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let round = DoubleBarrier::new(&client, "/steps", 3)?.enter().await?;
/// compute().await;
/// round.leave().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "DistributedDoubleBarrier")]
pub struct DoubleBarrier {
    client: Client,
    path: ZPath,
    member_count: usize,
}

/// The state of a waiting member that persists across sessions.
#[derive(Clone, Default)]
struct MemberState {
    /// The path of the last node that this member has tried to create.
    node_path: Option<ZPath>,
    /// The stat of the barrier's znode when this member last observed that no round had begun.
    parent_stat: Option<Stat>,
}

impl DoubleBarrier {
    /// Creates a handle for the barrier at `path`, for rounds of this number of `members`, without
    /// sending a request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or if `members` is 0 or more than 1,000.
    pub fn new(client: &Client, path: impl AsRef<str>, members: usize) -> Result<Self> {
        let path = ZPath::new(path)?;
        if !(1..=MAX_MEMBERS).contains(&members) {
            let cause = format!("`members` is {members}, but must be between 1 and {MAX_MEMBERS}");
            let error = Error::new(ErrorKind::InvalidArgument, "create DoubleBarrier", cause);
            return Err(error.with_path(path));
        }
        Ok(Self { client: allowing_reordering(client), path, member_count: members })
    }

    /// Waits, through any outage, until a round begins that includes this member. If its session
    /// ends or someone deletes its node during the wait, it creates a new node.
    ///
    /// # Errors
    /// [`MemberLost`](ErrorKind::MemberLost) if a round may have begun while this member had no
    /// node: the others may then be ahead of it. `InvalidArgument` if its round has fewer members
    /// than it expects. The server's error if it rejects a request, such as `NoAuth`, or `Closed`
    /// if the client is closed.
    ///
    /// # Cancel safety
    /// Dropping the future withdraws the member. If its round had just begun, it counts as lost.
    pub async fn enter(&self) -> Result<Round> {
        let state = &Mutex::default();
        // Idempotent: with `state`, each attempt first waits until the previous one's node is deleted.
        retry_on_transient_error(&self.client, Idempotence::Idempotent, |session| async move {
            let nodes = BarrierNodes { session, path: self.path.clone() };
            self.enter_in_session(&nodes, state).await
        })
        .await
    }

    async fn enter_in_session(
        &self,
        nodes: &BarrierNodes,
        state: &Mutex<MemberState>,
    ) -> Result<Round> {
        loop {
            let MemberState { node_path, parent_stat } = state.lock().clone();
            // The node of an abandoned session can briefly outlive it, and must not be counted as a
            // second member.
            if let Some(node_path) = node_path {
                nodes.session.wait_until_absent(node_path).await?;
            }
            if let Some(parent_stat) = parent_stat {
                check_no_round_since(nodes, &parent_stat).await?;
                state.lock().parent_stat = None;
            }
            wait_until_no_round(nodes).await?;
            if let Some(round) = self.register_and_wait(nodes, state).await? {
                return Ok(round);
            }
        }
    }

    /// Creates a member node, and waits for a round. Returns `None` if that node has been deleted,
    /// or if a round has begun without it.
    async fn register_and_wait(
        &self,
        nodes: &BarrierNodes,
        state: &Mutex<MemberState>,
    ) -> Result<Option<Round>> {
        let session = &nodes.session;
        let name = generate_member_name();
        let own_path = self.path.child(&name)?;
        state.lock().node_path = Some(own_path.clone());
        // The name is unique, so the create and the delete are both idempotent.
        let delete_guard = DeleteGuard::new(session.delete(&own_path).idempotent());
        let mut own_stat =
            *session.create(&own_path, "").ephemeral().with_parents().idempotent().await?.stat();
        loop {
            let listing = nodes.list_members().await?;
            let (ready_stat, ready_watcher) = session.exists(nodes.ready_path()?).watch().await?;
            if ready_stat.is_some() {
                let Some(ready) = nodes.read_ready_node().await? else { continue };
                let mut members = ready.parse_members();
                if members.contains(&name) && members.len() < self.member_count {
                    let cause = format!(
                        "a round has begun with {} members, and this one expects {}; \
                         pass the same `members` to `DoubleBarrier::new` in all processes",
                        members.len(),
                        self.member_count
                    );
                    return Err(Error::new(ErrorKind::InvalidArgument, "enter the barrier", cause)
                        .with_path(&self.path));
                } else if members.is_empty() && own_stat.czxid() < ready.stat.czxid() {
                    // Java has begun the round after this member arrived, and lists no members.
                    members = nodes.list_members().await?.names;
                }
                if members.contains(&name) {
                    return Ok(Some(Round::new(nodes.clone(), name, delete_guard, ready, members)));
                }
                state.lock().parent_stat = None;
                let Some(current_stat) = nodes.withdraw_member(&own_path, &own_stat).await? else {
                    delete_guard.cancel();
                    return Ok(None);
                };
                own_stat = current_stat;
                continue;
            } else if !listing.names.contains(&name) {
                return Ok(None);
            }
            state.lock().parent_stat = listing.parent_stat;
            if listing.names.len() >= self.member_count {
                let others =
                    listing.names.iter().map(String::as_str).filter(|other| *other != name);
                let members: Vec<_> =
                    [&*name].into_iter().chain(others).take(self.member_count).collect();
                nodes.begin_round(&members).await?;
                continue;
            }
            tokio::select! {
                biased;
                event = ready_watcher => drop(event?),
                result = session.wait_until_absent(&own_path) => result?,
                () = sleep(WARNING_INTERVAL) => warn!(
                    path = %self.path,
                    arrived = listing.names.len(),
                    members = self.member_count,
                    "still waiting at the barrier"
                ),
            }
        }
    }
}

/// Waits until the members of a round in progress have left, and ends that round if they have not.
async fn wait_until_no_round(nodes: &BarrierNodes) -> Result<()> {
    while let Some(ready) = nodes.read_ready_node().await? {
        let members = ready.parse_members();
        let listing = nodes.list_members().await?;
        match listing.names.iter().find(|name| members.is_empty() || members.contains(*name)) {
            // If `ready` has been deleted since the read, `member` may be waiting for the next round.
            Some(member) => tokio::select! {
                biased;
                result = nodes.session.wait_until_absent(nodes.path.child(member)?) => result?,
                result = nodes.session.wait_until_absent(nodes.ready_path()?) => result?,
            },
            None => drop(nodes.end_round(&ready.stat).await?),
        }
    }
    Ok(())
}

/// Fails with `MemberLost` if a round may have begun since the barrier's znode had `old_stat`.
///
/// No round can have begun if every child created since then is a member node that still exists.
async fn check_no_round_since(nodes: &BarrierNodes, old_stat: &Stat) -> Result<()> {
    let listing = nodes.list_members().await?;
    let paths =
        listing.names.iter().map(|name| nodes.path.child(name)).collect::<Result<Vec<_>>>()?;
    let members = nodes.session.get_many(paths).await?.into_iter().flatten();
    let new_member_count = members.filter(|(_, stat)| stat.czxid() > old_stat.pzxid()).count();
    // `cversion` is creates + deletes, and `num_children` is creates - deletes.
    let doubled_create_count =
        |stat: &Stat| stat.cversion().wrapping_add(stat.num_children() as i32);
    let create_count = listing
        .parent_stat
        .filter(|stat| stat.is_same_node(old_stat))
        .map(|stat| doubled_create_count(&stat).wrapping_sub(doubled_create_count(old_stat)) / 2);
    if create_count == i32::try_from(new_member_count).ok() {
        return Ok(());
    }
    let cause = "this member's node was deleted or expired, and a round may have begun without it";
    Err(Error::new(ErrorKind::MemberLost, "enter the barrier", cause).with_path(&nodes.path))
}
