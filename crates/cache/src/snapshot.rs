//! An immutable view of a cache.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::Guard;
use zk_recipes_connection::time;
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
use zk_recipes_types::__private::debug_fields;

use crate::filter::PathFilter;
use crate::store::{CacheState, Cursor, Descendants, Siblings, Tree};
use crate::{NodeState, Problem, Znode};

/// Whether a [`Snapshot`] is up to date. It displays in lower case: `loading`, `live`, `stale` or `closed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum CacheStatus {
    /// The first load is not complete. The snapshot is empty, which says nothing about the server.
    Loading,
    /// The cache receives every change, and is behind the server only by the time that takes.
    Live,
    /// The cache has missed changes or may have, or its runtime is blocked or idle. It holds its
    /// last known contents, or those of its snapshot file, and will recover.
    Stale,
    /// The cache or its client has been closed. It holds its last known contents.
    Closed,
}

/// The immutable data behind a [`Snapshot`].
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) filter: Arc<PathFilter>,
    pub(crate) state: CacheState,
    pub(crate) stale_since: Option<Instant>,
    /// When the contents were last brought up to date.
    pub(crate) read_at: Option<Instant>,
    pub(crate) closed: bool,
    pub(crate) revision: u64,
    pub(crate) consistent: Consistent,
    /// If set, records the first excluded node that a read through this view would have returned. A
    /// caller that computes a value from a snapshot uses it to detect incomplete input.
    pub(crate) exclusion_recorder: Option<Arc<OnceLock<Problem>>>,
}

/// The newest contents that are known to equal the server's tree at one instant.
#[derive(Clone)]
pub(crate) enum Consistent {
    None,
    /// The contents of this view.
    Current,
    Earlier(Arc<View>),
}

/// A cache's contents and status at one moment. It never changes, and reading it takes no lock.
///
/// Taking and cloning one cost the same at any size. Holding one never blocks the cache, but keeps
/// its nodes in memory.
pub struct Snapshot(pub(crate) Guard<Arc<View>>);

impl Snapshot {
    pub(crate) fn from_view(view: Arc<View>) -> Self {
        Self(Guard::from_inner(view))
    }

    /// Returns a stale copy if the snapshot is live and `stale_since` is set, and otherwise `self`.
    #[inline]
    pub(crate) fn or_stale_since(self, stale_since: Option<Instant>) -> Self {
        match stale_since {
            Some(_) if self.status() == CacheStatus::Live => self.stale_copy(stale_since),
            _ => self,
        }
    }

    #[cold]
    fn stale_copy(&self, stale_since: Option<Instant>) -> Self {
        Self::from_view(Arc::new(View { stale_since, ..View::clone(&self.0) }))
    }

    /// Returns a copy whose accessors store in `recorder` the first excluded node that they encounter.
    pub(crate) fn with_exclusion_recorder(&self, recorder: Arc<OnceLock<Problem>>) -> Self {
        Self::from_view(Arc::new(View {
            exclusion_recorder: Some(recorder),
            ..View::clone(&self.0)
        }))
    }

    /// Calls `find` and records its result, if the view has an `exclusion_recorder`.
    fn record_exclusion(&self, find: impl FnOnce() -> Option<Problem>) {
        if let Some(exclusion_recorder) = &self.0.exclusion_recorder
            && let Some(problem) = find()
        {
            let _ = exclusion_recorder.set(problem);
        }
    }

    fn find_exclusion(&self, path: &str) -> Option<Problem> {
        self.0.state.contents.find_exclusion(&ZPath::new(path).ok()?)
    }

    #[inline]
    fn tree(&self) -> &Tree {
        &self.0.state.contents.tree
    }

    /// Returns the newest consistent snapshot: this one or an earlier one.
    pub(crate) fn consistent(self) -> Option<Self> {
        match &self.0.consistent {
            Consistent::None => None,
            Consistent::Current => Some(self),
            Consistent::Earlier(view) => Some(Self::from_view(view.clone())),
        }
    }

    /// Whether these contents equal the server's tree at one instant.
    pub(crate) fn is_consistent(&self) -> bool {
        matches!(self.0.consistent, Consistent::Current)
    }

    /// The node at a full path, if it is cached.
    pub fn get(&self, path: impl AsRef<str>) -> Option<&Znode> {
        let node = self.tree().get(path.as_ref()).filter(|node| !node.is_intermediate());
        if node.is_none() {
            self.record_exclusion(|| self.find_exclusion(path.as_ref()));
        }
        node
    }

