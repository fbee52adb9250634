//! A cached node, the error of a node, and the state of a path.

use std::any::Any;
use std::hint::black_box;
use std::sync::Arc;

use triomphe::ThinArc;
use zk_recipes_core::request::Delete;
use zk_recipes_core::{__private, Client, Error, ErrorKind, SessionId, ZPath};
use zk_recipes_types::__private::{StatFields, debug_fields};

use crate::filter::Pattern;
use crate::node_meta::{NodeMeta, PackedNodeMeta};

/// This field order keeps everything that a lookup reads contiguous. The data follows the header,
/// and then the owner's session id if the node is ephemeral.
#[repr(C)]
struct Header {
    meta: PackedNodeMeta,
    extension: NodeExtension,
}

/// A node's path, with optional results of decoding and pattern matching. It has the size of a
/// path, so it costs a plain cache no memory.
enum NodeExtension {
    Plain(ZPath),
    Detailed(Box<Details<dyn Any + Send + Sync>>),
}

struct Details<T: ?Sized> {
    path: ZPath,
    /// The first pattern that the node matches.
    pattern: Option<Arc<Pattern>>,
    decode_state: DecodeState,
    value: T,
}

enum DecodeState {
    /// It has not been decoded, or has no value.
    Bytes,
    /// It is an intermediate node: it matches no pattern, but its descendants could.
    Intermediate,
    /// It has a value, with these index keys, sorted by hash.
    Value(Box<[IndexKey]>),
    /// It cannot be decoded. The `Znode` is its last known good state, which is `Outdated`.
    Invalid(Problem, Option<Znode>),
    /// It is a last known good state: a newer one cannot be decoded. The `Znode` is the same state
    /// before it became outdated, and owns the value.
    Outdated(Problem, Znode),
}

/// One key of a node in one index.
pub(crate) struct IndexKey {
    pub(crate) index: u64,
    pub(crate) hash: u32,
    pub(crate) key: Box<dyn Any + Send + Sync>,
}

/// One state of a cached node. It is immutable, and cloning it copies no data.
#[derive(Clone)]
#[doc(alias = "ChildData")]
pub struct Znode(ThinArc<Header, u8>);

impl Znode {
    /// Makes a node whose stat fields are all zero, for tests of listeners.
    pub fn new(path: ZPath, data: impl AsRef<[u8]>) -> Self {
        let meta = NodeMeta { has_data: true, ..NodeMeta::default() };
        Self::from_parts(path, meta, data.as_ref())
    }

    pub(crate) fn from_parts(path: ZPath, meta: NodeMeta, data: &[u8]) -> Self {
        let header = Header { meta: meta.pack(), extension: NodeExtension::Plain(path) };
        Self(match meta.owner {
            0 => ThinArc::from_header_and_slice(header, data),
            owner => ThinArc::from_header_and_slice(header, &[data, &owner.to_ne_bytes()].concat()),
        })
    }

    /// Returns a copy with the `pattern` that it matches. With `None` the copy is an intermediate
    /// node.
    pub(crate) fn with_pattern(&self, pattern: Option<Arc<Pattern>>) -> Self {
        let decode_state =
            if pattern.is_some() { DecodeState::Bytes } else { DecodeState::Intermediate };
        self.with_details(Details { path: self.path().clone(), pattern, decode_state, value: () })
    }

    /// Returns a copy with its decoded `value` and its index `keys`.
    pub(crate) fn with_value(
        &self,
        value: impl Any + Send + Sync,
        mut keys: Vec<IndexKey>,
    ) -> Self {
        keys.sort_unstable_by_key(|key| key.hash);
        self.with_decode_state(DecodeState::Value(keys.into()), value)
    }

    /// Returns a copy with a decode error. It keeps the value of the `earlier` state.
    pub(crate) fn with_decode_error(&self, problem: Problem, earlier: Option<&Self>) -> Self {
        let last_good = earlier.and_then(|earlier| earlier.to_outdated(problem.clone()));
        self.with_decode_state(DecodeState::Invalid(problem, last_good), ())
    }

    /// Returns the state that owns its value, flagged as outdated, or `None` if it has no value.
    pub(crate) fn to_outdated(&self, problem: Problem) -> Option<Self> {
        let good = self.value_owner()?;
        Some(good.with_decode_state(DecodeState::Outdated(problem, good.clone()), ()))
    }

    fn with_decode_state(&self, decode_state: DecodeState, value: impl Any + Send + Sync) -> Self {
        let pattern = self.details().and_then(|details| details.pattern.clone());
        self.with_details(Details { path: self.path().clone(), pattern, decode_state, value })
    }

    fn with_details(&self, details: Details<impl Any + Send + Sync>) -> Self {
        let extension = NodeExtension::Detailed(Box::new(details));
        let header = Header { meta: self.0.header.header.meta, extension };
        Self(ThinArc::from_header_and_slice(header, &self.0.slice))
    }

