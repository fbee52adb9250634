//! The definition of an index. Its entries are in `store/index_trie.rs`.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use derive_where::derive_where;
use foldhash::quality::FixedState;
use zk_recipes_types::__private::{catch_panic, debug_fields};

use crate::Znode;
use crate::node::IndexKey;
use crate::store::Contents;

type KeyFunction<T, K> = dyn Fn(&Znode, &T, &mut dyn FnMut(K)) + Send + Sync;

/// Finds the values of type `T` in a typed cache by keys of type `K`.
///
/// Pass it to the builder's `index`, and then to
/// [`TypedSnapshot::lookup`](crate::TypedSnapshot::lookup). It holds no data itself, so several
/// caches can share it. A clone is the same index.
///
/// ```
/// # use zk_recipes_cache::{Index, TypedNode, TypedSnapshot};
/// struct Partition { replicas: Vec<u32> }
/// let by_replica = Index::new(|partition: &Partition| partition.replicas.clone());
///
/// let node = TypedNode::new("/topics/orders".parse()?, Partition { replicas: vec![1, 2] });
/// let snapshot = TypedSnapshot::new("/topics", [node])?;
/// assert_eq!(snapshot.lookup(&by_replica, &2).len(), 1);
/// # Ok::<(), zk_recipes_core::Error>(())
/// ```
#[derive_where(Clone)]
#[doc(alias = "Indexer")]
pub struct Index<T, K> {
    pub(crate) id: u64,
    keys: Arc<KeyFunction<T, K>>,
}

impl<T: 'static, K: Hash + Eq + Send + Sync + 'static> Index<T, K> {
    /// An index whose `keys` returns zero or more keys for a value, as an array, an `Option` or a
    /// `Vec`.
    ///
    /// It is called once for each version of each node, on the cache's task. If it panics, that version
    /// counts as one that cannot be decoded.
    pub fn new<I>(keys: impl Fn(&T) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = K>,
    {
        Self::of_nodes(move |_, value| keys(value))
    }

    /// As [`new`](Self::new), for keys that also depend on the node, such as a name in its path.
    pub fn of_nodes<I>(keys: impl Fn(&Znode, &T) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = K>,
    {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: IDS.fetch_add(1, Relaxed),
            keys: Arc::new(move |node, value, add| keys(node, value).into_iter().for_each(add)),
        }
    }

    fn hash_key(&self, key: impl Hash) -> u32 {
        FixedState::default().hash_one(key) as u32
    }

    /// Appends the keys of `value`, which must be a `T`, to `keys`.
    pub(crate) fn add_keys(&self, node: &Znode, value: &dyn Any, keys: &mut Vec<IndexKey>) {
        let Some(value) = value.downcast_ref() else { return };
        (self.keys)(node, value, &mut |key| {
            keys.push(IndexKey { index: self.id, hash: self.hash_key(&key), key: Box::new(key) });
        });
    }

    /// Returns the nodes whose values have `search_key`, in arbitrary order.
    pub(crate) fn find<'a, Q>(&self, contents: &'a Contents, search_key: &Q) -> Vec<&'a Znode>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let is_search_key = |key: &K| key.borrow() == search_key;
        let Some(indexes) = contents.indexes.as_ref().filter(|indexes| indexes.contains(self.id))
        else {
            let has_key = |node: &&Znode| {
                let mut has_key = false;
                let visit_key = &mut |key: K| has_key |= is_search_key(&key);
                let call = || node.value().map(|value| (self.keys)(node, value, visit_key));
                catch_panic("index", "key function", call).is_ok() && has_key
            };
            return contents.tree.nodes().filter_map(Znode::usable_state).filter(has_key).collect();
        };
        let is_match = |key: &IndexKey| {
            key.index == self.id && key.key.downcast_ref().is_some_and(is_search_key)
        };
        let paths = indexes.paths_with(self.hash_key(search_key));
        let nodes =
            paths.iter().filter_map(|path| contents.tree.get(path.as_str())?.usable_state());
        nodes.filter(|node| node.index_keys().iter().any(is_match)).collect()
    }
}

debug_fields!(Index<T, K>);
