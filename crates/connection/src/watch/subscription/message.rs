//! What a subscription delivers.

use zk_recipes_types::{Error, Result, WatchMode, ZPath};

use crate::proto::{ChangeKind, ReadResult};

/// What a subscription delivers.
#[derive(Debug)]
pub enum Message {
    /// The persistent watch is in place, or reads now set one-shot watches. Any change before this
    /// may have gone unreported, and no request made before this will be answered. It also comes
    /// when the subscription has overflowed.
    WatchEstablished(WatchMode),
    /// A node changed.
    Changed(ChangeKind, ZPath),
    /// The answers to the oldest unanswered `read`.
    ReadResults {
        /// One for each read.
        answers: Vec<ReadResult>,
        /// Whether the server ran all the reads at one instant.
        is_atomic: bool,
    },
    /// The answer to the oldest unanswered `sync`.
    Synced(Result<()>),
    /// The connection is down.
    Suspended,
    /// The session is lost.
    Lost,
    /// The client has stopped, or the server has refused the watch. No message follows.
    Ended(Error),
}