    #[inline]
    fn details(&self) -> Option<&Details<dyn Any + Send + Sync>> {
        match &self.0.header.header.extension {
            NodeExtension::Plain(_) => None,
            NodeExtension::Detailed(details) => Some(details),
        }
    }

    #[inline]
    fn decode_state(&self) -> &DecodeState {
        self.details().map_or(&DecodeState::Bytes, |details| &details.decode_state)
    }

    #[inline]
    pub(crate) fn is_intermediate(&self) -> bool {
        matches!(self.decode_state(), DecodeState::Intermediate)
    }

    /// The state that a typed cache exposes: this one, the last known good one, or none.
    #[inline]
    pub(crate) fn usable_state(&self) -> Option<&Self> {
        match self.decode_state() {
            DecodeState::Value(_) | DecodeState::Outdated(..) => Some(self),
            DecodeState::Invalid(_, last_good) => last_good.as_ref(),
            DecodeState::Bytes | DecodeState::Intermediate => None,
        }
    }

    #[inline]
    fn value_owner(&self) -> Option<&Self> {
        let usable = self.usable_state()?;
        Some(if let DecodeState::Outdated(_, good) = usable.decode_state() { good } else { usable })
    }

    /// Its value, or the last known good one.
    pub(crate) fn value<T: 'static>(&self) -> Option<&T> {
        self.value_owner()?.details()?.value.downcast_ref()
    }

    pub(crate) fn index_keys(&self) -> &[IndexKey] {
        if let Some(DecodeState::Value(keys)) = self.value_owner().map(Self::decode_state) {
            keys
        } else {
            &[]
        }
    }

    /// The decode error of its latest data.
    pub(crate) fn decode_error(&self) -> Option<&Problem> {
        match self.decode_state() {
            DecodeState::Invalid(problem, _) | DecodeState::Outdated(problem, _) => Some(problem),
            _ => None,
        }
    }

    /// Whether this is the last known good state of a node whose current data cannot be decoded. Its data
    /// and its [`version`](Self::version) are those of that state, so a write with that version fails.
    #[doc(alias = "last_known_good")]
    pub fn is_outdated(&self) -> bool {
        matches!(self.decode_state(), DecodeState::Outdated(..))
    }

    /// The text that each wildcard captures in the first pattern of `matching` that this node
    /// matches. A segment with a `*` captures the whole name. A `**` captures its names with their
    /// slashes, or an empty string.
    ///
    /// ```no_run
    /// # fn example(state: zk_recipes_cache::Znode) {
    /// // With the pattern "*/partitions/*/state".
    /// if let [topic, partition] = state.wildcards()[..] {
    ///     println!("partition {partition} of {topic}");
    /// }
    /// # }
    /// ```
    pub fn wildcards(&self) -> Vec<&str> {
        let pattern = self.details().and_then(|details| details.pattern.as_ref());
        pattern.and_then(|pattern| pattern.wildcards(self.path())).unwrap_or_default()
    }

    /// Its path, within the client's namespace.
    #[inline]
    pub fn path(&self) -> &ZPath {
        match &self.0.header.header.extension {
            NodeExtension::Plain(path) => path,
            NodeExtension::Detailed(details) => &details.path,
        }
    }

    /// Its data, decompressed if the cache is `compressed`. `None` if the cache keeps no data.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        self.0.header.header.meta.has_data().then(|| self.bytes())
    }

    /// The id of the transaction that created it.
    pub fn czxid(&self) -> i64 {
        self.meta().czxid
    }

    /// The id of the transaction that last wrote its data.
    pub fn mzxid(&self) -> i64 {
        self.meta().mzxid
    }

    /// When it was created, in milliseconds since the Unix epoch, by the server's clock.
    pub fn ctime(&self) -> i64 {
        self.meta().ctime
    }

    /// When its data was last written, in milliseconds since the Unix epoch.
    pub fn mtime(&self) -> i64 {
        self.meta().mtime
    }

    /// How often its data has been set: what a versioned write expects.
    pub fn version(&self) -> i32 {
        self.meta().version
    }

    /// The session that owns it, if it is ephemeral.
    pub fn ephemeral_owner(&self) -> Option<SessionId> {
        Some(self.meta().owner).filter(|&owner| owner != 0).map(SessionId::from)
    }

    /// Returns a [guaranteed](Delete::guaranteed) delete of this node. It succeeds if the node is
    /// already gone, and leaves alone a new node at the same path. `client` must have the cache's
    /// namespace.
    ///
    /// A `names_only` cache reads no stats, so it cannot tell those two apart. For its nodes the
    /// delete fails with `InvalidArgument`.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client, cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// for job in cache.snapshot().iter().filter(|job| job.data() == Some(b"done")) {
    ///     job.delete(&client).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn delete(&self, client: &Client) -> Delete {
        let unknown = || {
            let cause = "the `Znode` has no czxid (it comes from `names_only` or `Znode::new`); \
                         use `Client::delete`";
            Error::new(ErrorKind::InvalidArgument, "delete", cause).with_path(self.path())
        };
        let stat = StatFields { czxid: self.czxid(), ctime: self.ctime(), ..StatFields::default() };
        let path = (stat != StatFields::default()).then(|| self.path().clone());
        __private::delete(client, path.ok_or_else(unknown)).guaranteed(&stat.into_stat())
    }

    #[inline]
    pub(crate) fn meta(&self) -> NodeMeta {
        let owner = self.0.slice[self.bytes().len()..].first_chunk();
        self.0.header.header.meta.unpack(owner.map_or(0, |owner| i64::from_ne_bytes(*owner)))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        let owner = if self.0.header.header.meta.has_owner() { size_of::<i64>() } else { 0 };
        &self.0.slice[..self.0.slice.len() - owner]
    }

    /// The bytes that it counts towards `max_bytes`.
    pub(crate) fn size(&self) -> usize {
        let last_good = if let DecodeState::Invalid(_, Some(last_good)) = self.decode_state() {
            last_good.bytes()
        } else {
            &[]
        };
        self.path().as_str().len() + self.bytes().len() + last_good.len()
    }

    /// Loads `nodes` into the CPU cache before they are cloned or dropped. Each atomic update of a
    /// reference count would stall on its own cache miss, but plain loads overlap.
    pub(crate) fn prefetch<'a>(nodes: impl IntoIterator<Item = &'a Self>) {
        black_box(
            nodes
                .into_iter()
                .map(|node| ThinArc::strong_count(&node.0) + node.0.slice.len())
                .sum::<usize>(),
        );
    }

    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        self.0.as_ptr() == other.0.as_ptr()
    }
}

