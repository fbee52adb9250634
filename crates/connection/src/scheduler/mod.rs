//! When each request is sent, and sent again.
//!
//! A request waits in the `queue` until the `sender` takes it, for which its flow-control `window` must
//! have capacity. The reply is stored in the request's `completion` slot until the caller polls its
//! `pending_reply`, so a caller that is not polled delays no other request.
//!
//! A failed request returns to its queue position, so a retry keeps its order. Whether a write may be
//! sent again is decided by `ordering` after throttling, and by `recovery` after a disconnect.
//!
//! A server replies in order, so every request in flight delays the heartbeats behind it
//! (`keep_alive`). The windows keep that delay short.

mod byte_budget;
mod completion;
mod entry;
mod keep_alive;
mod options;
mod pending_reply;
mod pending_write;
mod priority_queue;
mod queue;
pub mod read_batching;
mod sender;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use self::byte_budget::ByteBudget;
pub(crate) use self::completion::Continuation;
pub(crate) use self::entry::MAX_BLOCKING_DELAY;
pub(crate) use self::keep_alive::{InFlightCounts, KeepAlive};
pub(crate) use self::options::{Deadline, SendOptions};
pub use self::options::{FailedAttempt, Priority, RetryRule};
pub(crate) use self::pending_reply::PendingReply;
pub use self::pending_write::PendingWriteGuard;
pub(crate) use self::queue::RequestQueue;
pub(crate) use self::sender::{RequestSender, SenderHandover};
pub(crate) use self::window::{SendRecord, Window};
