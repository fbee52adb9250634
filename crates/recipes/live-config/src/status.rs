//! The freshness and validity of a configuration's value.

use std::fmt;
use std::time::Instant;

use zk_recipes_core::Error;

/// Whether a [`LiveConfig`](crate::LiveConfig)'s value is what ZooKeeper holds.
#[derive(Clone, Debug)]
pub struct ConfigStatus {
    pub(crate) stale_since: Option<Instant>,
    pub(crate) rejection: Option<Error>,
    pub(crate) is_default: bool,
    pub(crate) closed: bool,
}

impl ConfigStatus {
    /// Whether the value is neither stale, nor the default, nor kept in place of a rejected one.
    pub fn is_current(&self) -> bool {
        self.stale_since.is_none() && self.rejection.is_none() && !self.is_default
    }

    /// Whether the value is the [default](crate::LiveConfigBuilder::default_value), since there has
    /// been no valid one yet.
    pub fn is_default(&self) -> bool {
        self.is_default
    }

    /// The time since which the value may be out of date. It is set while the connection is down,
    /// while the value comes from a snapshot file, while a subtree is written continuously, while
    /// the runtime is blocked or idle, and after the configuration is closed.
    pub fn stale_since(&self) -> Option<Instant> {
        self.stale_since
    }

    /// Why the stored configuration was rejected: it is missing, unreadable, malformed or invalid.
    pub fn rejection(&self) -> Option<&Error> {
        self.rejection.as_ref()
    }

    /// Whether the configuration or its client has been closed.
    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

/// `current`, or all that applies of `closed`, `default`, `stale` and `rejected: <cause>`.
impl fmt::Display for ConfigStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.is_current().then(|| "current".to_owned()),
            self.closed.then(|| "closed".to_owned()),
            self.is_default.then(|| "default".to_owned()),
            (self.stale_since.is_some() && !self.closed).then(|| "stale".to_owned()),
            self.rejection.as_ref().map(|cause| format!("rejected: {cause}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
