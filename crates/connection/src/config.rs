//! The options that a connection is started with.

use std::time::Duration;

/// How long any `close` or `release` waits. The promise is five seconds, and this leaves a margin.
pub const CLOSE_TIMEOUT: Duration = Duration::from_millis(4500);

/// The methods of the same names on `ClientBuilder` document these.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct ConnectionConfig {
    pub session_timeout: Duration,
    pub connection_timeout: Duration,
    pub max_request_size: usize,
    pub max_path_depth: usize,
    pub allow_read_only: bool,
    pub one_shot_watches: bool,
    pub ensemble_name: String,
}
