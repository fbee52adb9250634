//! Typed configuration that follows a ZooKeeper node or subtree.
//!
//! ```no_run
//! use zk_recipes_live_config::LiveConfig;
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Limits {
//!     requests: u32,
//! }
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let mut limits = LiveConfig::<Limits>::builder(&client, "/config/limits")
//!     .validate(|limits| if limits.requests > 0 { Ok(()) } else { Err("requests must not be 0") })
//!     .start()
//!     .await?;
//! println!("{}", limits.get().requests);
//!
//! limits.update(|old| Limits { requests: old.requests + 1 }).await?;
//! while let Ok(new) = limits.changed().await {
//!     println!("{}", new.requests);
//! }
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - [`get`](LiveConfig::get) always returns a value that was decoded and validated, and takes no
//!   lock.
//! - Invalid or deleted configuration keeps the last valid value. The
//!   [`status`](LiveConfig::status) returns the cause, and a repair is picked up.
//! - With a [snapshot file](LiveConfigBuilder::snapshot_file) or a
//!   [default](LiveConfigBuilder::default_value) it starts while ZooKeeper is down.
//! - Keys of a subtree, or of several [layers](LiveConfig::layered), that change in one transaction
//!   change together.
//! - The status is stale while the connection is known to be down, and while a subtree's consistent
//!   snapshots trail. A connection that falls silent is noticed after about 40% of the session
//!   timeout.

mod config;
mod layers;
mod source;
mod status;
mod updater;

pub use crate::config::{ConfigStartError, LiveConfig, LiveConfigBuilder};
pub use crate::layers::Format;
pub use crate::status::ConfigStatus;
