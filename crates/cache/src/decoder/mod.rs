//! Decodes a node's bytes to its value and its index keys. The engine stores both in the node, and
//! `typed/` reads them.

mod index;

use std::any::Any;
use std::hash::Hash;

use zk_recipes_core::Result;
use zk_recipes_types::__private::{Cause, run_user_code};

pub use self::index::Index;
use crate::Znode;
use crate::node::IndexKey;
use crate::store::Indexes;

type AddKeys = Box<dyn Fn(&Znode, &dyn Any, &mut Vec<IndexKey>) + Send + Sync>;
type Decode = Box<dyn Fn(&Znode, &[(u64, AddKeys)]) -> Result<Option<Znode>> + Send + Sync>;

pub(crate) struct Decoder {
    decode: Decode,
    /// The id and the key function of each index.
    indexes: Vec<(u64, AddKeys)>,
}

impl Decoder {
    pub(crate) fn new<T: Send + Sync + 'static, E: Into<Cause>>(
        decode: impl Fn(&Znode) -> Result<Option<T>, E> + Send + Sync + 'static,
    ) -> Self {
        let decode: Decode = Box::new(move |node, indexes| {
            let value = run_user_code("decode", "decoder", || decode(node).map_err(Into::into))?;
            let Some(value) = value else { return Ok(None) };
            let mut keys = Vec::with_capacity(indexes.len());
            run_user_code("index", "key function", || {
                indexes.iter().for_each(|(_, add_keys)| add_keys(node, &value, &mut keys));
                Ok(())
            })?;
            Ok(Some(node.with_value(value, keys)))
        });
        Self { decode, indexes: Vec::new() }
    }

    pub(crate) fn add_index<T: 'static, K: Hash + Eq + Send + Sync + 'static>(
        &mut self,
        index: Index<T, K>,
    ) {
        self.indexes.retain(|(id, _)| *id != index.id);
        let id = index.id;
        self.indexes
            .push((id, Box::new(move |node, value, keys| index.add_keys(node, value, keys))));
    }

    /// Returns `None` if no index is defined.
    pub(crate) fn empty_indexes(&self) -> Option<Indexes> {
        let ids = Vec::from_iter(self.indexes.iter().map(|(id, _)| *id));
        (!ids.is_empty()).then(|| Indexes::new(ids))
    }

    /// Returns the node with its value, or `None` if it has no value.
    pub(crate) fn decode(&self, node: &Znode) -> Result<Option<Znode>> {
        (self.decode)(node, &self.indexes)
    }
}
