//! The requests that [`Client`](crate::Client) and [`Session`](crate::Session) make.
//!
//! Each is a builder that does nothing until it is awaited. Any number may be awaited together.
//! They are pipelined, in the order in which they are first polled, also if they have to wait for
//! a connection or for flow control, or are retried.
//!
//! # Writes
//! A write takes effect at most once. An error means that it was not applied, unless
//! [`may_have_applied`](crate::Error::may_have_applied) is set. After a lost reply the client reads
//! back the node, and then reports success, resends the write at its position in the queue, or
//! reports that the outcome is unknown. Only a write that is marked `idempotent()` is resent with
//! an unknown outcome.
//!
//! A throttled write fails, as not applied, if the server has meanwhile answered a later write on
//! the same path, an ancestor or a descendant.
//!
//! # Cancel safety
//! A request that is dropped before it was sent is never sent. One that was sent may still apply.
//! The exception is a [guaranteed](Delete::guaranteed) delete, whose purpose is to continue.

mod acl;
mod create;
mod decoded;
mod delete;
mod ensemble;
mod ensure_path;
mod get_many;
mod macros;
mod op;
mod read;
mod set;
mod transaction;

pub use self::acl::{GetAcl, SetAcl};
pub use self::create::{Create, Created};
pub use self::decoded::GetDecoded;
pub use self::delete::Delete;
pub use self::ensemble::{GetConfig, Reconfig};
pub use self::ensure_path::EnsurePath;
pub use self::get_many::GetMany;
pub use self::op::Op;
pub use self::read::{
    Children, ChildrenWithStat, Exists, Get, SyncServer, WatchChildren, WatchExists, WatchGet,
};
pub use self::set::Set;
pub use self::transaction::{OpResult, Transaction};
pub use crate::reply::Reply;
pub use crate::watch::Watch;
