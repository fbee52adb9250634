//! What a request does to each node, as far as `ordering` and `recovery` need to know.

use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{Stat, ZPath};

use super::reads::ReadResult;
use super::request::{Reply, Request};
use super::writes::{
    Create, CreateSemantics, Delete, NodeKind, SetAcl, SetData, Write, WriteResult,
};

/// What a request does if it reaches the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It changes nothing.
    Reads,
    /// It changes nothing, but is the first request of a write, and so keeps order with writes.
    BeginsWrite,
    /// It changes nodes.
    Writes,
}

/// What a request, or one operation of a transaction, is meant to do to one node.
#[derive(Clone, Copy)]
pub(crate) enum WriteOpRef<'a> {
    Create(&'a Create),
    Set(&'a SetData),
    SetAcl(&'a SetAcl),
    Delete(&'a Delete),
    Check(&'a ZPath),
    /// A later request of the same write will change the node.
    Reserve(&'a ZPath),
}

/// How a write uses a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Change,
    Check,
    /// It creates the node unless that exists.
    Ensure,
    /// It creates a sequential node, whose path no other write has.
    Append,
}

impl Access {
    pub(crate) const ALL: [Self; 4] = [Self::Change, Self::Check, Self::Ensure, Self::Append];

    /// Whether the order of two such uses of related paths matters.
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Change
    }
}

impl<'a> WriteOpRef<'a> {
    pub(crate) fn path(self) -> &'a ZPath {
        match self {
            Self::Create(Create { path, .. })
            | Self::Set(SetData { path, .. })
            | Self::SetAcl(SetAcl { path, .. })
            | Self::Delete(Delete { path, .. })
            | Self::Check(path)
            | Self::Reserve(path) => path,
        }
    }

    pub(crate) fn changes_node(self) -> bool {
        !matches!(self, Self::Check(_) | Self::Reserve(_))
    }

    pub(crate) fn expected_version(self) -> Option<i32> {
        match self {
            Self::Set(SetData { version, .. })
            | Self::SetAcl(SetAcl { version, .. })
            | Self::Delete(Delete { version, .. }) => *version,
            _ => None,
        }
    }

    pub(crate) fn access(self) -> Access {
        match self {
            Self::Create(create) if create.sequential => Access::Append,
            Self::Create(create) if create.semantics == CreateSemantics::EnsureExists => {
                Access::Ensure
            }
            Self::Check(_) => Access::Check,
            _ => Access::Change,
        }
    }
}

/// A stat that a reply has carried.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ObservedStat<'a> {
    /// Its path and its stat.
    Node(&'a ZPath, &'a Stat),
    /// The stat of a node that is not cached by its path.
    Uncached(&'a Stat),
    /// That a transaction has created this ephemeral node. Its reply has no stat.
    CreatedInTransaction(&'a ZPath),
}

impl Write {
    pub(crate) fn write_op(&self) -> WriteOpRef<'_> {
        match self {
            Self::Create(create) => WriteOpRef::Create(create),
            Self::Set(set) => WriteOpRef::Set(set),
            Self::Delete(delete) => WriteOpRef::Delete(delete),
            Self::Check(path, _) => WriteOpRef::Check(path),
        }
    }
}

impl Request {
    pub(crate) fn is_transaction(&self) -> bool {
        matches!(self, Self::Transaction(_))
    }

    pub(crate) fn effect(&self) -> Effect {
        let writes =
            matches!(self, Self::Reconfig(_)) || self.write_ops().any(WriteOpRef::changes_node);
        if writes { Effect::Writes } else { Effect::Reads }
    }

    /// What it is meant to do to each node, if it is a write or begins one.
    pub(crate) fn write_ops(&self) -> impl Iterator<Item = WriteOpRef<'_>> + Clone {
        let (own, writes) = match self {
            Self::Create(create) => (Some(WriteOpRef::Create(create)), &[][..]),
            Self::Set(set) => (Some(WriteOpRef::Set(set)), &[][..]),
            Self::SetAcl(set) => (Some(WriteOpRef::SetAcl(set)), &[][..]),
            Self::Delete(delete) => (Some(WriteOpRef::Delete(delete)), &[][..]),
            Self::Exists(path) => (Some(WriteOpRef::Reserve(path)), &[][..]),
            Self::Transaction(writes) => (None, &writes[..]),
            _ => (None, &[][..]),
        };
        own.into_iter().chain(writes.iter().map(Write::write_op))
    }

    /// Calls `note` for each stat in `reply`, so that `recovery` can compare a later read-back with it.
    pub(crate) fn visit_stats(&self, reply: &Reply, mut note: impl FnMut(ObservedStat<'_>)) {
        match (self, reply) {
            (
                Self::GetData(path)
                | Self::Exists(path)
                | Self::GetChildren(path)
                | Self::GetAcl(path)
                | Self::Set(SetData { path, .. })
                | Self::SetAcl(SetAcl { path, .. }),
                Reply::Data(_, stat)
                | Reply::Stat(Some(stat))
                | Reply::Children(_, stat)
                | Reply::Acl(_, stat),
            ) => note(ObservedStat::Node(path, stat)),
            (_, Reply::Created(path, stat)) => {
                ZPath::root()
                    .relative(path)
                    .iter()
                    .for_each(|path| note(ObservedStat::Node(path, stat)));
            }
            (_, Reply::Answers(answers)) => answers
                .iter()
                .filter_map(ReadResult::stat)
                .map(ObservedStat::Uncached)
                .for_each(note),
            (Self::Transaction(writes), Reply::Written(written)) => {
                for pair in writes.iter().zip(written) {
                    match pair {
                        (Write::Set(set), WriteResult::Set(stat)) => {
                            note(ObservedStat::Node(&set.path, stat))
                        }
                        (Write::Create(node), _) if node.kind == NodeKind::Ephemeral => {
                            note(ObservedStat::CreatedInTransaction(&node.path))
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// Builds a lost reply from the `node` as the write left it.
    pub(crate) fn reconstruct_reply(&self, node: Option<(ZPath, Stat)>) -> Option<Reply> {
        match (self, node) {
            (Self::Create(_), Some((path, stat))) => Some(Reply::Created(path.to_string(), stat)),
            (Self::Set(_) | Self::SetAcl(_), Some((_, stat))) => Some(Reply::Stat(Some(stat))),
            (Self::Delete(_), _) => Some(Reply::Done),
            _ => None,
        }
    }
}
