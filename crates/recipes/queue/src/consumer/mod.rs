//! Removing and claiming items. A queue handle has one worker task for `take` and one for `receive`.
//!
//! `waiters` has the pending calls and the buffer of acquired items, and `worker` runs the task. In each attempt
//! `selection` picks a batch of available items from the queue's index, at an offset that `contention` controls,
//! and acquires them in one transaction. The `strategy` is `take`, which deletes the items, or `claim`, which
//! creates claims for them. `peek` only reads, and needs no worker.

mod claim;
mod contention;
mod peek;
mod selection;
mod strategy;
mod take;
mod waiters;
mod worker;

pub(crate) use self::claim::ClaimStrategy;
pub(crate) use self::peek::PeekCache;
pub(crate) use self::take::{TakeStrategy, TakenItem};
pub(crate) use self::waiters::WaitMode;
pub(crate) use self::worker::Consumer;
