//! Time, threads, tasks and wakers. Nothing here knows ZooKeeper.

mod instant_cell;
mod spawn;
mod stall_detector;
pub mod time;
mod waker;
pub mod watch_channel;

pub(crate) use self::instant_cell::InstantCell;
pub(crate) use self::spawn::spawn_thread;
pub use self::spawn::{Spawner, own_runtime};
pub use self::stall_detector::StallDetector;
pub(crate) use self::waker::{PollOnWake, WakeFlag, wake_caller};
