//! Adding items to a queue.
//!
//! `put` creates the item nodes. `ordering` keeps pipelined puts in call order when some must be
//! retried. `sequence_repair` handles a sequence counter that is behind the items, or exhausted.

mod ordering;
mod put;
mod sequence_repair;

pub(crate) use self::put::Producer;
