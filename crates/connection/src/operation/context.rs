//! The state of one API call: its deadline, retry policy, span and path. Every request is submitted
//! here.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::field::Empty;
use tracing::{Span, debug_span};
use zk_recipes_types::__private::{ErrorExt, PathExt, kind_name};
use zk_recipes_types::{Error, ErrorKind, Result, ZPath};

use super::client_context::{ClientContext, Policy};
use crate::proto::{Reply, Request};
use crate::runtime::time;
use crate::scheduler::{
    Continuation, Deadline, FailedAttempt, MAX_BLOCKING_DELAY, PendingReply, PendingWriteGuard,
    Priority, SendOptions,
};
use crate::transport::{barrier, check_barrier_reply};

/// How long a call may take.
#[derive(Clone, Copy)]
pub enum TimeLimit {
    None,
    At(Instant),
    /// It becomes a deadline when the call begins.
    After(Duration),
}

/// One operation as the caller sees it, which may take several requests and attempts.
#[derive(Clone)]
pub struct OperationContext {
    pub context: ClientContext,
    pub policy: Option<Box<Policy>>,
    pub limit: TimeLimit,
    pub priority: Priority,
    /// Whether its write may be sent again although it may have applied.
    pub is_idempotent: bool,
    /// Whether its write may be retried after a later one on a related path.
    pub allow_reordering: bool,
    /// Whether a write of this operation has applied or may have.
    pub may_have_applied: bool,
    /// The position of a write that takes several requests, once its continuation has started.
    pub(super) write_guard: Option<Arc<PendingWriteGuard>>,
    operation_name: &'static str,
    /// The caller's path, for errors.
    pub path: Option<ZPath>,
    began: Option<Instant>,
    retries: u32,
    /// Whether the current span is this operation's own while it runs.
    pub(super) has_span: bool,
}

impl OperationContext {
    pub fn new(context: &ClientContext, operation_name: &'static str) -> Self {
        Self {
            context: context.clone(),
            policy: None,
            limit: TimeLimit::None,
            priority: context.priority,
            is_idempotent: false,
            allow_reordering: context.allow_reordering,
            may_have_applied: false,
            write_guard: None,
            operation_name,
            path: None,
            began: None,
            retries: 0,
            has_span: false,
        }
    }

    /// Starts the clock, when the request is first polled.
    pub fn begin(&mut self) {
        self.began = Some(time::now());
        if let TimeLimit::After(timeout) = self.limit {
            self.limit = time::deadline_after(timeout).map_or(TimeLimit::None, TimeLimit::At);
        }
    }

    fn deadline(&self) -> Option<Deadline> {
        let TimeLimit::At(at) = self.limit else { return None };
        Some(Deadline { at, started_at: self.began.unwrap_or_else(time::now) })
    }

    pub(super) fn policy(&self) -> &Policy {
        self.policy.as_deref().unwrap_or_else(|| self.context.policy())
    }

    /// The span to run the call in, as a child of the current one, unless it is disabled.
    pub fn start_span(&mut self, operation_name: &'static str) -> Option<Span> {
        let span = debug_span!(
            "zk_request",
            operation = operation_name,
            path = Empty,
            retries = Empty,
            error = Empty
        );
        self.has_span = !span.is_disabled();
        self.has_span.then_some(span)
    }

    /// Tells the span and the metrics how the call has ended.
    pub fn report(&self, operation_name: &'static str, error: Option<&Error>) {
        if self.has_span {
            Span::current()
                .record("retries", self.retries)
                .record("error", error.map(|error| kind_name(error.kind())));
        }
        if let Some(reporter) = self.context.reporter() {
            let label = ("operation", operation_name);
            let time = self.began.map(time::elapsed_since);
            reporter.record(
                "zk_recipes_request_duration_seconds",
                &[label],
                time.unwrap_or_default(),
            );
            if let Some(error) = error {
                reporter.count(
                    "zk_recipes_request_errors_total",
                    &[label, ("kind", kind_name(error.kind()))],
                    1,
                );
            }
        }
    }

    /// Returns `path` as the server knows it, and makes it the one that errors name.
    pub fn resolve_path(&mut self, path: &Result<ZPath>) -> Result<ZPath> {
        let path = path.clone().map_err(|error| error.during(self.operation_name))?;
        if self.has_span && self.path.is_none() {
            Span::current().record("path", path.as_str());
        }
        Ok(self.context.namespace.resolve(self.path.insert(path)))
    }

    pub fn fail(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
        self.annotate(Error::new(kind, self.operation_name, cause))
    }

