//! The part of a node's stat that a cache stores.

use zk_recipes_core::Stat;

/// The stat fields that a cache keeps up to date. The child and ACL counters change without a
/// notification for the node, so they are not exposed to users.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct NodeMeta {
    pub(crate) czxid: i64,
    pub(crate) mzxid: i64,
    pub(crate) ctime: i64,
    pub(crate) mtime: i64,
    pub(crate) owner: i64,
    pub(crate) version: i32,
    pub(crate) has_data: bool,
    /// Whether its data on the server is large enough that a resync reads its stat first.
    pub(crate) is_large: bool,
    /// The low 16 bits of its ACL version when this state was read, which suffice to detect a
    /// change.
    pub(crate) acl_version: u16,
}

/// Ignores `acl_version` and `is_large`: an ACL change is not an update of the node.
impl PartialEq for NodeMeta {
    fn eq(&self, other: &Self) -> bool {
        let state = |m: &Self| (m.czxid, m.mzxid, m.ctime, m.mtime, m.owner, m.version, m.has_data);
        state(self) == state(other)
    }
}

impl NodeMeta {
    pub(crate) fn from_stat(stat: &Stat) -> Self {
        Self {
            czxid: stat.czxid(),
            mzxid: stat.mzxid(),
            ctime: stat.ctime(),
            mtime: stat.mtime(),
            owner: stat.ephemeral_owner().map_or(0, i64::from),
            version: stat.version(),
            has_data: true,
            is_large: false,
            acl_version: stat.aversion() as u16,
        }
    }

    pub(crate) fn pack(self) -> PackedNodeMeta {
        let Self { czxid, mzxid, ctime, mtime, version, acl_version, .. } = self;
        let flags =
            [(self.has_data, HAS_DATA), (self.is_large, IS_LARGE), (self.owner != 0, HAS_OWNER)];
        let flags = flags.into_iter().map(|(is_set, flag)| u8::from(is_set) * flag).sum();
        PackedNodeMeta { czxid, mzxid, ctime, mtime, version, acl_version, flags }
    }

    pub(crate) fn has_same_acl(&self, other: &Self) -> bool {
        self.acl_version == other.acl_version
    }

    /// Compares `ctime` as well as `czxid`, because zxids repeat on a server whose data was wiped.
    pub(crate) fn is_same_node(&self, other: &Self) -> bool {
        (self.czxid, self.ctime) == (other.czxid, other.ctime)
    }
}

const HAS_DATA: u8 = 1;
const IS_LARGE: u8 = 2;
const HAS_OWNER: u8 = 4;

/// A [`NodeMeta`] as stored in a node. It omits the owner, which only ephemeral nodes have.
#[derive(Clone, Copy)]
pub(crate) struct PackedNodeMeta {
    czxid: i64,
    mzxid: i64,
    ctime: i64,
    mtime: i64,
    version: i32,
    acl_version: u16,
    flags: u8,
}

impl PackedNodeMeta {
    #[inline]
    pub(crate) fn has_data(&self) -> bool {
        self.flags & HAS_DATA != 0
    }

    #[inline]
    pub(crate) fn has_owner(&self) -> bool {
        self.flags & HAS_OWNER != 0
    }

    #[inline]
    pub(crate) fn unpack(self, owner: i64) -> NodeMeta {
        let Self { czxid, mzxid, ctime, mtime, version, acl_version, flags } = self;
        let has_data = self.has_data();
        let is_large = flags & IS_LARGE != 0;
        NodeMeta { czxid, mzxid, ctime, mtime, owner, version, has_data, is_large, acl_version }
    }
}
