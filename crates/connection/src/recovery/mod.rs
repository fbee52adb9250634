//! Resolving the writes that were in flight at a disconnect, called *in-doubt writes*.
//!
//! After the read barrier of a new connection of the same session, each request of the old connection
//! has applied or never will. So before any queued request is sent:
//!
//! 1. `read_back` reads the nodes of the in-doubt writes.
//! 2. `outcome` compares them with the `stat_cache`, and finds each write applied, not applied or unknown.
//! 3. `resolve` decides from that whether the write is sent again, succeeds or fails.
//!
//! Only `read_back` does I/O. The scheduler's `sender` runs these steps, and acts on the result.

mod in_doubt_write;
mod outcome;
mod read_back;
mod resolve;
mod stat_cache;
#[cfg(test)]
mod tests;

pub(crate) use self::in_doubt_write::{InDoubtWrite, StateAtDisconnect};
pub(crate) use self::read_back::{ReadBack, read_back_nodes};
pub(crate) use self::resolve::{Action, InDoubtWrites, Resolution, overtaken_error};
pub(crate) use self::stat_cache::highest_zxid;
