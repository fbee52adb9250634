//! The nodes of a double barrier. They are a stored format.
//!
//! Each member is an ephemeral child whose name is a UUID. The child `ready` exists during a round.
//! If this crate has created `ready`, its data lists the round's members, one per line. Each member
//! that uses this crate sets `ready` once as it leaves. So if the version of `ready` is too low when
//! all member nodes are deleted, a member was lost and the round is *broken*. The data of the
//! barrier's own znode then records that, for members that find `ready` already deleted.
//!
//! Beginning a round increments the version of each of its members' nodes. So a member that was
//! excluded from one round can withdraw with a versioned delete, which fails if the next round has
//! included it.

use std::collections::BTreeSet;

use uuid::{Builder, Uuid, Version};
use zk_recipes_core::{ErrorKind, Op, Result, Session, Stat, ZPath};
use zk_recipes_toolkit::__private::time;

const READY_NODE_NAME: &str = "ready";
/// In the data of the barrier's znode, precedes the `czxid` of the last broken round's `ready`.
const BROKEN_ROUND_PREFIX: &str = "broken ";

/// Returns a random UUID of a custom version. Java's are of version 4, so the version identifies the
/// members that set `ready` as they leave.
pub(crate) fn generate_member_name() -> String {
    let uuid = Builder::from_bytes(time::uuid().into_bytes());
    uuid.with_version(Version::Custom).into_uuid().to_string()
}

fn parse_member_name(name: &str) -> Option<Uuid> {
    Uuid::try_parse(name).ok().filter(|_| name.len() == 36)
}

/// The result of a read of the node `ready`.
pub(crate) struct ReadyNode {
    pub(crate) data: Vec<u8>,
    pub(crate) stat: Stat,
}

impl ReadyNode {
    /// Returns the names of the round's members. The set is empty if Java has begun the round.
    pub(crate) fn parse_members(&self) -> BTreeSet<String> {
        let text = String::from_utf8_lossy(&self.data);
        text.lines().filter(|name| parse_member_name(name).is_some()).map(String::from).collect()
    }

    /// Returns whether a member that sets `ready` as it leaves has not done so.
    fn has_missing_leave_reports(&self) -> bool {
        let reports_leaving = |name: &&String| {
            parse_member_name(name).and_then(|id| id.get_version()) == Some(Version::Custom)
        };
        (self.stat.version() as usize) < self.parse_members().iter().filter(reports_leaving).count()
    }
}

/// The member nodes that exist, in any round or waiting for one.
pub(crate) struct MemberListing {
    pub(crate) names: BTreeSet<String>,
    /// The stat of the barrier's znode, or `None` if that does not exist.
    pub(crate) parent_stat: Option<Stat>,
}

/// The data and the stat of the barrier's own znode.
struct BrokenRoundRecord {
    /// The `czxid` of the last broken round's `ready`, or 0 if no round has been broken.
    czxid: i64,
    stat: Stat,
}

/// Reads and writes the nodes of one barrier, within one session.
#[derive(Clone, Debug)]
pub(crate) struct BarrierNodes {
    pub(crate) session: Session,
    pub(crate) path: ZPath,
}

impl BarrierNodes {
    pub(crate) fn ready_path(&self) -> Result<ZPath> {
        self.path.child(READY_NODE_NAME)
    }

    pub(crate) async fn read_ready_node(&self) -> Result<Option<ReadyNode>> {
        let node = none_if_absent(self.session.get(self.ready_path()?).await)?;
        Ok(node.map(|(data, stat)| ReadyNode { data, stat }))
    }

    pub(crate) async fn list_members(&self) -> Result<MemberListing> {
        let (children, parent_stat) =
            none_if_absent(self.session.children(&self.path).with_stat().await)?.unzip();
        let names = children.into_iter().flatten().filter(|name| parse_member_name(name).is_some());
        Ok(MemberListing { names: names.collect(), parent_stat })
    }

