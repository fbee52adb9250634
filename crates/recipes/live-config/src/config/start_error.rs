//! The error of a start without a valid value.

use std::fmt;

use zk_recipes_core::{Error, Result};

use super::handle::SharedState;
use crate::LiveConfig;

/// There was no valid value to start with. The configuration is followed until this is dropped.
pub struct ConfigStartError<T> {
    pub(crate) error: Error,
    pub(crate) shared: Option<Box<SharedState<T>>>,
}

impl<T> ConfigStartError<T> {
    /// The cause.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Waits until there is a valid value, however long that takes.
    ///
    /// ```no_run
    /// # use zk_recipes_live_config::LiveConfig;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let limit = match LiveConfig::<u32>::builder(&client, "/limit").start().await {
    ///     Ok(limit) => limit,
    ///     Err(error) => {
    ///         eprintln!("waiting for a repair: {error}");
    ///         error.repaired().await?
    ///     }
    /// };
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the error is permanent: the path is invalid, or the client has stopped.
    pub async fn repaired(self) -> Result<LiveConfig<T>> {
        LiveConfig::wait_for_first_value(*self.shared.ok_or(self.error)?).await
    }
}

impl<T> From<ConfigStartError<T>> for Error {
    fn from(start: ConfigStartError<T>) -> Self {
        start.error
    }
}

/// Wraps a permanent error, which [`repaired`](ConfigStartError::repaired) returns immediately.
impl<T> From<Error> for ConfigStartError<T> {
    fn from(error: Error) -> Self {
        Self { error, shared: None }
    }
}

impl<T> fmt::Display for ConfigStartError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for ConfigStartError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for ConfigStartError<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
