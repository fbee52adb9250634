//! Which write waits for which. It does no I/O, and reads no clock.
//!
//! Every request has a `sequence_number`, which is its position in the send order. Two writes must
//! keep that order if their paths are related, which the `path_index` finds out. `write_order` tracks
//! the unfinished writes, so that a release can wait for the writes before it. `throttled_writes`
//! decides whether a throttled write can be retried without passing a later one.

mod path_index;
mod sequence_number;
mod throttled_writes;
mod write_order;

pub(crate) use self::path_index::{PathAccesses, PathIndex, collect_accesses};
pub(crate) use self::sequence_number::SequenceNumber;
pub use self::sequence_number::WriteSequence;
pub(crate) use self::throttled_writes::{RetryDecision, ThrottledWrites};
pub use self::write_order::WriteClass;
pub(crate) use self::write_order::WriteOrder;
