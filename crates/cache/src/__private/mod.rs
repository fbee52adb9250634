//! The API for the recipes that are built on a cache.
//!
//! **This module is outside the promise of compatibility.** Their crates pin this one exactly.

mod derived_view;

use std::sync::{Arc, OnceLock};

#[cfg(feature = "json")]
pub use serde::de::DeserializeOwned;
use zk_recipes_connection::time;
use zk_recipes_core::{Client, Result, ZPath};
#[cfg(feature = "json")]
pub use zk_recipes_types::__private::{change_json, from_json};

pub use zk_recipes_types::__private::debug_fields;

pub use self::derived_view::DerivedView;
pub use crate::builder::{cache_recipe, for_raw_events, start, start_typed};
pub use crate::options::Options;
use crate::publisher::AcceptedSnapshot;
use crate::{Cache, NodeState, Problem, Snapshot, TypedCache, TypedSnapshot, Znode};

/// The last published snapshot. Unlike that of `snapshot()`, its status changes only with its
/// revision.
pub fn published<T: 'static>(cache: &TypedCache<T>) -> TypedSnapshot<T> {
    TypedSnapshot::from_raw(cache.publisher.published())
}

/// As [`published`], for a cache of bytes.
pub fn published_raw(cache: &Cache) -> Snapshot {
    cache.publisher.published()
}

/// Calls `read` with `snapshot`. Also returns the problem of an excluded node that `read` would
/// otherwise have seen, or the overflow problem if the cache is full.
pub fn noting_left_out<R>(
    snapshot: &Snapshot,
    read: impl FnOnce(&Snapshot) -> R,
) -> (R, Option<Problem>) {
    let exclusion_recorder = Arc::new(OnceLock::new());
    let output = read(&snapshot.with_exclusion_recorder(exclusion_recorder.clone()));
    (output, snapshot.0.state.contents.overflow.as_ref().or(exclusion_recorder.get()).cloned())
}

/// As [`published`], for `consistent_snapshot()`.
pub fn published_consistent<T: 'static>(cache: &TypedCache<T>) -> Option<TypedSnapshot<T>> {
    cache.publisher.published().consistent().map(TypedSnapshot::from_raw)
}

/// Waits until the cache has published a revision greater than `revision`.
///
/// # Errors
/// The error with which the cache has closed.
pub async fn wait_for_revision_after(cache: &Cache, revision: u64) -> Result<()> {
    cache.wait_for_published(|next| next.revision() > revision).await.map(drop)
}

/// Selects `snapshot` for the snapshot file, in a cache with [`Options::saves_accepted_only`].
pub fn accept_for_file(cache: &Cache, snapshot: &Snapshot) {
    let accepted = AcceptedSnapshot { snapshot: snapshot.clone(), accepted_at: time::now() };
    let replaced = cache.publisher.lock().accepted.replace(accepted);
    cache.publisher.notify_waiters();
    drop(replaced);
}

/// The cache's client.
pub fn client_of(cache: &Cache) -> &Client {
    &cache.client
}

/// Whether a node at `path` would be in the cache, if it existed.
pub fn follows(snapshot: &Snapshot, path: &ZPath) -> bool {
    snapshot.0.filter.covers(path)
}

/// The paths in the cache's scope that cannot be read or decompressed. They cause no event.
pub fn unreadable_paths(snapshot: &Snapshot) -> impl Iterator<Item = &ZPath> {
    snapshot.0.state.contents.problems.keys().filter(|path| follows(snapshot, path))
}

/// Converts `state` to the node type of a cache, with that cache's
/// [`node_of`](crate::AnyCache::node_of).
pub fn decode_state<N>(state: NodeState, node_of: fn(&Znode) -> Option<N>) -> NodeState<N> {
    state.decoded(node_of)
}
