//! The validated options and the counters that all parts of one queue handle share.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::{Client, ZPath};
use zk_recipes_toolkit::ExactlyOnce;

use crate::format::QueueLayout;
use crate::stats::Counters;

/// The builder's methods document the options.
pub(crate) struct Settings {
    pub(crate) client: Client,
    /// The parent of the item nodes.
    pub(crate) queue_path: ZPath,
    pub(crate) layout: QueueLayout,
    pub(crate) exactly_once: Arc<ExactlyOnce>,
    /// Indexed by [`ClaimsPath`](crate::format::ClaimsPath).
    pub(crate) claims_paths: Vec<ZPath>,
    pub(crate) dead_letter_path: Option<ZPath>,
    /// Set if and only if `dead_letter_path` is.
    pub(crate) max_attempts: Option<u32>,
    pub(crate) tolerates_suspension: bool,
    pub(crate) min_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) grace_period: Duration,
    pub(crate) counters: Counters,
}