    /// Tries to create `ready`. Does nothing if it exists, or if a node of `members` is absent.
    pub(crate) async fn begin_round(&self, members: &[&str]) -> Result<()> {
        let paths: Vec<_> =
            members.iter().map(|name| self.path.child(name)).collect::<Result<_>>()?;
        let data = members.join("\n");
        let set_ops = paths.iter().map(|path| Op::set(path, "")).collect();
        let mut result = self.create_ready_node(set_ops, &data).await;
        // The ACL of another member's node may allow a check, but not a set.
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NoAuth) {
            result = self.create_ready_node(paths.iter().map(Op::check).collect(), &data).await;
        }
        match result {
            Err(error) if matches!(error.kind(), ErrorKind::NodeExists | ErrorKind::NoNode) => {
                Ok(())
            }
            result => result,
        }
    }

    async fn create_ready_node(&self, member_ops: Vec<Op>, data: &str) -> Result<()> {
        let ready_path = self.ready_path()?;
        let ops: Vec<_> =
            member_ops.iter().cloned().chain([Op::create(&ready_path, data)]).collect();
        match self.session.transaction(ops).idempotent().await {
            // On ZooKeeper 3.4, a transaction cannot contain a create.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.session.transaction(member_ops).idempotent().await?;
                self.session.create(ready_path, data).await.map(drop)
            }
            result => result.map(drop),
        }
    }

    /// Deletes the member node at `path` and returns `None`. If a round has included that member
    /// since `stat` was read, keeps the node and returns its current stat instead.
    pub(crate) async fn withdraw_member(&self, path: &ZPath, stat: &Stat) -> Result<Option<Stat>> {
        match self.session.delete(path).version(stat.version()).if_exists().idempotent().await {
            Err(error) if error.kind() == ErrorKind::BadVersion => self.session.exists(path).await,
            result => result.map(|()| None),
        }
    }

    /// Deletes the `ready` node that `ready_stat` identifies, and returns whether its round was
    /// broken. All member nodes of that round must have been deleted.
    pub(crate) async fn end_round(&self, ready_stat: &Stat) -> Result<bool> {
        loop {
            // The record is read before `ready`, so that its version predates the round's end.
            let (record, ready) =
                tokio::try_join!(biased; self.read_record(), self.read_ready_node())?;
            let Some(ready) = ready.filter(|ready| ready.stat.is_same_node(ready_stat)) else {
                let record = self.read_record().await?;
                return Ok(record.is_some_and(|record| record.czxid >= ready_stat.czxid()));
            };
            let is_broken = ready.has_missing_leave_reports();
            let member_count = ready.parse_members().len();
            let has_all_reports = member_count > 0 && ready.stat.version() as usize >= member_count;
            // Without all reports, the next round's `ready` reaches this one's version while that
            // round is in progress. Only a check of the record's version then prevents a delayed
            // delete from removing the next round's node.
            if !has_all_reports && let Some(record) = record {
                let czxid = if is_broken { ready_stat.czxid() } else { record.czxid };
                let data = if czxid == 0 {
                    String::new()
                } else {
                    format!("{BROKEN_ROUND_PREFIX}{czxid}")
                };
                let ops = [
                    Op::set(&self.path, data).version(record.stat.version()),
                    Op::delete(self.ready_path()?).version(ready.stat.version()),
                ];
                match self.session.transaction(ops).idempotent().await {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::BadVersion | ErrorKind::NoNode) =>
                    {
                        continue;
                    }
                    Err(error) if error.kind() == ErrorKind::NoAuth && !is_broken => {}
                    result => return result.map(|_| is_broken),
                }
            }
            self.session.delete(self.ready_path()?).guaranteed(ready_stat).await?;
            return Ok(is_broken);
        }
    }

    /// Returns `None` if the barrier's znode does not exist, or has data in another format.
    async fn read_record(&self) -> Result<Option<BrokenRoundRecord>> {
        let parse_czxid = |data: &[u8]| match data {
            [] => Some(0),
            text => str::from_utf8(text).ok()?.strip_prefix(BROKEN_ROUND_PREFIX)?.parse().ok(),
        };
        let node = none_if_absent(self.session.get(&self.path).await)?;
        Ok(node
            .and_then(|(data, stat)| Some(BrokenRoundRecord { czxid: parse_czxid(&data)?, stat })))
    }
}

/// Converts `NoNode` to `Ok(None)`.
fn none_if_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NoNode => Ok(None),
        result => result.map(Some),
    }
}
