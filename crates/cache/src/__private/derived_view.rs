//! A cache, together with a task that derives a view from its snapshots.

use std::time::Instant;

use zk_recipes_core::Result;
use zk_recipes_toolkit::BackgroundTask;

use crate::Cache;

/// Clones share the cache and the task. Dropping the last clone stops both.
#[derive(Clone, Debug)]
pub struct DerivedView {
    /// The cache from which the view is derived.
    pub cache: Cache,
    task: BackgroundTask,
}

impl DerivedView {
    /// Runs `update_view` until it returns or this is closed.
    ///
    /// # Errors
    /// If the client has no runtime.
    pub fn spawn(
        cache: Cache,
        update_view: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Self> {
        let task = BackgroundTask::spawn(&cache.client, async |close| {
            close.unless_requested(update_view).await;
            Ok(())
        })?;
        Ok(Self { cache, task })
    }

    /// The time since which the view may be out of date, because the cache is stale or the task is
    /// starved.
    pub fn stale_since(&self) -> Option<Instant> {
        self.cache.snapshot().stale_since().or_else(|| self.task.stalled_since())
    }

    /// Closes the cache, and waits for the task.
    pub async fn close(&self) {
        self.cache.close().await;
        let _ = self.task.close().await;
    }
}
