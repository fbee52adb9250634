//! Running code that may panic: the user's listeners, providers, decoders and checks.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use crate::error::ErrorExt;
use crate::{Error, ErrorKind, Result};

/// The error type of a user callback.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Runs `callback` and catches its panic. `name` identifies the callback in the error message.
///
/// # Errors
/// `Other` if it panics. The panic's message may quote data, so it is only the error's source.
pub fn catch_panic<T>(
    operation: &'static str,
    name: &str,
    callback: impl FnOnce() -> T,
) -> Result<T> {
    catch_unwind(AssertUnwindSafe(callback)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::new(ErrorKind::Other, operation, format!("the {name} panicked")).with_source(text)
    })
}

/// As [`catch_panic`], for a future.
pub async fn catch_panic_in<T>(
    operation: &'static str,
    name: &str,
    future: impl Future<Output = T>,
) -> Result<T> {
    let mut future = pin!(future);
    poll_fn(|cx| -> Poll<Result<T>> {
        catch_panic(operation, name, || future.as_mut().poll(cx))?.map(Ok)
    })
    .await
}

/// Runs a `callback` that decodes, encodes or validates data. Its error or panic becomes
/// `InvalidData`, except that an [`Error`] is returned unchanged.
pub fn run_user_code<T>(
    operation: &'static str,
    name: &str,
    callback: impl FnOnce() -> Result<T, Cause>,
) -> Result<T> {
    let invalid = |message: &str| Error::new(ErrorKind::InvalidData, operation, message);
    let result =
        catch_panic(operation, name, callback).map_err(|panic| invalid(panic.cause_text()))?;
    result.map_err(|cause| match cause.downcast::<Error>() {
        Ok(error) => *error,
        Err(cause) => invalid(&redact_message(&*cause)).with_distinct_source(cause),
    })
}

/// Runs the user's async function. Its failure or its panic becomes `Other`.
pub async fn run_user_task<T, E: Into<Cause>>(
    operation: &'static str,
    name: &str,
    future: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    catch_panic_in(operation, name, future).await?.map_err(|cause| {
        let cause: Cause = cause.into();
        Error::new(ErrorKind::Other, operation, redact_message(&*cause)).with_distinct_source(cause)
    })
}

/// Returns the message of `cause` without payload data. A `serde_json` message quotes the data
/// before ", expected", so that part is left out.
pub fn redact_message(cause: &(dyn std::error::Error + 'static)) -> String {
    let message = cause.to_string();
    #[cfg(feature = "json")]
    if cause.is::<serde_json::Error>()
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        return format!("expected {expected}");
    }
    message
}
