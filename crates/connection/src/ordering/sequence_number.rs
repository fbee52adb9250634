//! Positions in the send order of one client.

/// The position of a write among all writes of a client.
#[derive(Clone, Copy, Debug)]
pub struct WriteSequence(pub(crate) u64);

impl WriteSequence {
    /// Before all writes.
    pub const START: Self = Self(0);
    /// After all writes.
    pub const END: Self = Self(u64::MAX);
}

/// The queue position of a request, which it keeps through every retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SequenceNumber {
    /// The request's own sequence, or that of the write that it continues.
    pub(crate) sequence: u64,
    /// Orders the continuation requests of one write. It is 0 for any other request.
    pub(crate) step: u64,
}
