//! Turns the engine's updates into snapshots for readers, and into events for subscribers.

mod metrics;
#[expect(clippy::module_inception, reason = "the file is named for the type that it defines")]
mod publisher;
mod subscriber_queue;
mod subscription;

pub(crate) use self::metrics::register_metrics;
pub(crate) use self::publisher::{AcceptedSnapshot, BarrierError, Publisher};
pub use self::subscription::Subscription;
