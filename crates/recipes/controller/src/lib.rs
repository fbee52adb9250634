//! Runs an async reconcile function for each path of a cache that changes, and retries it until it
//! succeeds.
//!
//! ```no_run
//! use zk_recipes_cache::{NodeState, TypedCache};
//! use zk_recipes_controller::{Action, Controller};
//!
//! # async fn scale(service: &str, replicas: u32) -> std::io::Result<()> { Ok(()) }
//! # async fn example(replicas: TypedCache<u32>) -> zk_recipes_core::Result<()> {
//! let controller = Controller::new(&replicas).concurrency(8);
//! controller
//!     .run(async |path, state| {
//!         match state {
//!             NodeState::Present(node) => scale(path.name(), *node.value()).await?,
//!             NodeState::Gone => scale(path.name(), 0).await?,
//!             _ => {} // The node exists, but has no usable value.
//!         }
//!         Ok::<_, std::io::Error>(Action::Wait)
//!     })
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - The function runs for each node at the start, and for each path that changes later. It never
//!   runs concurrently for one path.
//! - It receives the latest state. Changes before a run starts are coalesced into that run, and any
//!   number of changes during a run cause one more run.
//! - After an error or a panic it runs again for that path, with exponential backoff. A change of
//!   the path ends the backoff.
//! - A path is [`Gone`](zk_recipes_cache::NodeState::Gone) only if the cache is live and the node
//!   has been deleted. While the cache is stale, runs for cached nodes continue, and runs for other
//!   paths wait.
//! - A node that is created and deleted before its first run may cause no run. So memory use is
//!   bounded by the paths that exist, plus those whose run for `Gone` has not yet succeeded.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(test, expect(clippy::disallowed_methods, reason = "unit tests seed their generators"))]

mod change_tracker;
mod controller;
mod reconcile;
mod schedule;
mod settings;
mod shared_state;
mod stats;

pub use crate::controller::Controller;
pub use crate::reconcile::{Action, Reconcile};
pub use crate::stats::ControllerStats;