const _: () = assert!(size_of::<NodeExtension>() == size_of::<ZPath>());

impl PartialEq for Znode {
    fn eq(&self, other: &Self) -> bool {
        self.ptr_eq(other)
            || (self.meta(), self.path(), self.bytes())
                == (other.meta(), other.path(), other.bytes())
    }
}

impl Eq for Znode {}

debug_fields!(Znode, |this|
    path: this.path(),
    bytes: this.data().map(<[u8]>::len),
    czxid: this.czxid(),
    mzxid: this.mzxid()
);

/// A node error: a node that is left out with its descendants, or whose data cannot be decoded, and the
/// cause. Two problems are equal if their paths and their error kinds are.
#[derive(Clone)]
#[doc(alias = "NodeError")]
pub struct Problem(Arc<ProblemFields>);

struct ProblemFields {
    path: ZPath,
    error: Error,
}

impl Problem {
    /// Creates a problem, for recipes and tests.
    pub fn new(path: ZPath, error: Error) -> Self {
        Self(Arc::new(ProblemFields { path: path.clone(), error: error.with_path(path) }))
    }

    /// The node's path.
    pub fn path(&self) -> &ZPath {
        &self.0.path
    }

    /// The cause. Its kind is `NoAuth` for a node that is not readable, `InvalidData` for one that
    /// cannot be decompressed or decoded, and `TooLarge` for one that exceeds a limit.
    pub fn error(&self) -> &Error {
        &self.0.error
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.error().fmt(f)
    }
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        (self.path(), self.error().kind()) == (other.path(), other.error().kind())
    }
}

impl Eq for Problem {}

debug_fields!(Problem, |this| path: this.path(), error: this.error());

/// The state of one path in a cache. `N` is [`Znode`], or [`TypedNode`](crate::TypedNode) in a
/// typed cache. Only [`Gone`](Self::Gone) means that there is no node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState<N = Znode> {
    /// The node is cached. In a typed cache it has a value, which is the last good one if the node
    /// [is outdated](Znode::is_outdated).
    Present(N),
    /// The node is absent: the cache is live, and the node does not exist. It may never have existed.
    #[doc(alias = "Absent")]
    Gone,
    /// The node exists, but its data cannot be decoded, and it has no earlier value.
    Invalid(Problem),
    /// The node exists, but the decoder has returned no value, as `json` does for empty data.
    NoValue,
    /// The node is excluded: it or an ancestor is not readable, or does not fit into the cache.
    #[doc(alias = "Excluded")]
    LeftOut(Problem),
    /// The node is not cached, but the cache is not live, or does not follow this path.
    Unknown,
}

impl NodeState {
    /// Converts to the state in a typed cache. `with_value` returns `None` for a node without a
    /// value.
    pub(crate) fn decoded<N>(self, with_value: fn(&Znode) -> Option<N>) -> NodeState<N> {
        match self {
            Self::Present(node) => match (with_value(&node), node.decode_error()) {
                (Some(node), _) => NodeState::Present(node),
                (None, Some(problem)) => NodeState::Invalid(problem.clone()),
                (None, None) => NodeState::NoValue,
            },
            Self::Gone => NodeState::Gone,
            Self::Invalid(problem) => NodeState::Invalid(problem),
            Self::NoValue => NodeState::NoValue,
            Self::LeftOut(problem) => NodeState::LeftOut(problem),
            Self::Unknown => NodeState::Unknown,
        }
    }
}
