//! The requests that a server knows, and its replies. Paths include the namespace, and data is
//! already compressed.

#![allow(missing_docs, missing_debug_implementations)]

use std::sync::Arc;

use zk_recipes_types::{Acl, Error, ErrorKind, Result, Stat, ZPath};

use super::reads::{Read, ReadKind, ReadResult};
use super::watch_event::Owner;
use super::writes::{Create, Delete, Reconfig, SetAcl, SetData, Write, WriteResult};

#[derive(Clone)]
pub enum Request {
    GetData(ZPath),
    Exists(ZPath),
    GetChildren(ZPath),
    GetAcl(ZPath),
    /// A read of the kind `Data`, `Children` or `Exists`, which sets its one-shot watch for an owner.
    /// That watch stays until it fires.
    ReadAndWatch(ZPath, ReadKind, Owner),
    /// Reads of the kinds `Data` and `Children`, within a namespace. They run at one instant.
    MultiRead(ZPath, Arc<[Read]>),
    ListEphemerals,
    Sync,
    Create(Arc<Create>),
    Set(SetData),
    SetAcl(SetAcl),
    Delete(Delete),
    /// If one of its writes fails, the error says which.
    Transaction(Arc<[Write]>),
    Reconfig(Arc<Reconfig>),
}

pub enum Reply {
    Done,
    /// For a reconfig, the new configuration.
    Data(Vec<u8>, Stat),
    /// `None` answers an `Exists` of a missing node.
    Stat(Option<Stat>),
    /// The names come in no order.
    Children(Vec<String>, Stat),
    Acl(Vec<Acl>, Stat),
    Answers(Vec<ReadResult>),
    Ephemerals(Vec<String>),
    /// The node's path. From ZooKeeper 3.4 the stat means nothing.
    Created(String, Stat),
    Written(Vec<WriteResult>),
}

/// The error with which a server refuses a request. The caller fills in the operation and the path.
pub fn server_error(kind: ErrorKind) -> Error {
    let cause = match kind {
        ErrorKind::NoNode => "the node does not exist",
        ErrorKind::NodeExists => "the node exists already",
        ErrorKind::BadVersion => "the node has another version",
        ErrorKind::NotEmpty => "the node has children",
        ErrorKind::EphemeralParent => "the parent is ephemeral",
        ErrorKind::NoAuth => "the ACL does not allow the operation",
        ErrorKind::InvalidAcl => "the ACL is empty or invalid",
        ErrorKind::QuotaExceeded => "the write would exceed a quota",
        ErrorKind::ReadOnly => "the server is read-only",
        ErrorKind::Throttled => "the server is overloaded",
        _ => "the server does not support the request",
    };
    Error::new(kind, "read", cause)
}

/// Defines a method for each kind of reply, which fails on any other.
macro_rules! accessors {
    ($($name:ident: $pattern:pat => $value:expr, $output:ty;)*) => {
        impl Reply {
            $(pub fn $name(self) -> Result<$output> {
                let $pattern = self else {
                    return Err(Error::new(ErrorKind::Other, "read", "the reply is of another kind"));
                };
                Ok($value)
            })*
        }
    };
}

accessors! {
    data: Self::Data(data, stat) => (data, stat), (Vec<u8>, Stat);
    found: Self::Stat(stat) => stat, Option<Stat>;
    stat: Self::Stat(Some(stat)) => stat, Stat;
    children: Self::Children(names, stat) => (names, stat), (Vec<String>, Stat);
    acl: Self::Acl(acl, stat) => (acl, stat), (Vec<Acl>, Stat);
    answers: Self::Answers(answers) => answers, Vec<ReadResult>;
    created: Self::Created(path, stat) => (path, stat), (String, Stat);
    written: Self::Written(written) => written, Vec<WriteResult>;
}
