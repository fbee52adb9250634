//! Deciding from its outcome whether each in-doubt write is sent again, succeeds or fails.

use std::sync::Arc;

use zk_recipes_types::{Error, ErrorKind, SessionId, Stat, ZPath};

use super::in_doubt_write::InDoubtWrite;
use super::outcome::{Evidence, WriteOutcome, resolve_outcomes};
use super::read_back::ReadBack;
use super::stat_cache::{StatCache, ZxidHighWatermark};
use crate::ordering::{PathIndex, SequenceNumber, collect_accesses};
use crate::proto::{NodeKind, ObservedStat, WriteOpRef};

/// What the scheduler does with one in-doubt write.
#[derive(Debug)]
pub(crate) struct Resolution {
    pub(crate) sequence_number: SequenceNumber,
    pub(crate) action: Action,
    /// Whether the attempt that was in flight has applied, or may have.
    pub(crate) may_have_applied: bool,
}

#[derive(Debug)]
pub(crate) enum Action {
    Resend,
    /// With the node as the write left it, unless the write is a delete.
    Succeed(Option<(ZPath, Stat)>),
    Fail(Error),
}

/// The in-doubt writes that one TCP connection passes to the next. Those that still have a caller are
/// also in the request queue, from which nothing is sent until they are resolved.
#[derive(Default)]
pub(crate) struct InDoubtWrites {
    pub(crate) stat_cache: StatCache,
    /// In their send order.
    writes: Arc<[InDoubtWrite]>,
    /// The session that they were sent in.
    session: Option<SessionId>,
    /// As it was at the disconnect.
    high_watermark: ZxidHighWatermark,
}

impl InDoubtWrites {
    pub(crate) fn get_unresolved(&self) -> Option<Arc<[InDoubtWrite]>> {
        (!self.writes.is_empty()).then(|| self.writes.clone())
    }

    /// Stores the `writes` that were in flight in `session`. A connection sends no queued request before it has
    /// resolved the earlier ones, so either those or `writes` are empty.
    pub(crate) fn handle_disconnect(&mut self, mut writes: Vec<InDoubtWrite>, session: SessionId) {
        if !writes.is_empty() {
            writes.sort_by_key(|write| write.sequence_number);
            self.writes = writes.into();
            self.session = Some(session);
            self.high_watermark = self.stat_cache.high_watermark;
        }
    }

    /// Resolves the writes without a read-back, since no read barrier fences those of an ended session.
    /// Protected creates stay unresolved: their nodes can still be found by name.
    pub(crate) fn handle_session_loss(
        &mut self,
        is_queued: impl Fn(SequenceNumber) -> bool,
    ) -> Vec<Resolution> {
        self.stat_cache.high_watermark = ZxidHighWatermark::default();
        let (protected_creates, others): (Vec<_>, Vec<_>) =
            self.writes.iter().cloned().partition(|write| write.as_protected_create().is_some());
        self.writes = others.into();
        let resolutions = self.resolve(&ReadBack::default(), None, is_queued);
        self.writes = protected_creates.into();
        resolutions
    }

    /// Resolves all writes from a `read_back` that was made in `session`, from the last to the first.
    /// `is_queued` returns whether a write is still in the request queue. Only such a write is sent again.
    pub(crate) fn resolve(
        &mut self,
        read_back: &ReadBack,
        session: Option<SessionId>,
        is_queued: impl Fn(SequenceNumber) -> bool,
    ) -> Vec<Resolution> {
        let writes = std::mem::take(&mut self.writes);
        let evidence = Evidence {
            read_back,
            stat_cache: &self.stat_cache,
            high_watermark: self.high_watermark,
            session,
            is_same_session: self.session == session,
        };
        let outcomes = resolve_outcomes(&evidence, &writes);

        // A write that is sent again must not come after a later write that has, or may have, applied.
        let mut later_writes = PathIndex::default();
        let mut resolutions = Vec::with_capacity(writes.len());
        for (write, outcome) in writes.iter().zip(outcomes).rev() {
            let InDoubtWrite { sequence_number, request, .. } = write;
            let accesses = collect_accesses(request.write_ops());
            let is_overtaken = !write.is_continuation()
                && !write.allow_reordering
                && later_writes
                    .find_conflicts(&accesses, sequence_number.sequence..u64::MAX)
                    .next()
                    .is_some();
            let can_resend = is_queued(*sequence_number) && !is_overtaken;
            let may_have_applied = outcome != WriteOutcome::NotApplied;
            let action = match outcome {
                WriteOutcome::NotApplied if can_resend => Action::Resend,
                WriteOutcome::Unknown(_) if can_resend && write.is_idempotent => Action::Resend,
                WriteOutcome::Applied(node) => Action::Succeed(node),
                WriteOutcome::NotApplied => {
                    Action::Fail(overtaken_error(ErrorKind::ConnectionLoss))
                }
                WriteOutcome::Unknown(kind) => Action::Fail(unknown_outcome_error(kind)),
                WriteOutcome::Unrepeatable => Action::Fail(unknown_outcome_error(None)),
            };
            if may_have_applied && !matches!(action, Action::Resend) {
                if !write.is_continuation() {
                    later_writes.insert(sequence_number.sequence, accesses);
                }
                if request.is_transaction() {
                    self.record_ephemeral_creates(request.write_ops());
                }
            }
            resolutions.push(Resolution {
                sequence_number: *sequence_number,
                action,
                may_have_applied,
            });
        }
        for (path, stat) in &read_back.stats {
            if let Some(stat) = stat {
                self.stat_cache.record_stat(ObservedStat::Node(path, stat));
            }
        }
        resolutions
    }

    /// A later create of the same path must not take such a node for its own.
    fn record_ephemeral_creates<'a>(&mut self, write_ops: impl Iterator<Item = WriteOpRef<'a>>) {
        for write_op in write_ops {
            if matches!(write_op, WriteOpRef::Create(create) if create.kind == NodeKind::Ephemeral)
            {
                self.stat_cache.record_stat(ObservedStat::CreatedInTransaction(write_op.path()));
            }
        }
    }
}

/// The error for a write that has not applied, and can no longer apply in order.
pub(crate) fn overtaken_error(kind: ErrorKind) -> Error {
    let failure = if kind == ErrorKind::Throttled {
        "the server is overloaded"
    } else {
        "the connection broke"
    };
    let cause = format!("{failure}, and a retry would come after a later write on a related path");
    Error::new(kind, "send", cause)
}

fn unknown_outcome_error(kind: Option<ErrorKind>) -> Error {
    let node_state = match kind {
        Some(ErrorKind::NodeExists) => ", and the node exists now",
        Some(ErrorKind::NoNode) => ", and the node does not exist now",
        Some(ErrorKind::BadVersion) => ", and the node has another version now",
        _ => "",
    };
    let cause = format!("the connection broke before the reply came{node_state}");
    Error::new(kind.unwrap_or(ErrorKind::ConnectionLoss), "send", cause)
}
