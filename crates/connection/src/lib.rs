//! Keeps one ZooKeeper session alive.
//!
//! **This crate is internal, and outside the promise of compatibility.** Use `zk-recipes`.
//!
//! A [`Connection`] is a handle on a supervisor, which does all the work. Each module imports only
//! from those below it:
//!
//! | Module | Its job |
//! |---|---|
//! | [`operation`] | One API call, with all the requests that it takes |
//! | `handle` | [`Connection`], which sends commands to the supervisor |
//! | `session` | The supervisor: connect, serve, reconnect, close |
//! | `watch` | Subscriptions, the server watches that they need, and their reads |
//! | `scheduler` | When each request is sent, and sent again |
//! | `recovery` | Whether a write that was in flight at a disconnect has applied |
//! | `ordering` | Which write waits for which |
//! | [`transport`] | One TCP connection, and the request forms for each server version |
//! | `limits` | What a server accepts, and can log and read back |
//! | `telemetry` | Stats, metrics and log events |
//! | [`proto`] | Requests, replies and notifications as values |
//! | `runtime` | Time, threads, tasks and wakers |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod config;
mod handle;
mod limits;
pub mod operation;
mod ordering;
pub mod proto;
mod recovery;
mod runtime;
mod scheduler;
mod session;
mod telemetry;
pub mod transport;
mod watch;

pub use crate::config::{CLOSE_TIMEOUT, ConnectionConfig};
pub use crate::handle::Connection;
pub use crate::limits::TxnSizeLimits;
pub use crate::operation::{Lease, WatchSubscription};
pub use crate::ordering::{WriteClass, WriteSequence};
pub use crate::proto::{ANY_VERSION, compression};
pub use crate::runtime::{Spawner, StallDetector, own_runtime, time, watch_channel};
pub use crate::scheduler::{FailedAttempt, PendingWriteGuard, Priority, RetryRule, read_batching};
pub use crate::session::{EnsembleConfig, EnsembleServer, StateChanges, Status};
pub use crate::telemetry::{ClientStats, ConnectionSnapshot, metrics};
pub use crate::watch::subscription;
