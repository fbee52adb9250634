//! Which watch each path needs, and the reads of the subscriptions that the watches serve.
//!
//! These are state machines with no I/O and no clock: `handle_*` takes what has arrived, and `poll_*`
//! returns what to send. The `registry` holds the open subscriptions, across connections.
//! `server_watches` and `reads` belong to one TCP connection.

mod downgrade;
mod reads;
mod registry;
mod server_watches;
pub mod subscription;
#[cfg(test)]
mod tests;

pub(crate) use self::reads::{Batch, SubscriptionReads};
pub(crate) use self::registry::Registry;
pub(crate) use self::server_watches::{DeletionWaiter, ServerWatches};
