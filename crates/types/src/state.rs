//! The state of a connection, and the kind of watch that it uses.

/// The state of a client's connection and session. It is displayed in lower case: `connected`,
/// `read-only` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ConnectionState {
    /// No server has been reached yet. The client keeps trying.
    Connecting,
    /// The first connection is up.
    Connected,
    /// The connection is down, but the session may live. `Reconnected` or `Lost` follows.
    Suspended,
    /// The session has ended, and its ephemeral nodes are gone or about to go. The client is
    /// creating a new one; `Reconnected` follows.
    Lost,
    /// The connection is up again: with a new session after `Lost`, otherwise with the same.
    Reconnected,
    /// The connection is up, to a server that is partitioned from its ensemble. Reads may be stale
    /// and writes fail. Only with `ClientBuilder::allow_read_only`.
    ReadOnly,
    /// The server rejected the credentials. This is final.
    AuthFailed,
    /// The client has been closed. This is final.
    Closed,
}

impl ConnectionState {
    /// Whether the connection is up.
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Connected | Self::Reconnected | Self::ReadOnly)
    }

    /// Whether the client has stopped permanently.
    pub fn is_final(self) -> bool {
        matches!(self, Self::AuthFailed | Self::Closed)
    }
}

/// The kind of watch that a connection uses. Caches and recipes keep their guarantees with either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum WatchMode {
    /// One watch for a whole subtree, and reads in batches. It needs ZooKeeper 3.6 or later.
    Persistent,
    /// Two watches and two requests for each node, again after each change. It is much slower,
    /// and a watch stays on the server until it fires or the connection ends.
    OneShot,
}

#[cfg(test)]
mod tests {
    use super::ConnectionState::*;
    use super::WatchMode;

    #[test]
    fn names_are_displayed_in_kebab_case() {
        let states =
            [Connecting, Connected, Suspended, Lost, Reconnected, ReadOnly, AuthFailed, Closed];
        assert_eq!(
            states.map(|state| state.to_string()).join(" "),
            "connecting connected suspended lost reconnected read-only auth-failed closed"
        );
        assert_eq!(WatchMode::Persistent.to_string(), "persistent");
        assert_eq!(WatchMode::OneShot.to_string(), "one-shot");
    }

    #[test]
    fn names_are_padded_to_the_requested_width() {
        assert_eq!(format!("{Lost:>6}|{:<9}|", WatchMode::OneShot), "  lost|one-shot |");
    }
}
