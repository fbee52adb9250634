//! A cached node that has a value.

use std::marker::PhantomData;
use std::ops::Deref;

use derive_where::derive_where;
use zk_recipes_core::ZPath;
use zk_recipes_types::__private::debug_fields;

use crate::Znode;

/// One state of a node, with its decoded value. It dereferences to the [`Znode`], for its path and
/// version. Cloning it copies neither the data nor the value.
#[derive_where(Clone)]
pub struct TypedNode<T>(Znode, PhantomData<fn() -> T>);

impl<T: 'static> TypedNode<T> {
    /// Makes a node with no data, whose stat fields are all zero, for tests.
    pub fn new(path: ZPath, value: T) -> Self
    where
        T: Send + Sync,
    {
        Self(Znode::new(path, "").with_value(value, Vec::new()), PhantomData)
    }

    /// `None` if the node has no value.
    pub(super) fn from_raw(node: &Znode) -> Option<Self> {
        let usable = node.usable_state().filter(|node| node.value::<T>().is_some());
        usable.map(|node| Self(node.clone(), PhantomData))
    }

    /// The decoded value.
    pub fn value(&self) -> &T {
        self.0.value().unwrap_or_else(|| unreachable!("a `TypedNode` always has a value"))
    }
}

impl<T> Deref for TypedNode<T> {
    type Target = Znode;

    fn deref(&self) -> &Znode {
        &self.0
    }
}

impl<T: PartialEq + 'static> PartialEq for TypedNode<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.value() == other.value()
    }
}

// The value is omitted, since it may be confidential.
debug_fields!(TypedNode<T>, |this| node: this.0);
