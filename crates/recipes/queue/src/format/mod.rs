//! The queue's stored formats, which Curator and other releases of this crate also read and write.
//!
//! `item_name` names and orders the item nodes, `frame` encodes their data, and `item_node` is such a
//! node after a read. `metadata_name` names the nodes that record claims, delays and attempt counts.

mod child_count;
mod frame;
mod item_name;
mod item_node;
mod metadata_name;
mod timestamp;

pub(crate) use self::child_count::{count_created_children, count_deleted_children};
pub(crate) use self::frame::encode_frame;
pub use self::item_name::QueueLayout;
pub(crate) use self::item_name::{
    SortKey, format_due_time_prefix, format_id_prefix, format_priority_prefix,
};
pub(crate) use self::item_node::{ItemNode, ReadNodes, SplitNode};
pub(crate) use self::metadata_name::{
    AttemptAdjustment, ClaimsPath, ItemMetadata, QUARANTINE_DELAY, StoredAdjustment,
    build_claims_paths, create_metadata_node,
};
pub(crate) use self::timestamp::unix_time_now;
