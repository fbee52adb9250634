//! The state that all workloads of a run share: the clients, the plan and the first violation.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use zk_recipes::{Client, ClientBuilder};
use zk_recipes_testkit::Proxy;

use crate::plan::Plan;

pub(crate) const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
/// The average request budget for one call, or for one change that a member observes.
const REQUESTS_PER_OPERATION: usize = 20;
/// The prefix of a trace line that reports a violation.
pub const VIOLATION: &str = "VIOLATION";

/// One application process: a client, and the proxy that injects its faults.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) client: Client,
    pub(crate) proxy: Arc<Proxy>,
}

pub(crate) struct RunContext {
    pub(crate) plan: Plan,
    /// Connected directly, with enough retries to last through an election.
    pub(crate) admin: Client,
    pub(crate) members: Vec<Member>,
    violation: Mutex<Option<String>>,
    /// The maximum number of requests for the operations so far.
    request_budget: AtomicU64,
}

/// Returns a builder with a member's options, which connects through `proxy`.
pub(crate) fn create_client_builder(proxy: &Proxy, plan: &Plan) -> ClientBuilder {
    proxy.client().session_timeout(SESSION_TIMEOUT).one_shot_watches(plan.forces_one_shot)
}

impl RunContext {
    pub(crate) fn new(plan: Plan, admin: Client, members: Vec<Member>) -> Self {
        Self {
            plan,
            admin,
            members,
            violation: Mutex::default(),
            request_budget: AtomicU64::new(0),
        }
    }

    /// Records `violation` unless `condition` is true. Only the first violation is kept.
    pub(crate) fn assert_invariant(&self, condition: bool, violation: impl std::fmt::Display) {
        if !condition {
            tracing::error!("{VIOLATION}: {violation}");
            self.violation.lock().get_or_insert_with(|| violation.to_string());
        }
    }

    /// Returns the recorded violation as an error.
    pub(crate) fn check_violations(&self) -> Result<()> {
        self.violation.lock().clone().map_or(Ok(()), |violation| Err(anyhow!(violation)))
    }

    /// Raises the request budget for `count` calls, or changes that a member observes.
    pub(crate) fn budget_operations(&self, count: usize) {
        self.budget_requests(count * REQUESTS_PER_OPERATION);
    }

    /// Raises the request budget by exactly `count` requests.
    pub(crate) fn budget_requests(&self, count: usize) {
        self.request_budget.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn request_budget(&self) -> u64 {
        self.request_budget.load(Relaxed)
    }

    /// Returns true with a probability of one in `plan.cancel_one_in`, or never if that is zero.
    pub(crate) fn should_cancel(&self) -> bool {
        self.plan.cancel_one_in > 0 && fastrand::u32(..self.plan.cancel_one_in) == 0
    }

    /// Awaits `future`, or at random cancels it and returns `None`.
    pub(crate) async fn run_or_cancel<F: IntoFuture>(&self, future: F) -> Option<F::Output> {
        self.budget_operations(1);
        if !self.should_cancel() {
            return Some(future.await);
        } else if fastrand::bool() {
            let round_trip = self.plan.delay + Duration::from_millis(4);
            return tokio::time::timeout(round_trip.mul_f64(6.0 * fastrand::f64()), future)
                .await
                .ok();
        }
        // Cancel the future at a random await point: either when it suspends or when it is woken.
        let mut future = pin!(future.into_future());
        let mut remaining_steps = fastrand::u32(1..10);
        let mut count_down = move || {
            remaining_steps -= 1;
            remaining_steps == 0
        };
        poll_fn(|cx| {
            if count_down() {
                return Poll::Ready(None);
            }
            match future.as_mut().poll(cx) {
                Poll::Pending if count_down() => Poll::Ready(None),
                outcome => outcome.map(Some),
            }
        })
        .await
    }

    /// The names of a node's children, or none if it is missing.
    pub(crate) async fn list_children(&self, path: &str) -> Result<Vec<String>> {
        self.admin.sync().await?;
        match self.admin.children(path).await {
            Err(error) if error.kind() == zk_recipes::ErrorKind::NoNode => Ok(Vec::new()),
            names => Ok(names?),
        }
    }
}
