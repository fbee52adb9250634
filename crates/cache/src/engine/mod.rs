//! The state machine that keeps a *replica* of a subtree. It has no I/O and no clock: the `handle_*`
//! methods of [`Engine`] are its inputs, and the `poll_*` methods its outputs.
//!
//! # From a notification to an event
//!
//! 1. [`Engine::handle_notification`] (`apply.rs`) marks the path dirty. It changes no node.
//! 2. [`Engine::poll_request`] (`state.rs`) returns the reads of dirty paths, in batches that
//!    `read_scheduler/` forms.
//! 3. [`Engine::handle_read_results`] compares each result with the replica (`apply.rs`).
//! 4. `Replica::put` and `Replica::remove_node` (`replica.rs`) change the replica, and **create the
//!    [`CacheEvent`](crate::CacheEvent)**.
//! 5. [`Engine::poll_update`] returns the new contents with their events, for the publisher.
//!
//! A load or a resync records no events. Each subscriber computes them with `store/diff.rs`.
//!
//! # Consistency
//!
//! The engine relies on one ordering guarantee: a notification never arrives after the reply to a
//! read that saw its change. So if a reply has been applied, no other read is in flight and no path
//! is dirty, the replica equals the server's tree at the time of that read. It is then *consistent*.

mod apply;
mod capacity;
mod messages;
mod read_scheduler;
mod replica;
mod restore;
mod state;
#[cfg(test)]
mod tests;
mod watch_adapter;

pub(crate) use self::apply::LONG_LISTING_NAMES;
pub(crate) use self::messages::{
    NodeData, ReadNode, ReadOutcome, Request, SavedContents, SyncRequests, Update,
};
pub(crate) use self::state::Engine;
pub(crate) use self::watch_adapter::WatchAdapter;
