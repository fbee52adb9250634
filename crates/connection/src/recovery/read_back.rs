//! Reading the nodes of in-doubt writes, in a few pipelined rounds.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::join_all;
use zk_recipes_types::{Acl, ErrorKind, Result, Stat, ZPath};

use super::in_doubt_write::InDoubtWrite;
use crate::proto::{Create, CreateSemantics, Reply, Request, WriteOpRef};
use crate::transport::{Requests, send_until_not_throttled};

/// How many ancestors of a missing node are read, to show that it has never existed.
const MAX_ANCESTORS_READ: usize = 5;

/// The nodes as they were read. A node whose read the server refused has no entry.
#[derive(Default)]
pub(crate) struct ReadBack {
    /// `None` for a missing node.
    pub(super) stats: HashMap<ZPath, Option<Stat>>,
    /// The names are sorted.
    pub(super) children: HashMap<ZPath, (Vec<String>, Stat)>,
    pub(super) data: HashMap<ZPath, (Vec<u8>, Stat)>,
    pub(super) acls: HashMap<ZPath, (Vec<Acl>, Stat)>,
}

impl ReadBack {
    /// Returns the child of the create's parent that has the create's protection prefix.
    pub(super) fn find_protected_node(&self, create: &Create) -> Option<ZPath> {
        let parent = create.path.parent()?;
        let (names, _) = self.children.get(&parent)?;
        let prefix = create.protection_prefix();
        let index = names.partition_point(|name| name.as_str() < prefix);
        parent.child(names.get(index).filter(|name| name.starts_with(prefix))?).ok()
    }

    /// Whether the data of the operation's node is needed. It is read only if it has the written
    /// length, so the read-back receives no more bytes than the writes had sent.
    fn needs_data(&self, write_op: WriteOpRef<'_>) -> bool {
        let written = match write_op {
            WriteOpRef::Set(set) => &set.data,
            WriteOpRef::Create(create) if create.semantics == CreateSemantics::EnsureData => {
                &create.data
            }
            _ => return false,
        };
        let stat = self.stats.get(write_op.path()).copied().flatten();
        stat.is_some_and(|stat| stat.data_length() == written.len())
    }
}

/// Reads what is needed to find the outcomes of `writes`.
///
/// # Errors
/// `ConnectionLoss` if the connection breaks.
pub(crate) async fn read_back_nodes(
    server: &dyn Requests,
    writes: &[InDoubtWrite],
) -> Result<ReadBack> {
    let write_ops = || writes.iter().flat_map(InDoubtWrite::observable_ops);
    let protected_creates = || writes.iter().filter_map(InDoubtWrite::as_protected_create);
    // The name of a sequential node is not known, so its parent's stat is needed.
    let sequential_parents = write_ops()
        .filter(|write_op| matches!(write_op, WriteOpRef::Create(create) if create.sequential))
        .filter_map(|write_op| write_op.path().parent());
    let stat_paths = write_ops().map(|write_op| write_op.path().clone()).chain(sequential_parents);
    let listed_paths = protected_creates().filter_map(|create| create.path.parent());
    let (mut stats, mut children) = tokio::try_join!(
        read_all(server, stat_paths.collect(), Request::Exists, Reply::found),
        read_all(server, listed_paths.collect(), Request::GetChildren, Reply::children),
    )?;
    for (names, _) in children.values_mut() {
        names.sort_unstable();
    }
    read_ancestors_of_missing_nodes(server, &mut stats).await?;
    let read_back = ReadBack { stats, children, ..ReadBack::default() };

    let data_paths = write_ops().filter(|write_op| read_back.needs_data(*write_op));
    let data_paths = data_paths.map(|write_op| write_op.path().clone());
    let acl_paths = write_ops().filter(|write_op| matches!(write_op, WriteOpRef::SetAcl(_)));
    let acl_paths = acl_paths.map(|write_op| write_op.path().clone());
    let protected_paths =
        protected_creates().filter_map(|create| read_back.find_protected_node(create));
    let (data, acls, protected_stats) = tokio::try_join!(
        read_all(server, data_paths.collect(), Request::GetData, Reply::data),
        read_all(server, acl_paths.collect(), Request::GetAcl, Reply::acl),
        read_all(server, protected_paths.collect(), Request::Exists, Reply::found),
    )?;
    let stats = protected_stats.into_iter().chain(read_back.stats).collect();
    Ok(ReadBack { stats, children: read_back.children, data, acls })
}

/// An unchanged parent shows that its child has been missing all along, but only if the parent is
/// read after the child. So an earlier stat of such a parent is discarded.
async fn read_ancestors_of_missing_nodes(
    server: &dyn Requests,
    stats: &mut HashMap<ZPath, Option<Stat>>,
) -> Result<()> {
    let mut parents = find_parents_of_missing_nodes(stats);
    for level in 0..=MAX_ANCESTORS_READ {
        stats.retain(|path, _| !parents.contains(path));
        if parents.is_empty() || level == MAX_ANCESTORS_READ {
            break;
        }
        let parent_stats = read_all(server, parents, Request::Exists, Reply::found).await?;
        parents = find_parents_of_missing_nodes(&parent_stats);
        stats.extend(parent_stats);
    }
    Ok(())
}

fn find_parents_of_missing_nodes(stats: &HashMap<ZPath, Option<Stat>>) -> BTreeSet<ZPath> {
    stats.iter().filter(|(_, stat)| stat.is_none()).filter_map(|(path, _)| path.parent()).collect()
}

/// Reads all `paths` at once, and omits those that the server refuses.
async fn read_all<T>(
    server: &dyn Requests,
    paths: BTreeSet<ZPath>,
    create_request: fn(ZPath) -> Request,
    extract_value: fn(Reply) -> Result<T>,
) -> Result<HashMap<ZPath, T>> {
    let read = |path: &ZPath| send_until_not_throttled(server, create_request(path.clone()));
    let reads: Vec<_> = paths.iter().map(read).collect();
    let mut values = HashMap::new();
    for (reply, path) in join_all(reads).await.into_iter().zip(paths) {
        match reply.and_then(extract_value) {
            Ok(value) => drop(values.insert(path, value)),
            Err(error) if error.kind() == ErrorKind::ConnectionLoss => return Err(error),
            Err(_) => {}
        }
    }
    Ok(values)
}
