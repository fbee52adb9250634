//! The queue of ephemeral sequential nodes that locks, elections and semaphores share.
//!
//! `queue` describes the parent znode and its lock predicate. Each `contender` is a child of it. An
//! `entry` owns one contender's node, and waits until the predicate grants it the lock.

mod contender;
mod entry;
mod participant;
mod queue;

pub use self::contender::{Admission, Contender};
pub use self::entry::Place;
pub use self::participant::Participant;
pub use self::queue::WaitingLine;
