//! The timeout of a `close` or a `release`.

use zk_recipes_connection::CLOSE_TIMEOUT;
use zk_recipes_connection::time;
use zk_recipes_core::{Error, ErrorKind, Result};

/// Waits at most `CLOSE_TIMEOUT` for `clean_up`, which continues in the background after the timeout.
pub(crate) async fn wait_for_clean_up(
    operation: &'static str,
    clean_up: impl Future<Output = Result<()>>,
) -> Result<()> {
    let started_at = time::now();
    time::timeout(CLOSE_TIMEOUT, clean_up).await.unwrap_or_else(|| {
        let cause = format!(
            "no server confirmed the clean-up within {:.1?}; it continues in the background",
            time::elapsed_since(started_at)
        );
        Err(Error::new(ErrorKind::ConnectionLoss, operation, cause).with_may_have_applied(true))
    })
}