    /// Returns `error` with this operation's name, path and `may_have_applied` flag.
    pub fn annotate(&self, error: Error) -> Error {
        let error = error.during(self.operation_name).with_may_have_applied(self.may_have_applied);
        match &self.path {
            Some(path) => error.with_path(path),
            None => error,
        }
    }

    /// Makes later reads see every write that was complete before it.
    pub async fn barrier(&mut self) -> Result<()> {
        check_barrier_reply(self.send(barrier()).await)
    }

    /// Queues a request at once. It is retried while that is safe and the policy agrees.
    pub fn send(&mut self, request: Request) -> impl Future<Output = Result<Reply>> {
        self.send_with(request, self.options(), None)
    }

    pub(super) fn options(&self) -> SendOptions {
        let policy = self.policy();
        SendOptions {
            priority: self.priority,
            session: self.context.session,
            connection_number: None,
            deadline: self.deadline(),
            retry_rule: (!policy.is_user_code).then(|| policy.rule.clone()),
            is_idempotent: self.is_idempotent,
            allow_reordering: self.allow_reordering,
            continues_write: self.write_guard.as_ref().map(|write_guard| write_guard.sequence()),
            is_continuation_unlikely: None,
        }
    }

    /// The options for a request whose only continuation is to create the namespace, which is seldom missing.
    pub(super) fn options_in_namespace(&self) -> SendOptions {
        SendOptions {
            is_continuation_unlikely: Some(self.context.namespace_exists.clone()),
            ..self.options()
        }
    }

    pub(super) fn send_with(
        &mut self,
        request: Request,
        options: SendOptions,
        continuation: Option<Continuation>,
    ) -> impl Future<Output = Result<Reply>> {
        let mut pending = self.check_size_and_deadline(request.size()).map(|()| {
            PendingReply::enqueue(
                &self.context.connection.shared.requests,
                request,
                options,
                continuation,
            )
        });
        poll_fn(move |cx| {
            let pending: &mut PendingReply = pending.as_mut().map_err(|error| error.clone())?;
            let reply =
                std::task::ready!(pending.poll(cx, |attempt| self.consult_retry_policy(attempt)));
            self.retries = self.retries.saturating_add(pending.retry_count());
            reply.map_err(|error| self.record_failure(error)).into()
        })
    }

    fn check_size_and_deadline(&self, size: usize) -> Result<()> {
        let limit = self.context.connection.settings().max_request_size;
        if size > limit {
            return Err(self.annotate(Error::too_large(self.operation_name, size, limit)));
        } else if let Some(deadline) = self.deadline()
            && deadline.at <= time::now()
        {
            return Err(self.timed_out(deadline));
        }
        Ok(())
    }

    /// Adds the operation and path to the error of a request, and records whether a write may have
    /// applied.
    pub(super) fn record_failure(&mut self, error: Error) -> Error {
        self.may_have_applied |= error.may_have_applied();
        // A continuation has named the node that it has failed on.
        if error.path().is_some() {
            error.with_may_have_applied(self.may_have_applied)
        } else {
            self.annotate(error)
        }
    }

    fn consult_retry_policy(&self, attempt: FailedAttempt) -> Option<Duration> {
        let may_have_applied = attempt.error.may_have_applied();
        let error = self
            .annotate(attempt.error)
            .with_may_have_applied(may_have_applied || self.may_have_applied);
        (self.policy().rule)(&FailedAttempt { error, ..attempt })
    }

    /// For a step that is not retried by itself: waits as the policy says before the steps that led
    /// to it are made again, or gives `error` back.
    pub(super) async fn sleep_before_retry(&mut self, error: Error) -> Result<()> {
        let is_retried = matches!(error.kind(), ErrorKind::ConnectionLoss | ErrorKind::Throttled);
        let retries = self.retries;
        let elapsed = self.began.map_or(Duration::ZERO, time::elapsed_since);
        let attempt = FailedAttempt { error: error.clone(), retries, elapsed };
        let Some(delay) = is_retried.then(|| self.consult_retry_policy(attempt)).flatten() else {
            return Err(error);
        };
        self.context.connection.shared.counters.retries.fetch_add(1, Relaxed);
        self.retries = self.retries.saturating_add(1);
        let deadline = self.deadline();
        let backoff = time::sleep(delay.min(MAX_BLOCKING_DELAY));
        match (time::timeout_at(deadline.map(|deadline| deadline.at), backoff).await, deadline) {
            (None, Some(deadline)) => Err(self.timed_out(deadline).with_source(error)),
            _ => Ok(()),
        }
    }

    fn timed_out(&self, deadline: Deadline) -> Error {
        self.annotate(deadline.to_error(time::now()))
    }
}
