//! Measures how far a busy cache is behind the server.
//!
//! Under continuous writes the engine is never idle, even if it keeps up. So the tracker
//! periodically sets a checkpoint. When the reads before a checkpoint are complete, no older change
//! is pending.

use std::time::{Duration, Instant};

use crate::engine::Engine;

/// A checkpoint is set when the measured lag exceeds this.
const CHECKPOINT_THRESHOLD: Duration = Duration::from_millis(50);

struct Checkpoint {
    /// The last generation of reads before it.
    cutoff: u64,
    time: Instant,
}

#[derive(Default)]
pub(super) struct LagTracker {
    behind_since: Option<Instant>,
    checkpoint: Option<Checkpoint>,
}

impl LagTracker {
    /// Returns a time before which all notified changes have been read, or `None` if no read is pending.
    pub(super) fn update(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant> {
        if engine.pending_read_count() == 0 {
            *self = Self::default();
            return None;
        }
        let reached =
            self.checkpoint.take_if(|checkpoint| engine.is_complete_up_to(checkpoint.cutoff));
        let behind_since =
            reached.map(|checkpoint| checkpoint.time).or(self.behind_since).unwrap_or(now);
        if self.checkpoint.is_none() && now - behind_since > CHECKPOINT_THRESHOLD {
            self.checkpoint = Some(Checkpoint { cutoff: engine.end_generation(), time: now });
        }
        self.behind_since = Some(behind_since);
        self.behind_since
    }
}
