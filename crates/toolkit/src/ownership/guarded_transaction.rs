//! Transactions that are fenced by the node of a `Hold`.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use zk_recipes_core::request::Transaction;
use zk_recipes_core::retry::RetryPolicy;
use zk_recipes_core::{Error, ErrorKind, Op, OpResult, Result, Session};
use zk_recipes_types::__private::debug_fields;

use crate::ownership::Hold;

/// A transaction that the server applies only while the node of the lock, permit, term or shard
/// that it came from exists.
///
/// It is a future, with the options of a [`Transaction`]. Set them before it is first polled.
///
/// ```no_run
/// # use {std::time::Duration, zk_recipes_core::Op};
/// # async fn example(hold: zk_recipes_toolkit::Hold) -> zk_recipes_core::Result<()> {
/// hold.transaction([Op::set("/report", "done")]).timeout(Duration::from_secs(5)).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// [`NotHeld`](ErrorKind::NotHeld), and those of any transaction.
///
/// # Cancel safety
/// If it is dropped before it was sent, it is never sent. Otherwise it may still apply.
#[must_use = "futures do nothing unless polled"]
pub struct GuardedTransaction {
    holds: Vec<Hold>,
    /// The number of the caller's operations, which precede the checks.
    op_count: usize,
    unsent: Option<Transaction>,
    running: Option<BoxFuture<'static, Result<Vec<OpResult>>>>,
}

impl GuardedTransaction {
    /// Appends a check of each of `holds` to `ops`. The transaction is sent in `session`.
    pub(super) fn new(session: &Session, holds: Vec<Hold>, mut ops: Vec<Op>) -> Self {
        let op_count = ops.len();
        // The checks come last, so that the caller's operations keep their indexes.
        ops.extend(holds.iter().map(|hold| Op::check(hold.path())));
        Self { holds, op_count, unsent: Some(session.transaction(ops)), running: None }
    }

    /// As [`Transaction::idempotent`].
    pub fn idempotent(self) -> Self {
        self.with_option(Transaction::idempotent)
    }

    /// As [`Transaction::retry_policy`].
    pub fn retry_policy(self, policy: impl RetryPolicy) -> Self {
        self.with_option(|transaction| transaction.retry_policy(policy))
    }

    /// As [`Transaction::deadline`].
    pub fn deadline(self, deadline: Instant) -> Self {
        self.with_option(|transaction| transaction.deadline(deadline))
    }

    /// As [`Transaction::timeout`].
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with_option(|transaction| transaction.timeout(timeout))
    }

    fn with_option(self, option: impl FnOnce(Transaction) -> Transaction) -> Self {
        Self { unsent: self.unsent.map(option), ..self }
    }
}

async fn commit(
    holds: Vec<Hold>,
    transaction: Transaction,
    op_count: usize,
) -> Result<Vec<OpResult>> {
    let not_held_error = |hold: &Hold| {
        Error::new(
            ErrorKind::NotHeld,
            "write as the holder of",
            "the lock, leadership or delivery is no longer held",
        )
        .with_path(hold.path())
    };
    if let Some(hold) = holds.iter().find(|hold| !hold.is_held()) {
        return Err(not_held_error(hold));
    }
    let error = match transaction.await {
        Ok(results) => return Ok(results.into_iter().take(op_count).collect()),
        Err(error) => error,
    };
    let failed_check = error.failed_op().and_then(|op| holds.get(op.checked_sub(op_count)?));
    match failed_check.or(holds.first().filter(|_| error.kind() == ErrorKind::SessionExpired)) {
        Some(hold) => {
            hold.mark_lost();
            Err(not_held_error(hold)
                .with_may_have_applied(error.may_have_applied())
                .with_source(error))
        }
        None => Err(error),
    }
}

impl Future for GuardedTransaction {
    type Output = Result<Vec<OpResult>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(transaction) = self.unsent.take() {
            self.running = Some(commit(self.holds.clone(), transaction, self.op_count).boxed());
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.poll_unpin(cx))
    }
}

debug_fields!(GuardedTransaction);
