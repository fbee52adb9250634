//! The state that all clones of a controller share, and the metrics that report it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use zk_recipes_core::{Client, Result};
use zk_recipes_toolkit::__private::{Reporter, reporter, watch_channel};

use crate::stats::{ControllerStats, PathCounts};

pub(crate) struct SharedState {
    pub(crate) stats: Mutex<ControllerStats>,
    /// Held by the future of `Controller::run`, so that only one runs at a time.
    pub(crate) run_lock: tokio::sync::Mutex<()>,
    /// Whether that future is shutting down.
    pub(crate) is_stopping: watch_channel::Sender<bool>,
    reporter: Option<Reporter>,
}

impl SharedState {
    pub(crate) fn new(client: &Client) -> Arc<Self> {
        let shared = Arc::new(Self {
            stats: Mutex::default(),
            run_lock: tokio::sync::Mutex::default(),
            is_stopping: watch_channel::Sender::new(false),
            reporter: reporter(client),
        });
        if let Some(reporter) = &shared.reporter {
            let weak_shared = Arc::downgrade(&shared);
            reporter.sample(move |gauges| {
                let Some(shared) = weak_shared.upgrade() else { return false };
                let PathCounts { waiting, running, failing, .. } = shared.stats.lock().paths;
                for (state, count) in
                    [("waiting", waiting), ("running", running), ("failing", failing)]
                {
                    gauges.add("zk_recipes_controller_paths", Some(("state", state)), count as f64);
                }
                true
            });
        }
        shared
    }

    /// Records a finished run in the metrics and the statistics.
    pub(crate) fn record_run<T>(&self, result: &Result<T>, duration: Duration) {
        if let Some(reporter) = &self.reporter {
            let label = ("outcome", if result.is_ok() { "ok" } else { "failed" });
            reporter.record("zk_recipes_controller_run_duration_seconds", &[label], duration);
        }
        self.stats.lock().record_run(result.as_ref().err());
    }
}
