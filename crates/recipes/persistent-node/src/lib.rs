//! Maintains a ZooKeeper node across session expiry and deletion, and builds group membership on
//! that.
//!
//! ```no_run
//! use zk_recipes_persistent_node::PersistentNode;
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let worker = PersistentNode::builder(&client, "/workers/w1", "idle").start().await?;
//! worker.set_data("busy");
//! worker.ready().await?;
//! worker.close().await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - The node is created again, with the latest data, after the session has expired or someone has
//!   deleted it. Data that someone else writes is overwritten again.
//! - A node that another session owns is never taken over. The status reports the conflict, and the
//!   node is created as soon as the other one is deleted. That happens after a restart within the
//!   session timeout.
//! - A lost reply never leaves a second node.
//! - Closing or dropping the handle deletes the node, and never a later node of the same name. A
//!   [TTL node](PersistentNodeBuilder::ttl) is left for the server to delete.

mod claim;
mod group;
mod managed_node;
mod node;
mod reconciler;
mod status;

pub use crate::group::GroupMember;
pub use crate::node::{PersistentNode, PersistentNodeBuilder};
pub use crate::status::NodeStatus;
