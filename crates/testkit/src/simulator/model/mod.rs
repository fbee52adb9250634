//! One model of a ZooKeeper ensemble. It has no I/O and no clock: it is given each message with the
//! time, and is asked what its servers send.
//!
//! **This module is outside the promise of compatibility.** It is public for the tests that compare it
//! with a real server, and for those of the cache engine, which use only the tree and the watches.
//!
//! The `ensemble` elects a `leader`, which keeps the sessions and turns `writes` into transactions.
//! Each `server` applies those to its own `tree`, fires `watches`, and answers `reads`.

#![allow(missing_docs, missing_debug_implementations)]

mod acl;
mod ensemble;
mod leader;
mod messages;
mod reads;
mod server;
mod tree;
mod version;
mod watches;
mod writes;

pub use self::acl::Caller;
pub use self::ensemble::{Ensemble, Settings};
pub use self::messages::{Addressed, ConnectionId, ToClient, ToServer};
pub use self::reads::Reader;
pub use self::tree::{Node, Step, Tree};
pub use self::version::Version;
pub use self::watches::Watches;
pub use self::writes::Draft;
