//! The workers of `Queue::consume`. All run within one future.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use tracing::warn;
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{time, watch_channel};
use zk_recipes_toolkit::{CloseSignal, timeout};

use crate::consumer::{ClaimStrategy, Consumer};
use crate::delivery::Delivery;
use crate::handler::DynHandler;
use crate::settings::Settings;
use crate::stats::DeliveryOutcome;

const MAX_WORKERS: usize = 10_000;

/// How long the pool waits, after the grace period, for the server to confirm the outcomes of the last jobs.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_millis(4500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// No further job starts. Running jobs continue for the grace period.
    Draining,
    /// The grace period has ended, and running jobs are dropped.
    Aborting,
}

/// A delivery whose outcome is not yet stored.
struct Job {
    delivery: Delivery,
    /// The handler's result, or `None` if the handler was dropped or never started.
    result: Option<Result<()>>,
}

pub(crate) struct WorkerPool<'a> {
    settings: Arc<Settings>,
    consumer: Arc<Consumer<ClaimStrategy>>,
    handler: &'a dyn DynHandler,
    phase: watch_channel::Sender<Phase>,
}

impl<'a> WorkerPool<'a> {
    pub(crate) fn new(
        settings: Arc<Settings>,
        consumer: Arc<Consumer<ClaimStrategy>>,
        handler: &'a dyn DynHandler,
    ) -> Self {
        Self { settings, consumer, handler, phase: watch_channel::Sender::new(Phase::Running) }
    }

    pub(crate) async fn run(&self, worker_count: usize, shutdown: CloseSignal) -> Result<()> {
        let consume_error = |kind: ErrorKind, cause: String| {
            Error::new(kind, "consume from", cause).with_path(&self.settings.queue_path)
        };
        if !(1..=MAX_WORKERS).contains(&worker_count) {
            let cause = format!("`workers` is {worker_count}, expected 1 to {MAX_WORKERS}");
            return Err(consume_error(ErrorKind::InvalidArgument, cause));
        }
        let mut workers = FuturesUnordered::new();
        for _ in 0..worker_count {
            workers.push(self.run_worker(&shutdown));
        }
        // Before the shutdown, a worker returns only with an error.
        let mut result =
            shutdown.unless_requested(workers.next()).await.flatten().unwrap_or(Ok(()));
        for (phase, phase_timeout) in
            [(Phase::Draining, self.settings.grace_period), (Phase::Aborting, CLEAN_UP_TIMEOUT)]
        {
            self.phase.send_replace(phase);
            let all_finished = async {
                while let Some(worker_result) = workers.next().await {
                    result = result.clone().and(worker_result);
                }
                self.consumer.drain_surplus().await;
            };
            if timeout(phase_timeout, all_finished).await.is_some() {
                return result;
            }
        }
        let cause = format!(
            "the server did not confirm the outcomes of the last jobs within {CLEAN_UP_TIMEOUT:?} \
             after the `grace_period`; their items will be delivered again"
        );
        result.and(Err(consume_error(ErrorKind::ConnectionLoss, cause)))
    }

    /// Runs `work`, but drops it and returns `None` when the pool reaches `phase`.
    async fn run_until_phase<T>(&self, phase: Phase, work: impl Future<Output = T>) -> Option<T> {
        let mut receiver = self.phase.subscribe();
        tokio::select! {
            biased;
            () = async { drop(receiver.wait_for(|current| *current >= phase).await) } => None,
            output = work => Some(output),
        }
    }

    async fn run_worker(&self, shutdown: &CloseSignal) -> Result<()> {
        let mut previous_job = None;
        loop {
            // The next item is claimed while the outcome of the previous job is stored.
            let next_delivery = self.run_until_phase(Phase::Draining, self.receive_readable_item());
            let mut delivery = match join(self.finish_job(previous_job.take()), next_delivery).await
            {
                (Ok(()), Some(Ok(delivery))) => delivery,
                (finish_result, received) => {
                    let unstarted_job =
                        received.transpose()?.map(|delivery| Job { delivery, result: None });
                    return finish_result.and(self.finish_job(unstarted_job).await);
                }
            };
            delivery.pool_shutdown = Some(shutdown.clone());
            let is_running = *self.phase.borrow() == Phase::Running;
            let mut result = None;
            if is_running {
                let handled = delivery.while_held(self.handler.run(&delivery));
                result = self.run_until_phase(Phase::Aborting, handled).await.flatten();
            }
            previous_job = Some(Job { delivery, result });
        }
    }

    /// An item that this client may not read is left to other consumers, and does not stop the worker.
    async fn receive_readable_item(&self) -> Result<Delivery> {
        let is_item_path = |path: ZPath| {
            path.parent().as_ref() == Some(&self.settings.queue_path)
                && self.settings.layout.is_item_name(path.name())
        };
        loop {
            match self.consumer.receive().await {
                Err(error)
                    if error.kind() == ErrorKind::NoAuth
                        && error
                            .path()
                            .and_then(|path| ZPath::new(path).ok())
                            .is_some_and(is_item_path) =>
                {
                    warn!(%error, "an item is skipped");
                    self.settings.counters.record_error(&error);
                }
                result => return result,
            }
        }
    }

    /// Acknowledges, retries or requeues `job`. It fails only if the server refuses that write, because the item
    /// would then be redelivered immediately, without end.
    async fn finish_job(&self, job: Option<Job>) -> Result<()> {
        let Some(Job { delivery, result }) = job else { return Ok(()) };
        let mut is_lost = result.is_none() && !delivery.is_held();
        let write_result = match result {
            Some(Ok(())) => delivery.ack().await,
            Some(Err(error)) => self.retry_or_dead_letter(delivery, error).await,
            None => delivery.give_back().await,
        };
        match write_result {
            Err(error)
                if error.is_transient()
                    || matches!(error.kind(), ErrorKind::NoNode | ErrorKind::BadVersion) =>
            {
                warn!(%error, "a job was lost before its end was stored");
                is_lost = true;
            }
            Err(error) => {
                // This also cancels this worker's wait for its next item.
                self.phase.send_modify(|phase| *phase = Phase::Draining.max(*phase));
                return Err(error);
            }
            Ok(()) => {}
        }
        if is_lost {
            self.settings.counters.record_outcome(DeliveryOutcome::Lost);
        }
        Ok(())
    }

    async fn retry_or_dead_letter(&self, delivery: Delivery, error: Error) -> Result<()> {
        let Settings { max_attempts, min_backoff, max_backoff, counters, .. } = &*self.settings;
        let error = error.with_path(delivery.path());
        let attempts = delivery.attempts();
        counters.record_error(&error);
        if max_attempts.is_some_and(|max_attempts| attempts >= max_attempts) {
            return delivery.into_claimed_item().move_to_dead_letters(error).await;
        }
        warn!(%error, attempts, "a job has failed, and will be delivered again");
        delivery.retry_after(time::compute_backoff(*min_backoff, attempts - 1, *max_backoff)).await
    }
}
