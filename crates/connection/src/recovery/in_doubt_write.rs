//! One write that was unfinished when its connection broke.

use crate::ordering::SequenceNumber;
use crate::proto::{Create, CreateSemantics, Request, WriteOpRef};

/// How many operations of a transaction are read back. One that has not applied is enough.
const MAX_OPERATIONS_READ_BACK: usize = 4;

/// What was known of a write when the connection broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateAtDisconnect {
    Unanswered,
    /// It has applied, and only the reply to its follow-up request is lost.
    Applied,
    /// It was throttled, and it was not yet known whether a later write would overtake it.
    Throttled,
}

/// It is kept even if its caller has gone, since it affects the outcomes of other writes.
#[derive(Clone)]
pub(crate) struct InDoubtWrite {
    pub(crate) sequence_number: SequenceNumber,
    pub(crate) request: Request,
    pub(crate) state: StateAtDisconnect,
    /// Whether it may be sent again although it may have applied.
    pub(crate) is_idempotent: bool,
    /// Whether it may be sent again after a later write on a related path.
    pub(crate) allow_reordering: bool,
}

impl InDoubtWrite {
    /// Whether it is a later request of another write, and so has no position of its own.
    pub(super) fn is_continuation(&self) -> bool {
        self.sequence_number.step != 0
    }

    /// The operations whose nodes can show whether the write has applied.
    pub(super) fn observable_ops(&self) -> impl Iterator<Item = WriteOpRef<'_>> {
        let is_throttled = self.state == StateAtDisconnect::Throttled;
        let count = if is_throttled { 0 } else { MAX_OPERATIONS_READ_BACK };
        self.request.write_ops().filter(|write_op| write_op.changes_node()).take(count)
    }

    pub(super) fn as_protected_create(&self) -> Option<&Create> {
        match self.observable_ops().next()? {
            WriteOpRef::Create(create) if create.semantics == CreateSemantics::Protected => {
                Some(create)
            }
            _ => None,
        }
    }
}
