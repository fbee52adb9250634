//! An immutable view of a typed cache.

use std::borrow::Borrow;
use std::hash::Hash;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::time::Instant;

use derive_where::derive_where;
use futures_util::future::Either;
use zk_recipes_core::Result;
use zk_recipes_types::__private::debug_fields;

use super::node::TypedNode;
use crate::snapshot::{Children, Iter, Problems};
use crate::{CacheStatus, Index, NodeState, Problem, Snapshot, Znode};

/// A [`Snapshot`] of the nodes that have a value. A node that has none does not hide those below it.
#[derive_where(Clone)]
pub struct TypedSnapshot<T>(Snapshot, PhantomData<fn() -> T>);

impl<T: 'static> TypedSnapshot<T> {
    pub(crate) fn from_raw(snapshot: Snapshot) -> Self {
        Self(snapshot, PhantomData)
    }

    /// The value of the node at a full path.
    pub fn get(&self, path: impl AsRef<str>) -> Option<&T> {
        self.0.get(path)?.value()
    }

    /// The node at a full path, if it has a value.
    pub fn node(&self, path: impl AsRef<str>) -> Option<TypedNode<T>> {
        TypedNode::from_raw(self.0.get(path)?)
    }

    /// As [`Snapshot::state`]. It also distinguishes a node without a usable value from an absent
    /// one.
    pub fn state(&self, path: impl AsRef<str>) -> NodeState<TypedNode<T>> {
        self.0.state(path).decoded(TypedNode::from_raw)
    }

    /// The nodes that have `key` in `index`, with their values, in the order of their paths.
    ///
    /// It takes time proportional to the size of its result. If the cache was not built with
    /// `index`, the result is the same, but every value is scanned.
    pub fn lookup<K, Q>(&self, index: &Index<T, K>, key: &Q) -> Lookup<'_, T>
    where
        K: Borrow<Q> + Hash + Eq + Send + Sync + 'static,
        Q: Hash + Eq + ?Sized,
    {
        let nodes = index.find(&self.0.0.state.contents, key);
        let mut found = Vec::from_iter(nodes.into_iter().filter_map(with_value));
        found.sort_unstable_by_key(|(node, _)| node.path());
        Lookup(found.into_iter())
    }

    /// The children of the node at a full path, with their values, in name order.
    pub fn children(&self, path: impl AsRef<str>) -> Values<'_, T> {
        Values(Either::Right(self.0.children(path)), PhantomData)
    }

    /// All nodes with their values, each followed by those below it, and siblings in name order.
    pub fn iter(&self) -> Values<'_, T> {
        Values(Either::Left(self.0.iter()), PhantomData)
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.0.0.state.contents.value_count
    }

    /// Whether there are no values. While the status is `Loading` that says nothing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// As [`Snapshot::status`].
    pub fn status(&self) -> CacheStatus {
        self.0.status()
    }

    /// As [`Snapshot::is_initialized`].
    pub fn is_initialized(&self) -> bool {
        self.0.is_initialized()
    }

    /// As [`Snapshot::stale_since`].
    pub fn stale_since(&self) -> Option<Instant> {
        self.0.stale_since()
    }

    /// The node errors: nodes that cannot be decoded, and those that [any cache](Snapshot::problems) leaves out.
    #[doc(alias = "node_errors")]
    pub fn problems(&self) -> Problems<'_> {
        self.0.problems()
    }

    /// As [`Snapshot::revision`].
    pub fn revision(&self) -> u64 {
        self.0.revision()
    }

    /// The underlying snapshot of bytes, which also has the nodes that have no value.
    pub fn raw(&self) -> &Snapshot {
        &self.0
    }
}

/// # For unit tests
impl<T: 'static> TypedSnapshot<T> {
    /// Creates a live snapshot, as [`Snapshot::new`] does.
    ///
    /// ```
    /// # use zk_recipes_cache::{TypedNode, TypedSnapshot};
    /// let ports = TypedSnapshot::new("/ports", [TypedNode::new("/ports/api".parse()?, 8080)])?;
    /// assert_eq!(ports.get("/ports/api"), Some(&8080));
    /// # Ok::<(), zk_recipes_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`Snapshot::new`].
    pub fn new(
        root: impl AsRef<str>,
        nodes: impl IntoIterator<Item = TypedNode<T>>,
    ) -> Result<Self> {
        Snapshot::new(root, nodes.into_iter().map(|node| Znode::clone(&node))).map(Self::from_raw)
    }

    /// As [`Snapshot::with_status`].
    #[must_use]
    pub fn with_status(&self, status: CacheStatus) -> Self {
        Self::from_raw(self.0.with_status(status))
    }

    /// As [`Snapshot::with_problem`].
    #[must_use]
    pub fn with_problem(&self, problem: Problem) -> Self {
        Self::from_raw(self.0.with_problem(problem))
    }
}

debug_fields!(TypedSnapshot<T>, |this| snapshot: this.0);

impl<'a, T: 'static> IntoIterator for &'a TypedSnapshot<T> {
    type Item = (&'a Znode, &'a T);
    type IntoIter = Values<'a, T>;

    fn into_iter(self) -> Values<'a, T> {
        self.iter()
    }
}

/// The iterator of [`TypedSnapshot::iter`] and [`TypedSnapshot::children`].
#[derive_where(Clone, Debug)]
#[derive_where(skip_inner)]
#[must_use = "iterators are lazy"]
pub struct Values<'a, T>(Either<Iter<'a>, Children<'a>>, PhantomData<fn() -> T>);

impl<'a, T: 'static> Iterator for Values<'a, T> {
    type Item = (&'a Znode, &'a T);

    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.0 {
            Either::Left(nodes) => nodes.find_map(with_value),
            Either::Right(nodes) => nodes.find_map(with_value),
        }
    }
}

impl<T: 'static> FusedIterator for Values<'_, T> {}

fn with_value<T: 'static>(node: &Znode) -> Option<(&Znode, &T)> {
    Some((node.usable_state()?, node.value()?))
}

/// The iterator of [`TypedSnapshot::lookup`].
#[derive_where(Clone, Debug)]
#[derive_where(skip_inner)]
#[must_use = "iterators are lazy"]
pub struct Lookup<'a, T>(std::vec::IntoIter<(&'a Znode, &'a T)>);

impl<'a, T> Iterator for Lookup<'a, T> {
    type Item = (&'a Znode, &'a T);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<T> ExactSizeIterator for Lookup<'_, T> {}

impl<T> FusedIterator for Lookup<'_, T> {}
