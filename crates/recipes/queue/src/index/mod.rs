//! A consumer's local index of a queue, which selects items without a request.
//!
//! `child_list` tracks the child names of one znode. `availability` derives from those names which items can be
//! delivered. `refresh` combines the two for the queue's znode and its claims paths, and decides when to list
//! them again.

mod availability;
mod child_list;
mod refresh;

pub(crate) use self::refresh::QueueIndex;
