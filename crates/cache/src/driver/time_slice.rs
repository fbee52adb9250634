//! Cooperative yielding during long computations.

use std::time::{Duration, Instant};

use zk_recipes_connection::time;

/// How long the driver runs before it yields to other tasks.
const SLICE_DURATION: Duration = Duration::from_millis(10);

pub(super) struct TimeSlice(Instant);

impl TimeSlice {
    pub(super) fn start() -> Self {
        Self(time::now())
    }

    pub(super) fn yield_if_expired(&mut self) -> impl Future<Output = ()> + use<> {
        let now = time::now();
        let is_expired = now - self.0 > SLICE_DURATION;
        if is_expired {
            self.0 = now;
        }
        async move {
            if is_expired {
                tokio::task::yield_now().await;
            }
        }
    }
}
