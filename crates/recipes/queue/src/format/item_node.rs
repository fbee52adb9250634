//! An item node, as a consumer has read it.

use zk_recipes_core::{Error, ErrorKind, Result, Session, Stat, ZPath};

use super::frame::encode_frame;
use super::item_name::QueueLayout;

pub(crate) struct ItemNode {
    pub(crate) path: ZPath,
    pub(crate) layout: QueueLayout,
    /// The stored data, including any framing.
    pub(crate) data: Vec<u8>,
    pub(crate) stat: Stat,
}

/// The result of [`ItemNode::read_many`].
pub(crate) struct ReadNodes {
    pub(crate) nodes: Vec<ItemNode>,
    pub(crate) missing_paths: Vec<ZPath>,
}

/// The result of [`ItemNode::split_items`].
pub(crate) struct SplitNode {
    pub(crate) items: Vec<Vec<u8>>,
    /// The node's data without `items`, or `None` if no item remains.
    pub(crate) remaining_frame: Option<Vec<u8>>,
}

impl ItemNode {
    pub(crate) async fn read_many(
        session: &Session,
        paths: Vec<ZPath>,
        layout: QueueLayout,
    ) -> Result<ReadNodes> {
        let replies = session.get_many(&paths).await?;
        let mut nodes = Vec::new();
        let mut missing_paths = Vec::new();
        for (path, reply) in paths.into_iter().zip(replies) {
            match reply {
                Some((data, stat)) => nodes.push(Self { path, layout, data, stat }),
                None => missing_paths.push(path),
            }
        }
        Ok(ReadNodes { nodes, missing_paths })
    }

    /// Returns the number of items in the node. Only Curator writes nodes with none or several.
    pub(crate) fn count_items(&self) -> Result<usize> {
        let items = self.layout.decode_items(&self.data).ok_or_else(|| {
            let cause = format!(
                "the node's {} bytes do not have the framing of `QueueLayout::{:?}`; \
                 producers and consumers must set the same `layout`",
                self.data.len(),
                self.layout
            );
            Error::new(ErrorKind::InvalidData, "read the item", cause).with_path(&self.path)
        })?;
        Ok(items.len())
    }

    /// Splits off the first `max_items` items. A malformed frame has none.
    pub(crate) fn split_items(&self, max_items: usize) -> SplitNode {
        let items = self.layout.decode_items(&self.data).unwrap_or_default();
        let (first, remaining) = items.split_at(max_items.min(items.len()));
        SplitNode {
            items: first.iter().map(|item| item.to_vec()).collect(),
            remaining_frame: (!remaining.is_empty()).then(|| encode_frame(remaining)),
        }
    }
}
