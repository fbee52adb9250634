//! A contender of a lock queue, with the data and the stat of its node.

use std::time::{Duration, UNIX_EPOCH};

use zk_recipes_connection::time;
use zk_recipes_core::{SessionId, Stat, ZPath};

/// A candidate in an election, or a holder or waiter of a lock. Two are equal if their ids and paths are.
#[derive(Clone, Debug, Eq)]
pub struct Participant {
    id: String,
    path: ZPath,
    pub(crate) position: usize,
    pub(crate) stat: Option<Stat>,
}

impl Participant {
    /// Creates a participant, for tests.
    pub fn new(id: impl Into<String>, path: ZPath) -> Self {
        Self { id: id.into(), path, position: 0, stat: None }
    }

    pub(crate) fn with_id(self, id: String) -> Self {
        Self { id, ..self }
    }

    /// Its node's data, as text: the `id` that its client has set. By default that is `PID@HOST`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The path of its node.
    pub fn path(&self) -> &ZPath {
        &self.path
    }

    /// How many participants precede it.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The session that owns its node. `None` if that is not ephemeral, or may not be read.
    pub fn session(&self) -> Option<SessionId> {
        self.stat?.ephemeral_owner()
    }

    /// How long ago its node was created, by the server's `ctime` and the local clock. `None` if the node may not be read.
    pub fn age(&self) -> Option<Duration> {
        let created_at =
            UNIX_EPOCH.checked_add(Duration::from_millis(self.stat?.ctime().try_into().ok()?))?;
        Some(time::wall_time().duration_since(created_at).unwrap_or_default())
    }
}

impl PartialEq for Participant {
    fn eq(&self, other: &Self) -> bool {
        (&self.id, &self.path) == (&other.id, &other.path)
    }
}
