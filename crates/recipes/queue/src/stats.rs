//! Counts the outcomes of a queue handle's deliveries.

use parking_lot::Mutex;
use zk_recipes_core::{Client, Error};
use zk_recipes_toolkit::__private::{Reporter, reporter};

/// What a [`Queue`](crate::Queue) and its clones have done with their deliveries.
#[derive(Clone, Debug, Default)]
pub struct QueueStats {
    pub(crate) held: usize,
    outcome_counts: [u64; OUTCOME_LABELS.len()],
    last_error: Option<Error>,
}

#[derive(Clone, Copy)]
pub(crate) enum DeliveryOutcome {
    Acknowledged,
    Retried,
    Requeued,
    DeadLettered,
    Quarantined,
    Lost,
}

/// The metric label of each [`DeliveryOutcome`], in declaration order.
const OUTCOME_LABELS: [&str; 6] =
    ["acknowledged", "retried", "given_back", "dead_letter", "set_aside", "lost"];

impl QueueStats {
    /// The deliveries that exist now, such as the running jobs of `consume`.
    pub fn held(&self) -> usize {
        self.held
    }

    /// How many have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.outcome_counts[DeliveryOutcome::Acknowledged as usize]
    }

    /// How many have been delayed with `retry_after`, as `consume` does after a failure.
    pub fn retried(&self) -> u64 {
        self.outcome_counts[DeliveryOutcome::Retried as usize]
    }

    /// How many have been requeued with `give_back`, which counts no attempt.
    #[doc(alias = "requeued")]
    pub fn given_back(&self) -> u64 {
        self.outcome_counts[DeliveryOutcome::Requeued as usize]
    }

    /// How many items have been moved to the dead-letter queue.
    pub fn dead_letters(&self) -> u64 {
        self.outcome_counts[DeliveryOutcome::DeadLettered as usize]
    }

    /// How many items have been quarantined.
    #[doc(alias = "quarantined")]
    pub fn set_aside(&self) -> u64 {
        self.outcome_counts[DeliveryOutcome::Quarantined as usize]
    }

    /// How many jobs `consume` has stopped, or could not acknowledge or requeue, because their deliveries were lost.
    pub fn lost(&self) -> u64 {
        self.outcome_counts[DeliveryOutcome::Lost as usize]
    }

    /// Why the latest job has failed, or the latest item was quarantined. It has the item's path.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }
}

pub(crate) struct Counters {
    stats: Mutex<QueueStats>,
    reporter: Option<Reporter>,
}

impl Counters {
    pub(crate) fn new(client: &Client) -> Self {
        Self { stats: Mutex::default(), reporter: reporter(client) }
    }

    pub(crate) fn record_outcome(&self, outcome: DeliveryOutcome) {
        self.stats.lock().outcome_counts[outcome as usize] += 1;
        if let Some(reporter) = &self.reporter {
            reporter.count(
                "zk_recipes_queue_deliveries_total",
                &[("outcome", OUTCOME_LABELS[outcome as usize])],
                1,
            );
        }
    }

    pub(crate) fn record_error(&self, error: &Error) {
        self.stats.lock().last_error = Some(error.clone());
    }

    pub(crate) fn snapshot(&self) -> QueueStats {
        self.stats.lock().clone()
    }
}
