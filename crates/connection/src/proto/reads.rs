//! The reads of a batch, and their answers.

use zk_recipes_types::__private::debug_fields;
use zk_recipes_types::{Error, Stat, ZPath};

/// What to read of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReadKind {
    /// Its data and stat. If the node exists, a one-shot watch waits for a set or its deletion.
    Data,
    /// Its children's names. If it exists, a one-shot watch waits for a change of those or its deletion.
    Children,
    /// Its stat. A one-shot watch waits for its creation, a set or its deletion.
    Exists,
    /// Its stat, if its data may be read, which `Exists` does not check before ZooKeeper 3.9. A
    /// one-shot watch is set as for `Exists`. The reply also carries its children's names.
    ReadableStat,
    /// Its stat, with no watch.
    Stat,
}

impl ReadKind {
    /// Whether a multi-read can hold it. Any other is a request of its own.
    pub fn fits_multi_read(self) -> bool {
        matches!(self, Self::Data | Self::Children)
    }
}

/// One read in a batch.
#[derive(Clone, Debug)]
pub struct Read {
    /// The node, within the namespace.
    pub path: ZPath,
    /// What to read of it.
    pub kind: ReadKind,
}

/// The outcome of a [`Read`].
pub enum ReadResult {
    /// The node's data and stat.
    Data(Vec<u8>, Stat),
    /// The children's names, in no order.
    Children(Vec<String>),
    /// The node's stat.
    Stat(Stat),
    /// There is no such node.
    Missing,
    /// The server refused this read.
    Failed(Error),
}

debug_fields!(ReadResult);

impl ReadResult {
    pub(crate) fn stat(&self) -> Option<&Stat> {
        match self {
            Self::Data(_, stat) | Self::Stat(stat) => Some(stat),
            _ => None,
        }
    }

    /// About how many bytes it took in the reply.
    pub fn size(&self) -> usize {
        size_of::<Stat>()
            + match self {
                Self::Data(data, _) => data.len(),
                Self::Children(names) => names_size(names),
                _ => 0,
            }
    }
}

pub(crate) fn names_size(names: &[String]) -> usize {
    names.iter().map(|name| 4 + name.len()).sum()
}
