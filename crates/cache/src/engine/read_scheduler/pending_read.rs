//! A read that is queued or in flight.

use zk_recipes_connection::subscription::ReadKind;
use zk_recipes_core::ZPath;

/// Lets a load or a `sync()` wait only for its own reads, however many are queued after them.
///
/// A load or a `sync()` ends the current generation, and uses it as its cutoff. A read belongs to
/// the generation in which its cause arrived, and the reads that follow from it inherit that
/// generation.
pub(crate) type Generation = u64;

/// Why a node is read. When two reads of one path are merged, the greater cause is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReadCause {
    /// Its data has been set, and there is no other notification for it.
    DataChanged,
    /// A listing or a notification has shown that it exists.
    Discovered,
    /// As `Discovered`, but the cached node is large, so a stat is read first.
    DiscoveredLarge,
    /// It has been deleted, and perhaps created again.
    Deleted,
    /// Its stat has been read, but the data or proof of the READ permission is needed too.
    StatInsufficient,
}

#[derive(Clone)]
pub(crate) struct PendingRead {
    pub(crate) path: ZPath,
    /// `Children` or `Data`. `choose_read_kind` may replace `Data` by a kind of stat.
    pub(crate) kind: ReadKind,
    pub(crate) cause: ReadCause,
    /// The node's depth relative to the cache's root.
    pub(crate) level: usize,
    /// Whether the node's cached descendants are read again too.
    pub(crate) recursive: bool,
    pub(crate) generation: Generation,
    /// The expected size of the reply in bytes, or 0 if it is unknown.
    pub(crate) size_hint: usize,
}

impl PendingRead {
    pub(crate) fn is_listing(&self) -> bool {
        self.kind == ReadKind::Children
    }
}
