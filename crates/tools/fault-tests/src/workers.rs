//! The tasks of a workload. Each belongs to a member, and is paused with that member.

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use zk_recipes_connection::watch_channel;

use crate::context::Member;
use crate::recovery::RECOVERY_TIMEOUT;

/// Dropping it aborts its tasks.
pub(crate) struct Workers<T = ()> {
    stop: watch_channel::Sender<bool>,
    tasks: JoinSet<Result<T>>,
}

/// Tells a task that the round is over.
#[derive(Clone)]
pub(crate) struct StopSignal(watch_channel::Receiver<bool>);

impl StopSignal {
    pub(crate) fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    /// Awaits `future`, or cancels it and returns `None` when the round ends.
    pub(crate) async fn run_until_stopped<F: Future>(&self, future: F) -> Option<F::Output> {
        let mut stop = self.0.clone();
        tokio::select! {
            biased;
            _ = async { stop.wait_for(|is_set| *is_set).await.map(drop) } => None,
            output = future => Some(output),
        }
    }
}

impl<T> Default for Workers<T> {
    fn default() -> Self {
        Self { stop: watch_channel::Sender::new(false), tasks: JoinSet::new() }
    }
}

impl<T: Send + 'static> Workers<T> {
    pub(crate) fn spawn<F>(&mut self, member: &Member, task: impl FnOnce(StopSignal) -> F)
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.tasks.spawn(member.proxy.pausable(task(StopSignal(self.stop.subscribe()))));
    }

    /// Signals the tasks to stop, and returns their outputs.
    pub(crate) async fn stop(&mut self) -> Result<Vec<T>> {
        std::mem::take(&mut self.stop).send_replace(true);
        let mut outputs = Vec::new();
        while let Some(result) = tokio::time::timeout(RECOVERY_TIMEOUT, self.tasks.join_next())
            .await
            .with_context(|| format!("a worker did not stop within {RECOVERY_TIMEOUT:?}"))?
        {
            outputs.push(result??);
        }
        Ok(outputs)
    }
}

impl Workers {
    /// Spawns a task that is cancelled at its current await point when the round ends.
    pub(crate) fn spawn_cancellable(
        &mut self,
        member: &Member,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        self.spawn(member, async |stop| stop.run_until_stopped(task).await.unwrap_or(Ok(())));
    }
}
