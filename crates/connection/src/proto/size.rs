//! The sizes of requests and replies.

use zk_recipes_types::{Acl, ZPath};

use super::reads::{ReadResult, names_size};
use super::request::{Reply, Request};
use super::writes::ANY_VERSION;
use super::writes::{Create, Delete, NodeKind, SetData, Write};

/// The bytes of a request besides its path, data and ACL: the header, the path's length, and one
/// number. It is exact for `delete`, and a few bytes over for reads.
const OVERHEAD: usize = 16;
/// A request counts as one more unit of load for each this many bytes.
const BYTES_PER_LOAD: usize = 2 << 10;

impl Request {
    /// Its bytes. A request above the server's limit would cost the connection.
    pub fn size(&self) -> usize {
        match self {
            Self::GetData(path)
            | Self::Exists(path)
            | Self::GetChildren(path)
            | Self::GetAcl(path)
            | Self::ReadAndWatch(path, ..) => of_path(path),
            // A multi-read is split into requests that are small enough.
            Self::MultiRead(..) | Self::ListEphemerals | Self::Sync => OVERHEAD,
            Self::Create(node) => of_create(node),
            Self::Set(set) => of_set(set),
            Self::SetAcl(set) => of_path(&set.path) + of_acl(&set.acl),
            Self::Delete(delete) => of_delete(delete),
            Self::Transaction(writes) => {
                OVERHEAD + 1 + writes.iter().map(Write::size).sum::<usize>()
            }
            Self::Reconfig(change) => {
                let lists = [&change.joining, &change.leaving].into_iter().chain(&change.members);
                2 * OVERHEAD + lists.map(|list| names_size(list)).sum::<usize>()
            }
        }
    }

    /// How much of a flow-control window it takes.
    pub(crate) fn load(&self) -> usize {
        match self {
            Self::MultiRead(_, reads) => reads.len(),
            _ => 1 + self.size() / BYTES_PER_LOAD,
        }
    }

    pub(crate) fn may_have_large_reply(&self) -> bool {
        matches!(self, Self::GetData(_) | Self::GetChildren(_) | Self::MultiRead(..))
    }
}

impl Reply {
    /// Its bytes, if they can be many.
    pub fn size(&self) -> usize {
        match self {
            Self::Data(data, _) => data.len(),
            Self::Children(names, _) | Self::Ephemerals(names) => names_size(names),
            Self::Answers(answers) => answers.iter().map(ReadResult::size).sum(),
            _ => 0,
        }
    }
}

impl Write {
    /// Its header is one byte longer than that of a request of its own.
    pub(crate) fn size(&self) -> usize {
        1 + match self {
            Self::Create(node) => of_create(node),
            Self::Set(set) => of_set(set),
            Self::Delete(delete) => of_delete(delete),
            Self::Check(path, _) => of_path(path),
        }
    }
}

fn of_path(path: &ZPath) -> usize {
    OVERHEAD + path.as_str().len()
}

fn of_create(node: &Create) -> usize {
    let ttl = if matches!(node.kind, NodeKind::Ttl(_)) { 8 } else { 0 };
    OVERHEAD + node.path_or_prefix().len() + 4 + node.data.len() + of_acl(&node.acl) + ttl
}

fn of_set(set: &SetData) -> usize {
    of_versioned(&set.path, set.version) + 4 + set.data.len()
}

fn of_delete(delete: &Delete) -> usize {
    of_versioned(&delete.path, delete.version)
}

/// A write that expects the version -1 becomes a transaction of up to three operations.
fn of_versioned(path: &ZPath, version: Option<i32>) -> usize {
    if version == Some(ANY_VERSION) { 3 * of_path(path) + 2 * OVERHEAD } else { of_path(path) }
}

fn of_acl(acl: &[Acl]) -> usize {
    4 + acl.iter().map(|entry| 12 + entry.scheme().len() + entry.id().len()).sum::<usize>()
}
