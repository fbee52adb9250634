//! The background work on the connection's thread, most of which a close waits for.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tracing::warn;
use zk_recipes_types::{Error, ErrorKind, Result};

use crate::telemetry::Log;

pub(super) type Tasks = FuturesUnordered<BoxFuture<'static, Result<()>>>;

#[derive(Default)]
pub(super) struct CleanUp {
    /// Recipes that are closing on the application's runtime, and need the client open for that.
    pub(super) recipes: Tasks,
    /// Work that runs on this thread.
    pub(super) tasks: Tasks,
    /// Work that just ends with the client.
    pub(super) watchers: FuturesUnordered<BoxFuture<'static, ()>>,
    /// The first failure since the client was told to close.
    failure: Option<Error>,
}

impl CleanUp {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, log: &Log, is_closing: bool) {
        while let Poll::Ready(Some(())) = self.watchers.poll_next_unpin(cx) {}
        for tasks in [&mut self.recipes, &mut self.tasks] {
            while let Poll::Ready(Some(outcome)) = tasks.poll_next_unpin(cx) {
                let Err(error) = outcome else { continue };
                if is_closing {
                    self.failure.get_or_insert_with(|| error.clone());
                }
                log.emit(move || warn!(%error, "clean-up in the background has failed"));
            }
        }
    }

    /// Drops the work that is left, and returns whether all was done in the `elapsed` time.
    pub(super) fn finish(&mut self, elapsed: Duration) -> Result<()> {
        let Self { recipes, tasks, failure, .. } = std::mem::take(self);
        let failed =
            |kind: ErrorKind, cause: String| Error::new(kind, "finish the clean-up", cause);
        match (failure, recipes.len() + tasks.len()) {
            (Some(error), _) => Err(failed(error.kind(), error.to_string())),
            (None, 0) => Ok(()),
            (None, left) => {
                let cause =
                    format!("no server confirmed {left} of its deletes within {elapsed:.1?}");
                Err(failed(ErrorKind::ConnectionLoss, cause))
            }
        }
    }
}
