//! The statistics of a controller.

use zk_recipes_core::Error;

/// A snapshot of a controller's statistics, from [`Controller::stats`](crate::Controller::stats).
#[derive(Clone, Debug, Default)]
pub struct ControllerStats {
    pub(crate) paths: PathCounts,
    runs: u64,
    failures: u64,
    last_error: Option<Error>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathCounts {
    pub(crate) total: usize,
    pub(crate) waiting: usize,
    pub(crate) running: usize,
    pub(crate) failing: usize,
}

impl ControllerStats {
    /// Returns the number of paths that the controller tracks.
    pub fn paths(&self) -> usize {
        self.paths.total
    }

    /// Returns the number of queued paths, which wait for a concurrency slot, for the end of a
    /// backoff, or for the delay of [`RunAfter`](crate::Action::RunAfter).
    pub fn waiting(&self) -> usize {
        self.paths.waiting
    }

    /// Returns the number of paths for which the function is running.
    pub fn running(&self) -> usize {
        self.paths.running
    }

    /// Returns the number of paths whose latest run has failed.
    pub fn failing(&self) -> usize {
        self.paths.failing
    }

    /// Returns the number of finished runs.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// Returns the number of runs that have ended in an error or a panic.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    /// Returns the error of the latest failed run, with its path. Its source is the function's own
    /// error.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Counts a finished run. `error` is `None` if it has succeeded.
    pub(crate) fn record_run(&mut self, error: Option<&Error>) {
        self.runs += 1;
        if let Some(error) = error {
            self.failures += 1;
            self.last_error = Some(error.clone());
        }
    }
}
