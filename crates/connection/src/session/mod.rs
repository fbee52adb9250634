//! Holding a session: its status, its leases, and all reconnecting.
//!
//! The `supervisor` alternates between [`connect`] and serving a `connection`. It usually has a thread
//! of its own (`start`), so that a blocked application cannot miss keep-alives, and so that clean-up on
//! drop needs no runtime. No user code runs on it. `shutdown` holds the background work that a close
//! waits for, and `outage_log` rate-limits warnings.

mod command;
mod connect;
mod connection;
mod ensemble;
mod lease;
mod outage_log;
mod shared;
mod shutdown;
mod start;
mod state;
mod state_changes;
mod supervisor;

pub(crate) use self::command::Command;
pub use self::ensemble::{EnsembleConfig, EnsembleServer};
pub(crate) use self::lease::LeaseTime;
pub(crate) use self::shared::Shared;
pub(crate) use self::start::start;
pub use self::state::Status;
pub use self::state_changes::StateChanges;
