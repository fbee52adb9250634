//! Locks, leader election, and the other coordination recipes.

pub(crate) mod barriers;
mod contention;
pub(crate) mod counters;
pub(crate) mod foreign_locks;
pub(crate) mod leaders;
pub(crate) mod lock_watches;
pub(crate) mod locks;
pub(crate) mod multi_locks;
pub(crate) mod semaphores;
pub(crate) mod shards;
mod shutdown;
pub(crate) mod toolkit;
mod unpolled_futures;
