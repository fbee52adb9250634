//! A ZooKeeper client that outlives its sessions, with safe retries and namespaces.
//!
//! Most applications depend on the `zk-recipes` crate, which re-exports this one beside the caches.
//!
//! ```no_run
//! use std::time::Duration;
//! use zk_recipes_core::retry::ExponentialBackoff;
//! use zk_recipes_core::{Client, Op};
//!
//! # async fn example() -> zk_recipes_core::Result<()> {
//! let client = Client::builder("localhost:2181")
//!     .namespace("shop")
//!     .retry_policy(ExponentialBackoff::new(Duration::from_secs(1), 3))
//!     .connect()
//!     .await?;
//!
//! client.create("/jobs/nightly", "paused").with_parents().await?;
//! let (data, stat) = client.get("/jobs/nightly").await?;
//! assert_eq!(data, b"paused");
//! client
//!     .transaction([
//!         Op::set("/jobs/nightly", "running").version(stat.version()),
//!         Op::create("/jobs/nightly/owner", "w1").ephemeral(),
//!     ])
//!     .await?;
//! client.close().await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - A [`Client`] reconnects forever, and creates a new session when one expires. Its
//!   [`state_changes`](Client::state_changes) never hide that. A [`Session`] is for work that must
//!   not continue under the next session.
//! - Keep-alives are sent by a dedicated thread, and are not queued behind requests. So neither a
//!   blocked runtime nor any number of requests can make the session expire.
//! - Reads are monotonic, whichever server the client reconnects to, unless that server is
//!   [read-only](ConnectionState::ReadOnly).
//! - A write takes effect at most once, and [requests](request) keep their order through retries.
//!   When a write's outcome is unknown, its error has [`may_have_applied`](Error::may_have_applied)
//!   set.
//! - No path can leave its namespace, and no `Debug`, error or log shows a payload or a secret.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `json` | `get(..).json()`, `create_json`, `set_json`, `update_json` and `upsert_json`. It turns on `serde` |
//! | `serde` | `Serialize` and `Deserialize` for [`ZPath`] |
//! | `metrics` | Reporting through the `metrics` crate |
//! | `tls`, `sasl` | [TLS, and SASL DIGEST-MD5](ClientBuilder#authentication-and-tls) |
//! | `kerberos` | [Kerberos](ClientBuilder#kerberos), whose items docs.rs does not list |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[doc(hidden)]
pub mod __private;
mod blocking;
mod client;
mod reply;
pub mod request;
pub mod retry;
mod update;
mod watch;

#[cfg(feature = "kerberos")]
#[doc(inline)]
pub use zk_recipes_connection::transport::zookeeper_client::Kerberos;
#[cfg(feature = "tls")]
#[doc(inline)]
pub use zk_recipes_connection::transport::zookeeper_client::Tls;
#[doc(inline)]
pub use zk_recipes_connection::{ClientStats, EnsembleConfig, EnsembleServer, Lease, StateChanges};
#[doc(inline)]
pub use zk_recipes_types::{
    Acl, ConnectionState, Error, ErrorKind, Permissions, Result, SessionId, Stat, WatchMode, ZPath,
};

pub use crate::blocking::{Wait, WaitOutput};
pub use crate::client::{Client, ClientBuilder, Session};
#[doc(inline)]
pub use crate::request::{Created, Op, OpResult};
pub use crate::watch::{WatchEvent, WatchEventKind, WatchStream, Watcher};
