//! A trait for code that accepts any cache, typed or not.

use super::cache::TypedCache;
use super::node::TypedNode;
use crate::{Cache, Znode};

/// Any cache, typed or not. The three caches, [`Cache`] and [`TypedCache`] implement it, and other types
/// are not meant to.
pub trait AnyCache {
    /// [`Znode`], or [`TypedNode`] for a typed cache.
    type Node: Send + 'static;

    #[doc(hidden)]
    fn as_cache(&self) -> &Cache;

    /// `None` if the node has no value.
    #[doc(hidden)]
    fn node_of(node: &Znode) -> Option<Self::Node>;
}

impl AnyCache for Cache {
    type Node = Znode;

    fn as_cache(&self) -> &Cache {
        self
    }

    fn node_of(node: &Znode) -> Option<Znode> {
        Some(node.clone())
    }
}

impl<T: 'static> AnyCache for TypedCache<T> {
    type Node = TypedNode<T>;

    fn as_cache(&self) -> &Cache {
        self
    }

    fn node_of(node: &Znode) -> Option<TypedNode<T>> {
        TypedNode::from_raw(node)
    }
}
