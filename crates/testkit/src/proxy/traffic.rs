//! What a proxy counts.

/// What has passed through a [`Proxy`](crate::Proxy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub(crate) connections: u64,
    pub(crate) requests: u64,
    pub(crate) writes: u64,
    pub(crate) throttled: u64,
    pub(crate) bytes_received: u64,
    pub(crate) largest_reply: u64,
}

impl Traffic {
    /// The connections that the client has opened, including rejected ones.
    pub fn connections(&self) -> u64 {
        self.connections
    }

    /// The requests that reached a server, without handshakes and pings.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// Those of the requests that change nodes. A transaction of one `check` does not.
    pub fn writes(&self) -> u64 {
        self.writes
    }

    /// The requests that the proxy has answered as throttled.
    pub fn throttled(&self) -> u64 {
        self.throttled
    }

    /// The bytes of the largest single reply.
    pub fn largest_reply(&self) -> u64 {
        self.largest_reply
    }

    /// The bytes that servers have sent.
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }
}