    /// The state of a full path. Unlike [`get`](Self::get), it distinguishes a node that is absent
    /// from one that is left out, and from one that is unknown because the cache is not live.
    pub fn state(&self, path: impl AsRef<str>) -> NodeState {
        if let Some(node) = self.get(&path) {
            return NodeState::Present(node.clone());
        }
        let Some(path) = ZPath::new(path).ok().filter(|path| self.0.filter.covers(path)) else {
            return NodeState::Unknown;
        };
        match self.0.state.contents.find_exclusion(&path) {
            Some(problem) => NodeState::LeftOut(problem),
            None if self.status() == CacheStatus::Live => NodeState::Gone,
            None => NodeState::Unknown,
        }
    }

    /// The cached children of the node at a full path, in name order.
    pub fn children(&self, path: impl AsRef<str>) -> Children<'_> {
        let is_child = |problem: &&Problem| {
            problem.path().parent().is_some_and(|parent| parent == path.as_ref())
        };
        self.record_exclusion(|| {
            self.problems().find(is_child).cloned().or_else(|| self.find_exclusion(path.as_ref()))
        });
        Children(self.tree().children(path.as_ref()))
    }

    /// All nodes, each followed by those below it, and siblings in name order.
    pub fn iter(&self) -> Iter<'_> {
        let root = self.0.filter.root.as_str();
        Iter {
            root: self.get(root),
            descendants: self.tree().descendants(root),
            remaining: self.len(),
        }
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.record_exclusion(|| self.problems().next().cloned());
        self.0.state.contents.len()
    }

    /// Whether there are no nodes. While the status is `Loading` that says nothing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the contents are up to date.
    #[inline]
    pub fn status(&self) -> CacheStatus {
        match &**self.0 {
            View { closed: true, .. } => CacheStatus::Closed,
            View { stale_since: Some(_), .. } => CacheStatus::Stale,
            View { state: CacheState { initialized: false, .. }, .. } => CacheStatus::Loading,
            _ => CacheStatus::Live,
        }
    }

    /// Whether the server has been read. Until then the contents are empty, or those of a snapshot
    /// file.
    pub fn is_initialized(&self) -> bool {
        self.0.state.initialized
    }

    /// When the cache learned that it was behind, or was closed. For the contents of a snapshot file,
    /// when they were saved. `None` while loading or live.
    pub fn stale_since(&self) -> Option<Instant> {
        self.0.stale_since
    }

    /// The node errors: nodes that are not cached because they cannot be read or decompressed, or because
    /// the cache is full. Their descendants are left out too. A full cache reports a single problem for
    /// all the nodes that did not fit. A typed cache also reports the nodes that cannot be decoded.
    ///
    /// ```no_run
    /// # async fn example(cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// for problem in cache.snapshot().problems() {
    ///     eprintln!("{} is not cached: {:?}", problem.path(), problem.error().kind());
    /// }
    /// # Ok(()) }
    /// ```
    #[doc(alias = "node_errors")]
    pub fn problems(&self) -> Problems<'_> {
        let contents = &self.0.state.contents;
        let excluded = contents.overflow.iter().chain(contents.problems.values());
        Problems { excluded, undecodable: contents.undecodable.nodes() }
    }

    /// A number that increases with each snapshot that this cache publishes.
    pub fn revision(&self) -> u64 {
        self.0.revision
    }
}

