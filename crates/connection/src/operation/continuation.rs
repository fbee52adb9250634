//! Writes that may need further requests after their first.
//!
//! Later writes on related paths wait for those requests. So they must not depend on the caller's
//! future being polled, and run in the background.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use zk_recipes_types::{Error, ErrorKind, Result};

use super::context::OperationContext;
use crate::proto::{Reply, Request};
use crate::runtime::Spawner;
use crate::runtime::own_runtime;
use crate::scheduler::{Continuation, PendingWriteGuard, SendOptions};

pub(super) fn is_no_node(error_kind: Option<ErrorKind>) -> bool {
    error_kind == Some(ErrorKind::NoNode)
}

/// Sends `first`. If its reply `is_needed`, `rest` makes the further requests and returns the outcome.
pub(super) fn send_with_continuation<F>(
    operation: &mut OperationContext,
    first: Request,
    options: SendOptions,
    is_needed: fn(Option<ErrorKind>) -> bool,
    rest: impl FnOnce(OperationContext, Result<Reply>) -> F + Send + 'static,
) -> impl Future<Output = Result<Reply>>
where
    F: Future<Output = Result<Reply>> + Send + 'static,
{
    let mut background = operation.clone();
    let start = Box::new(move |reply: Result<Reply>, number: u64| {
        let write_guard = PendingWriteGuard::for_continuation(
            &background.context.connection.shared.requests,
            number,
        );
        background.write_guard = Some(Arc::new(write_guard));
        background.has_span = false;
        let reply = reply.map_err(|error| background.record_failure(error));
        run_in_background_task(background, |background| rest(background, reply)).boxed()
    });
    operation.send_with(first, options, Some(Continuation { is_needed, start }))
}

/// Runs `work` until the future of its outcome is dropped. That is on the connection's thread,
/// unless a retry policy or an ACL provider of the user's needs the library's runtime.
fn run_in_background_task<T: Send + 'static, F>(
    operation: OperationContext,
    work: impl FnOnce(OperationContext) -> F,
) -> impl Future<Output = Result<T>>
where
    F: Future<Output = Result<T>> + Send + 'static,
{
    let defaults = &operation.context.defaults;
    let has_user_code = operation.policy().is_user_code
        || defaults.retry_policy.is_user_code
        || defaults.acl_provider.is_some();
    let connection = operation.context.connection.without_ownership();
    let (mut report, outcome) = oneshot::channel();
    let work = work(operation);
    let task = async move {
        tokio::select! { biased; () = report.closed() => {}, done = work => drop(report.send(done)) }
    };
    let started = if has_user_code {
        let own = || own_runtime().cloned().map(Spawner::from);
        connection
            .shared
            .spawner
            .clone()
            .map_or_else(own, Ok)
            .map(|spawner| drop(spawner.spawn(task)))
    } else {
        connection.run(task);
        Ok(())
    };
    async move {
        started?;
        outcome.await.unwrap_or_else(|_| {
            let stopped = connection.status().terminal_error("write", None);
            let panicked = || Error::new(ErrorKind::Other, "write", "the retry policy panicked");
            Err(stopped.unwrap_or_else(panicked).with_may_have_applied(true))
        })
    }
}
