//! One operation as its caller sees it, which may take several requests and attempts.
//!
//! An [`OperationContext`] belongs to a [`ClientContext`], and sends its requests through the
//! scheduler. Most other files are the operations that take several requests. The later requests of a
//! write run in the background, as a `continuation` of its first. `subscription`, `lease` and
//! `client_metrics` are the callers' ends of lower layers.

#![allow(missing_docs, missing_debug_implementations)]

mod background_delete;
mod client_context;
mod client_metrics;
mod context;
mod continuation;
mod create;
mod delete;
mod delete_subtree;
mod ensemble_tracker;
mod get_many;
mod lease;
mod namespace;
mod new_node;
mod parents;
mod protected;
mod subscription;

pub use self::background_delete::WriteDependencies;
pub use self::client_context::{ClientContext, Defaults, Policy};
pub use self::client_metrics::sample_client;
pub use self::context::{OperationContext, TimeLimit};
pub use self::create::Creation;
pub use self::delete::Deletion;
pub use self::get_many::read_many;
pub use self::lease::Lease;
pub use self::namespace::send_write;
pub use self::new_node::NewNode;
pub use self::parents::ensure_path;
pub use self::subscription::WatchSubscription;
