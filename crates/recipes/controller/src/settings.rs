//! The options of a controller.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_cache::{Cache, Znode};
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::GRACE_PERIOD;

use crate::schedule::BackoffBounds;

/// Maps a changed node of a secondary cache to the paths to run for.
pub(crate) type PathMapper = dyn Fn(&Znode) -> Result<Vec<ZPath>> + Send + Sync;

/// A cache of `Controller::also_on`.
#[derive(Clone)]
pub(crate) struct SecondaryCache {
    pub(crate) cache: Cache,
    pub(crate) mapper: Arc<PathMapper>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    /// The primary cache, for whose paths the function runs.
    pub(crate) cache: Cache,
    pub(crate) secondary_caches: Vec<SecondaryCache>,
    pub(crate) concurrency: usize,
    pub(crate) grace_period: Duration,
    pub(crate) backoff: BackoffBounds,
    #[cfg(feature = "leader")]
    pub(crate) latch: Option<zk_recipes_leader::LeaderLatch>,
}

impl Settings {
    pub(crate) fn new(cache: Cache) -> Self {
        Self {
            cache,
            secondary_caches: Vec::new(),
            concurrency: 1,
            grace_period: GRACE_PERIOD,
            backoff: BackoffBounds {
                min: Duration::from_millis(100),
                max: Duration::from_secs(60),
            },
            #[cfg(feature = "leader")]
            latch: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let BackoffBounds { min, max } = self.backoff;
        if self.concurrency == 0 {
            Err(self.invalid_argument_error("`concurrency` is 0, but must be at least 1"))
        } else if min.is_zero() || min > max {
            Err(self.invalid_argument_error(&format!(
                "`backoff` requires 0 < `shortest` <= `longest`, but found {min:?} and {max:?}"
            )))
        } else {
            Ok(())
        }
    }

    pub(crate) fn invalid_argument_error(&self, cause: &str) -> Error {
        Error::new(ErrorKind::InvalidArgument, "run the controller of", cause)
            .with_path(self.cache.path())
    }
}
