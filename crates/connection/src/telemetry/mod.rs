//! What the client reports about itself: stats, metrics and log events.

mod log;
pub mod metrics;
mod snapshot;
mod stats;

pub(crate) use self::log::{Log, without_logging};
pub use self::snapshot::ConnectionSnapshot;
pub use self::stats::ClientStats;
pub(crate) use self::stats::Counters;
