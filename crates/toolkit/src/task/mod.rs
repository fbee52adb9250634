//! The tasks of recipes: spawning, staleness detection and shutdown.

mod background_task;
mod close_timeout;
mod on_demand_worker;
mod shutdown;
mod spawn_eager;
mod staleness;
mod unpolled_timeout;

pub use self::background_task::{BackgroundTask, CloseSignal};
pub(crate) use self::close_timeout::wait_for_clean_up;
pub use self::on_demand_worker::{OnDemandWorker, WorkerGuard, WorkerState};
pub use self::shutdown::{Running, RunningTask};
pub use self::spawn_eager::spawn_eager;
pub use self::staleness::StalenessTracker;
pub use self::unpolled_timeout::restart_if_unpolled;
