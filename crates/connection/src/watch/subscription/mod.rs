//! One ordered stream of notifications, replies and connection changes for a watched path.
//!
//! The cache engine and the plain watches are built on this. They read it through a
//! [`WatchSubscription`](crate::WatchSubscription).
//!
//! A notification is never behind the reply to a read that the server ran after the change. It may
//! be ahead of the reply to one that ran before it.
//!
//! With one-shot watches, a subscription is notified only about what it has read: each read sets the watch
//! that its [`ReadKind`] names, and that watch gives one notification.

mod message;
mod queue;
mod scope;

pub use self::message::Message;
pub(crate) use self::queue::{SubscriptionQueue, SubscriptionRequest};
pub use self::scope::WatchScope;
pub use crate::proto::{ChangeKind, Read, ReadKind, ReadResult};
