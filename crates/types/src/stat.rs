//! Node metadata and session ids.

use std::fmt;

/// The id that the server assigns to a session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(i64);

impl From<i64> for SessionId {
    fn from(id: i64) -> Self {
        Self(id)
    }
}

impl From<SessionId> for i64 {
    fn from(id: SessionId) -> Self {
        id.0
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A node's metadata at the moment of a read or a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stat(StatFields);

/// The fields of a [`Stat`], as the server sends them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct StatFields {
    pub czxid: i64,
    pub mzxid: i64,
    pub pzxid: i64,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: i64,
    pub data_length: i32,
    pub num_children: i32,
}

impl StatFields {
    /// The fields of a stat.
    pub fn of(stat: &Stat) -> Self {
        stat.0
    }

    /// The stat with these fields.
    #[inline]
    pub fn into_stat(self) -> Stat {
        Stat(self)
    }
}

impl Stat {
    /// The id of the transaction that created the node.
    #[inline]
    pub fn czxid(&self) -> i64 {
        self.0.czxid
    }

    /// The id of the transaction that last wrote its data.
    #[inline]
    pub fn mzxid(&self) -> i64 {
        self.0.mzxid
    }

    /// The id of the transaction that last added or removed a child.
    #[inline]
    pub fn pzxid(&self) -> i64 {
        self.0.pzxid
    }

    /// When it was created, in milliseconds since the Unix epoch, by the server's clock.
    #[inline]
    pub fn ctime(&self) -> i64 {
        self.0.ctime
    }

    /// When its data was last written, in milliseconds since the Unix epoch.
    #[inline]
    pub fn mtime(&self) -> i64 {
        self.0.mtime
    }

    /// The number of times that its data has been set. It restarts at 0 when the node is recreated.
    #[inline]
    pub fn version(&self) -> i32 {
        self.0.version
    }

    /// The number of changes to its children.
    #[inline]
    pub fn cversion(&self) -> i32 {
        self.0.cversion
    }

    /// The number of times that its ACL has been set.
    #[inline]
    pub fn aversion(&self) -> i32 {
        self.0.aversion
    }

    /// The session that owns the node, if it is ephemeral.
    #[inline]
    pub fn ephemeral_owner(&self) -> Option<SessionId> {
        (self.0.ephemeral_owner != 0).then_some(SessionId(self.0.ephemeral_owner))
    }

    /// The size of its data as stored, in bytes.
    #[inline]
    pub fn data_length(&self) -> usize {
        self.0.data_length.try_into().unwrap_or(0)
    }

    /// How many children it has.
    #[inline]
    pub fn num_children(&self) -> usize {
        self.0.num_children.try_into().unwrap_or(0)
    }

    /// Whether both stats are of the same node. It is `false` if the node was deleted and created
    /// again in between.
    #[inline]
    pub fn is_same_node(&self, other: &Self) -> bool {
        // Zxids repeat after a server's data has been erased; `ctime` distinguishes such nodes.
        (self.czxid(), self.ctime()) == (other.czxid(), other.ctime())
    }
}

impl fmt::Debug for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stat")
            .field("czxid", &self.0.czxid)
            .field("mzxid", &self.0.mzxid)
            .field("pzxid", &self.0.pzxid)
            .field("ctime", &self.0.ctime)
            .field("mtime", &self.0.mtime)
            .field("version", &self.0.version)
            .field("cversion", &self.0.cversion)
            .field("aversion", &self.0.aversion)
            .field("ephemeral_owner", &self.0.ephemeral_owner)
            .field("data_length", &self.0.data_length)
            .field("num_children", &self.0.num_children)
            .finish()
    }
}
