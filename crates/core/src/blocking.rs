//! Blocking on a future, for programs that are not async.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};
use zk_recipes_connection::{own_runtime, time};

use crate::{Error, ErrorKind, Result};

/// Adds `.wait()` to every request and future of these crates. It blocks until the future is done,
/// and the program needs no async runtime.
///
/// ```no_run
/// # use zk_recipes_core::{Client, Result, Wait};
/// fn main() -> Result<()> {
///     let client = Client::builder("localhost:2181").connect().wait()?;
///     let (mode, _) = client.get("/mode").wait()?;
///     println!("{mode:?}");
///     client.close().wait()
/// }
/// ```
pub trait Wait: IntoFuture<Output: WaitOutput> + Sized {
    /// Blocks this thread until the future is done. If its output is not a `Result`, it is
    /// wrapped in `Ok`.
    ///
    /// # Errors
    /// The future's own errors. `InvalidArgument` within a Tokio task or `block_on`, where blocking
    /// could deadlock; the future is then dropped without having run. `spawn_blocking` is allowed.
    fn wait(self) -> <Self::Output as WaitOutput>::Result {
        WaitOutput::flatten(block_on(self))
    }

    /// As [`wait`](Self::wait), for at most `timeout`. If the future is not done by then, it is
    /// dropped, and this returns `None`. A write that is dropped may still apply.
    ///
    /// ```no_run
    /// # use {std::time::Duration, zk_recipes_core::Wait};
    /// # fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// match client.wait_until_absent("/maintenance").wait_timeout(Duration::from_secs(10)) {
    ///     Some(waited) => waited?,
    ///     None => eprintln!("still in maintenance"),
    /// }
    /// # Ok(()) }
    /// ```
    fn wait_timeout(self, timeout: Duration) -> Option<<Self::Output as WaitOutput>::Result> {
        block_on(time::timeout(timeout, self)).transpose().map(WaitOutput::flatten)
    }
}

impl<F: IntoFuture<Output: WaitOutput>> Wait for F {}

/// The outputs that [`Wait`] supports: a `Result`, an `Option` or `()`. It is sealed.
pub trait WaitOutput: sealed::Sealed + Sized {
    /// What [`Wait::wait`] returns for it.
    type Result;

    #[doc(hidden)]
    fn flatten(output: Result<Self>) -> Self::Result;
}

mod sealed {
    pub trait Sealed {}

    impl<T, E> Sealed for Result<T, E> {}
    impl<T> Sealed for Option<T> {}
    impl Sealed for () {}
}

impl<T, E: From<Error>> WaitOutput for Result<T, E> {
    type Result = Self;

    fn flatten(output: Result<Self>) -> Self {
        output?
    }
}

impl<T> WaitOutput for Option<T> {
    type Result = Result<Self>;

    fn flatten(output: Result<Self>) -> Result<Self> {
        output
    }
}

impl WaitOutput for () {
    type Result = Result<()>;

    fn flatten(output: Result<()>) -> Result<()> {
        output
    }
}

fn block_on<F: IntoFuture>(future: F) -> Result<F::Output> {
    let current = Handle::try_current().ok();
    if current.is_some() && is_in_async_code() {
        let cause =
            "this thread runs async code and must not block; use `.await`, or `spawn_blocking`";
        return Err(Error::new(ErrorKind::InvalidArgument, "call `.wait()`", cause));
    }
    // A current-thread runtime that has only been entered runs no task while this thread blocks.
    let is_undriven_runtime = current
        .is_some_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread)
        && tokio::task::try_id().is_none();
    let _entered = is_undriven_runtime.then(own_runtime).transpose()?.map(Handle::enter);
    Ok(time::block_on(future.into_future()))
}

/// Tokio has no API for this, and a runtime is also current on threads that may block. But only
/// async code has a cooperative budget, which is below 256 and can be exhausted.
fn is_in_async_code() -> bool {
    (0..256).any(|_| tokio::task::consume_budget().now_or_never().is_none())
}
