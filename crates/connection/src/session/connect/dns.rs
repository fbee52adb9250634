//! Host name lookups with a timeout.

use std::io;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::config::ConnectionConfig;
use crate::runtime::time;
use crate::transport::{Host, Transport};

const MIN_REPEAT_INTERVAL: Duration = Duration::from_millis(200);
const MAX_REPEAT_INTERVAL: Duration = Duration::from_secs(2);

/// Returns the endpoints of `host`, from the first lookup that completes.
///
/// An unanswered lookup is repeated several times within one session timeout, and `on_delay` is
/// called with the error so far. Earlier lookups continue, so a slow name server still succeeds.
pub(super) async fn resolve_host(
    transport: &dyn Transport,
    host: &Host,
    settings: &ConnectionConfig,
    on_delay: impl Fn(io::Error),
) -> io::Result<Vec<String>> {
    let repeat_interval =
        (settings.session_timeout / 5).clamp(MIN_REPEAT_INTERVAL, MAX_REPEAT_INTERVAL);
    let timeout = settings.session_timeout.max(settings.connection_timeout);
    let started_at = time::now();
    let mut lookups = FuturesUnordered::new();
    loop {
        lookups.push(transport.resolve(host));
        if let Some(result) = time::timeout(repeat_interval, lookups.next()).await.flatten() {
            return result;
        }
        let elapsed = time::elapsed_since(started_at);
        let message = format!("no reply to the DNS lookup after {elapsed:.1?}");
        let error = io::Error::new(io::ErrorKind::TimedOut, message);
        if elapsed >= timeout {
            return Err(error);
        }
        on_delay(error);
    }
}
