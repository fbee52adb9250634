//! The fields of the requests that change something.

#![allow(missing_docs, missing_debug_implementations)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use zk_recipes_types::__private::StatFields;
use zk_recipes_types::{Acl, SessionId, Stat, ZPath};

/// The version that a server does not compare. A node has it when its own has overflowed.
pub const ANY_VERSION: i32 = -1;

/// The length of `_c_<uuid>-`.
const PREFIX_LENGTH: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Persistent,
    Ephemeral,
    Container,
    Ttl(Duration),
}

/// The success criterion of a create, which applies after a lost reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateSemantics {
    /// This request has created the node.
    Create,
    /// The same, for a node whose name starts with a prefix that no other has.
    Protected,
    /// The node exists with this data.
    EnsureData,
    /// The node exists.
    EnsureExists,
}

#[derive(Clone)]
pub struct Create {
    /// For a sequential node, the prefix and a `0`: the prefix alone need not be a valid path.
    pub path: ZPath,
    pub data: Arc<[u8]>,
    pub acl: Arc<[Acl]>,
    pub kind: NodeKind,
    pub sequential: bool,
    pub semantics: CreateSemantics,
    /// Set when the request is sent, on the connection's thread.
    pub was_sent: Option<Arc<AtomicBool>>,
}

impl Create {
    /// The `_c_<uuid>-` at the start of a protected node's name.
    pub(crate) fn protection_prefix(&self) -> &str {
        self.path.name().get(..PREFIX_LENGTH).unwrap_or(self.path.name())
    }

    /// What the server is sent.
    pub fn path_or_prefix(&self) -> &str {
        let path = self.path.as_str();
        &path[..path.len() - usize::from(self.sequential)]
    }

    /// The stat that the node was created with, from a later one if it was still there.
    pub(crate) fn initial_stat(&self, later: Option<Stat>, owner: Option<SessionId>) -> Stat {
        let (zxid, time) = later.map_or((-1, 0), |later| (later.czxid(), later.ctime()));
        let fields = StatFields {
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time,
            mtime: time,
            ephemeral_owner: owner.map_or(0, i64::from),
            data_length: self.data.len() as i32,
            ..StatFields::default()
        };
        fields.into_stat()
    }
}

#[derive(Clone)]
pub struct SetData {
    pub path: ZPath,
    pub data: Arc<[u8]>,
    pub version: Option<i32>,
}

#[derive(Clone)]
pub struct SetAcl {
    pub path: ZPath,
    pub acl: Arc<[Acl]>,
    pub version: Option<i32>,
}

#[derive(Clone)]
pub struct Delete {
    pub path: ZPath,
    pub version: Option<i32>,
    /// Whether the node's absence counts as success after a lost reply.
    pub if_exists: bool,
}

/// One operation of a transaction.
#[derive(Clone)]
pub enum Write {
    Create(Create),
    Set(SetData),
    Delete(Delete),
    Check(ZPath, Option<i32>),
}

/// What one [`Write`] did.
pub enum WriteResult {
    /// A create's stat is left out: servers before 3.9 send none.
    Created(String),
    Set(Stat),
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Reconfig {
    /// The lines of the servers to add or change.
    pub joining: Vec<String>,
    /// The ids of those to remove.
    pub leaving: Vec<String>,
    /// The lines of all servers, in place of the two lists above.
    pub members: Option<Vec<String>>,
    /// The version that the configuration must have.
    pub version: Option<i64>,
}
