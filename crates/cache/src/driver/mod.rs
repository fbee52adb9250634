//! The task that connects the engine to the watch subscription, the clock and the publisher.

mod lag_tracker;
mod read_results;
mod task;
mod time_slice;

pub(crate) use self::task::{Driver, DriverCommands};