/// # For unit tests
impl Snapshot {
    /// Makes a live snapshot of a cache at `root`. Missing nodes between `root` and those given are
    /// added, with empty data.
    ///
    /// ```
    /// # use zk_recipes_cache::{CacheStatus, Snapshot, Znode};
    /// let worker = Znode::new("/workers/w1".parse()?, "idle");
    /// let snapshot = Snapshot::new("/workers", [worker])?.with_status(CacheStatus::Stale);
    /// assert_eq!(snapshot.children("/workers").count(), 1);
    /// # Ok::<(), zk_recipes_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or a node that does not lie at or below `root`.
    pub fn new(root: impl AsRef<str>, nodes: impl IntoIterator<Item = Znode>) -> Result<Self> {
        let root = ZPath::new(root)?;
        let mut state = CacheState { initialized: true, ..CacheState::default() };
        for node in nodes {
            let path = node.path().clone();
            if !path.starts_with(&root) {
                let cause =
                    format!("the node's path must be at or below `root`, which is {root:?}");
                return Err(Error::new(
                    ErrorKind::InvalidArgument,
                    "create a snapshot with the node",
                    cause,
                )
                .with_path(path));
            }
            state.contents.put(node);
            let ancestors = std::iter::successors(path.parent(), ZPath::parent);
            for path in ancestors.take_while(|path| path.depth() > root.depth()) {
                if state.contents.tree.get(path.as_str()).is_none() {
                    state.contents.put(Znode::new(path.clone(), ""));
                }
            }
        }
        state.contents.tree.merge_unsorted();
        Ok(Self::from_view(Arc::new(View {
            exclusion_recorder: None,
            filter: Arc::new(PathFilter::subtree(root)),
            read_at: None,
            state,
            stale_since: None,
            closed: false,
            revision: 1,
            consistent: Consistent::Current,
        })))
    }

    /// Returns a copy with this status. For `Stale` and `Closed`,
    /// [`stale_since`](Self::stale_since) is the current time.
    #[must_use]
    pub fn with_status(&self, status: CacheStatus) -> Self {
        let mut view = View::clone(&self.0);
        view.state.initialized = status != CacheStatus::Loading;
        view.closed = status == CacheStatus::Closed;
        view.stale_since = (view.closed || status == CacheStatus::Stale).then(time::now);
        Self::from_view(Arc::new(view))
    }

    /// Returns a copy that also has `problem`.
    #[must_use]
    pub fn with_problem(&self, problem: Problem) -> Self {
        let mut view = View::clone(&self.0);
        Arc::make_mut(&mut view.state.contents.problems).insert(problem.path().clone(), problem);
        Self::from_view(Arc::new(view))
    }
}

impl Clone for Snapshot {
    fn clone(&self) -> Self {
        Self::from_view(Arc::clone(&self.0))
    }
}

debug_fields!(Snapshot, |this|
    root: this.0.filter.root, status: this.status(), nodes: this.len(), problems: this.problems().count()
);

impl<'a> IntoIterator for &'a Snapshot {
    type Item = &'a Znode;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// The iterator of [`Snapshot::iter`].
#[derive(Clone)]
#[must_use = "iterators are lazy"]
pub struct Iter<'a> {
    root: Option<&'a Znode>,
    descendants: Descendants<'a>,
    remaining: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a Znode;

    fn next(&mut self) -> Option<&'a Znode> {
        self.remaining = self.remaining.checked_sub(1)?;
        self.root.take().or_else(|| self.descendants.find(|node| !node.is_intermediate()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Iter<'_> {}

/// The iterator of [`Snapshot::children`].
#[derive(Clone)]
#[must_use = "iterators are lazy"]
pub struct Children<'a>(Siblings<'a>);

impl<'a> Iterator for Children<'a> {
    type Item = &'a Znode;

    fn next(&mut self) -> Option<&'a Znode> {
        self.0.find(|node| !node.is_intermediate())
    }
}

type ExcludedProblems<'a> = std::iter::Chain<
    std::option::Iter<'a, Problem>,
    std::collections::btree_map::Values<'a, ZPath, Problem>,
>;

/// The iterator of [`Snapshot::problems`].
#[derive(Clone)]
#[must_use = "iterators are lazy"]
pub struct Problems<'a> {
    excluded: ExcludedProblems<'a>,
    undecodable: Cursor<'a>,
}

impl<'a> Iterator for Problems<'a> {
    type Item = &'a Problem;

    fn next(&mut self) -> Option<&'a Problem> {
        self.excluded.next().or_else(|| self.undecodable.find_map(Znode::decode_error))
    }
}

macro_rules! impl_iterator_traits {
    ($($iterator:ident),*) => {$(
        impl FusedIterator for $iterator<'_> {}

        impl fmt::Debug for $iterator<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries(self.clone()).finish()
            }
        }
    )*};
}

impl_iterator_traits!(Iter, Children, Problems);

#[cfg(test)]
mod tests {
    use super::CacheStatus::{Closed, Live, Loading, Stale};

    #[test]
    fn a_status_is_displayed_in_lower_case_and_padded() {
        assert_eq!(format!("{Loading} {Live:<6}{Stale} {Closed}"), "loading live  stale closed");
    }
}
