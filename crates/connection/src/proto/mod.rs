//! The requests, replies and notifications of the ZooKeeper protocol, as values. It does no I/O.

mod capability;
pub mod compression;
mod reads;
mod request;
mod size;
#[cfg(test)]
pub(crate) mod test_support;
mod watch_event;
mod write_op;
mod writes;

pub use self::capability::Capability;
pub use self::reads::{Read, ReadKind, ReadResult};
pub use self::request::{Reply, Request, server_error};
pub use self::watch_event::{AddWatchMode, ChangeKind, Owner, StatReply, WatchEvent, WatchStep};
pub(crate) use self::write_op::{Access, Effect, ObservedStat, WriteOpRef};
pub use self::writes::{
    ANY_VERSION, Create, CreateSemantics, Delete, NodeKind, Reconfig, SetAcl, SetData, Write,
    WriteResult,
};
