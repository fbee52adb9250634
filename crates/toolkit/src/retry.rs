//! Retries through outages and expired sessions.

use std::time::Duration;

use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::time::Backoff;
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Client, Result, Session};

/// Returns the client's session, with an unlimited retry policy: its requests are retried
/// until a reply arrives or the session ends. A write that could apply twice or out of order is still
/// not repeated.
///
/// ```no_run
/// # use zk_recipes_toolkit::retrying_session;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let session = retrying_session(&client).await?;
/// let jobs = session.children("/jobs").await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// Those of [`Client::session`]: it waits for a connection for the connection timeout.
pub async fn retrying_session(client: &Client) -> Result<Session> {
    Ok(client.session().await?.map_context(ClientContext::retrying_forever))
}

/// Retries `work` on every [transient](zk_recipes_core::Error::is_transient) error, such as the end of its
/// session, after a backoff of up to a second. Each attempt receives a [`retrying_session`], however long it
/// takes to connect.
///
/// ```no_run
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// # use zk_recipes_toolkit::retry_until_connected;
/// let jobs = retry_until_connected(&client, |session| async move {
///     session.ensure_path("/jobs").await.map_err(|error| error.with_may_have_applied(false))?;
///     session.children("/jobs").await
/// });
/// println!("{:?}", jobs.await?);
/// # Ok(()) }
/// ```
///
/// # Errors
/// Any other failure, and one that [may have applied](zk_recipes_core::Error::may_have_applied).
/// If running again is safe after that too, have `work` clear the flag.
///
/// # Cancel safety
/// That of `work`.
#[doc(alias = "retry_on_transient_error")]
pub async fn retry_until_connected<T, F: Future<Output = Result<T>>>(
    client: &Client,
    work: impl FnMut(Session) -> F,
) -> Result<T> {
    retry_on_transient_error(client, Idempotence::NotIdempotent, work).await
}

/// Whether an operation may run again after an error that says that it may have applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idempotence {
    /// It runs again after every transient error.
    Idempotent,
    /// It runs again only if the failed attempt has not applied.
    NotIdempotent,
}

/// As [`retry_until_connected`], where `idempotence` decides about attempts that may have applied.
///
/// # Errors
/// The first error of `work` that is not retried.
pub async fn retry_on_transient_error<T, F: Future<Output = Result<T>>>(
    client: &Client,
    idempotence: Idempotence,
    mut work: impl FnMut(Session) -> F,
) -> Result<T> {
    let is_idempotent = idempotence == Idempotence::Idempotent;
    let mut backoff = transient_backoff();
    loop {
        let outcome = match retrying_session(client).await {
            Ok(session) => work(session).await,
            // It has waited for the connection timeout already.
            Err(error) if error.is_transient() => continue,
            Err(error) => return Err(error),
        };
        match outcome {
            Err(error) if error.is_transient() && (is_idempotent || !error.may_have_applied()) => {}
            outcome => return outcome,
        }
        backoff.sleep().await;
    }
}

/// The backoff between attempts. It prevents a busy loop on a read-only server, which rejects writes immediately.
pub(crate) fn transient_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(20), Duration::from_secs(1))
}
