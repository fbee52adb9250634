//! Participating in an election.

mod builder;
mod changes;
mod election;
mod handle;

pub(crate) use self::builder::LATCH_NAME_PREFIX;
pub use self::builder::LeaderLatchBuilder;
pub use self::changes::{LeaderChanges, LeaderEvent};
pub use self::handle::LeaderLatch;
