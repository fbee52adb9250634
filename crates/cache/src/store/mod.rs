//! The data structures of a cache: a copy-on-write tree of nodes, its indexes, and the diff of two trees.
//!
//! The store is hand-written because it needs four operations together: lookup by path, children in
//! name order, a constant-time snapshot, and a diff that skips shared nodes. A persistent hash map has
//! no order. A persistent B-tree needs a separate hash index for equally fast lookups, and each update
//! would then have to change both.

mod cache_state;
mod contents;
mod diff;
mod double_buffer;
mod hash_table;
mod index_trie;
mod ordered_index;
mod sort_key;

pub(crate) use self::cache_state::{CacheState, ConnectionPhase};
pub(crate) use self::contents::Contents;
pub(crate) use self::diff::Diff;
pub(crate) use self::double_buffer::BackBuffer;
pub(crate) use self::index_trie::{IndexChange, Indexes};
pub(crate) use self::ordered_index::{Cursor, Descendants, Siblings, Tree, parent_of};
pub(crate) use self::sort_key::sort_names;
