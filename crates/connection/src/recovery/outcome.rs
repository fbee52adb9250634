//! Finding out from the read-back whether each in-doubt write has applied. It does no I/O.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use zk_recipes_types::__private::StatFields;
use zk_recipes_types::{ErrorKind, SessionId, Stat, ZPath};

use super::in_doubt_write::{InDoubtWrite, StateAtDisconnect};
use super::read_back::ReadBack;
use super::stat_cache::{StatCache, ZxidHighWatermark, highest_zxid};
use crate::proto::{Create, CreateSemantics, Delete, NodeKind, SetAcl, SetData, WriteOpRef};

#[derive(Debug, PartialEq)]
pub(super) enum WriteOutcome {
    NotApplied,
    /// With the node as the write left it, unless the write is a delete.
    Applied(Option<(ZPath, Stat)>),
    /// With the error that a repeat of the write would get, if the read-back shows one.
    Unknown(Option<ErrorKind>),
    /// A protected create that may have made a node which cannot be used. It must not make a second.
    Unrepeatable,
}

const UNKNOWN: WriteOutcome = WriteOutcome::Unknown(None);

/// The in-doubt operations of one type on one node, in their order.
#[derive(Default)]
struct OpGroup<'a> {
    /// Each with the index of its write.
    ops: Vec<(usize, WriteOpRef<'a>)>,
    /// Whether any has an expected version or is part of a transaction, and so may have failed alone.
    has_conditional_op: bool,
    /// The position of the first operation that wrote the node's current value.
    first_match: OnceCell<Option<usize>>,
}

/// Everything from which outcomes are inferred.
pub(super) struct Evidence<'a> {
    pub(super) read_back: &'a ReadBack,
    pub(super) stat_cache: &'a StatCache,
    /// As it was at the disconnect.
    pub(super) high_watermark: ZxidHighWatermark,
    /// The session of the read-back.
    pub(super) session: Option<SessionId>,
    /// Whether the writes were sent in that session too. Otherwise they may still apply.
    pub(super) is_same_session: bool,
}

/// Returns the outcome of each of `writes`, which are in their send order.
pub(super) fn resolve_outcomes<'a>(
    evidence: &Evidence<'_>,
    writes: &'a [InDoubtWrite],
) -> Vec<WriteOutcome> {
    let mut groups = HashMap::<_, OpGroup<'_>>::new();
    for (index, write) in writes.iter().enumerate() {
        for write_op in write.request.write_ops() {
            if write.state != StateAtDisconnect::Throttled {
                let group = groups.entry(get_group_key(write_op)).or_default();
                group.has_conditional_op |=
                    write.request.is_transaction() || write_op.expected_version().is_some();
                group.ops.push((index, write_op));
            }
        }
    }
    let resolve_write = |(index, write): (usize, &'a InDoubtWrite)| {
        if write.state == StateAtDisconnect::Throttled {
            return WriteOutcome::NotApplied;
        }
        let mut op_outcomes = write.observable_ops().map(|write_op| {
            evidence.resolve_op(write_op, index, &groups[&get_group_key(write_op)])
        });
        // The results of a transaction cannot be reconstructed, so it is never reported as applied.
        let outcome = if write.request.is_transaction() {
            op_outcomes.find(|outcome| *outcome == WriteOutcome::NotApplied)
        } else {
            op_outcomes.next()
        };
        let can_be_unapplied =
            write.state != StateAtDisconnect::Applied && evidence.is_same_session;
        outcome
            .filter(|outcome| can_be_unapplied || *outcome != WriteOutcome::NotApplied)
            .unwrap_or(UNKNOWN)
    };
    writes.iter().enumerate().map(resolve_write).collect()
}

impl Evidence<'_> {
    fn resolve_op(
        &self,
        write_op: WriteOpRef<'_>,
        index: usize,
        group: &OpGroup<'_>,
    ) -> WriteOutcome {
        let path = write_op.path();
        match (write_op, self.read_back.stats.get(path)) {
            (WriteOpRef::Create(create), _) if create.semantics == CreateSemantics::Protected => {
                self.resolve_protected_create(create)
            }
            (WriteOpRef::Create(create), _) if create.sequential => {
                self.resolve_sequential_create(create)
            }
            (_, Some(None)) if self.was_always_missing(path) => WriteOutcome::NotApplied,
            (WriteOpRef::Delete(Delete { if_exists: true, .. }), Some(None)) => {
                WriteOutcome::Applied(None)
            }
            (_, Some(None)) => {
                WriteOutcome::Unknown(write_op.expected_version().map(|_| ErrorKind::NoNode))
            }
            (WriteOpRef::Create(_) | WriteOpRef::Delete(_), Some(Some(stat)))
                if self.precedes_writes(path, stat, stat.czxid()) =>
            {
                WriteOutcome::NotApplied
            }
            (WriteOpRef::Create(create), Some(Some(stat))) => {
                self.resolve_create(create, stat, group)
            }
            (WriteOpRef::Set(_) | WriteOpRef::SetAcl(_), Some(Some(stat))) => {
                self.resolve_set(write_op, stat, index, group)
            }
            _ => UNKNOWN,
        }
    }

    /// Whether `zxid`, which is a field of the node's current `stat`, is older than the in-doubt writes.
    fn precedes_writes(&self, path: &ZPath, stat: &Stat, zxid: i64) -> bool {
        let cached = self.stat_cache.get_same_node(path, stat);
        zxid <= self.high_watermark.received
            || cached.is_some_and(|cached| zxid <= highest_zxid(cached))
    }

    /// Whether the missing node at `path` has been missing since before the in-doubt writes.
    fn was_always_missing(&self, path: &ZPath) -> bool {
        let Some(parent) = path.parent() else { return false };
        match self.read_back.stats.get(&parent) {
            Some(Some(stat)) => {
                let cached = self.stat_cache.get_same_node(&parent, stat);
                self.precedes_writes(&parent, stat, stat.pzxid())
                    || cached.map(get_doubled_deletion_count)
                        == Some(get_doubled_deletion_count(stat))
                    || self.precedes_writes(&parent, stat, stat.czxid())
                        && has_never_lost_a_child(&parent, stat)
            }
            Some(None) => self.was_always_missing(&parent),
            None => false,
        }
    }

    /// The name of the node is not known, so only an unchanged parent shows anything.
    fn resolve_sequential_create(&self, create: &Create) -> WriteOutcome {
        let has_no_new_child =
            create.path.parent().is_some_and(|parent| match self.read_back.stats.get(&parent) {
                Some(Some(stat)) => self.precedes_writes(&parent, stat, stat.pzxid()),
                Some(None) => self.was_always_missing(&parent),
                None => false,
            });
        if has_no_new_child { WriteOutcome::NotApplied } else { UNKNOWN }
    }

    /// The node exists with `stat`, and may be newer than the create. Equal data does not show who
    /// created it, since two clients can race to write the same data.
    fn resolve_create(&self, create: &Create, stat: &Stat, group: &OpGroup<'_>) -> WriteOutcome {
        let expected_owner = self.get_expected_owner(create);
        let has_expected_owner = stat.ephemeral_owner() == expected_owner;
        let is_only_create =
            group.ops.len() == 1 && !self.stat_cache.was_created_in_transaction(&create.path);
        let has_written_data =
            self.has_written_value(WriteOpRef::Create(create), stat) == Some(true);
        let stat = match create.semantics {
            CreateSemantics::EnsureExists => *stat,
            CreateSemantics::EnsureData if has_expected_owner && has_written_data => *stat,
            _ if expected_owner.is_some() && has_expected_owner && is_only_create => {
                create.initial_stat(Some(*stat), expected_owner)
            }
            CreateSemantics::Create => return WriteOutcome::Unknown(Some(ErrorKind::NodeExists)),
            _ => return UNKNOWN,
        };
        WriteOutcome::Applied(Some((create.path.clone(), stat)))
    }

    fn resolve_protected_create(&self, create: &Create) -> WriteOutcome {
        if let Some(path) = self.read_back.find_protected_node(create) {
            let expected_owner = self.get_expected_owner(create);
            return match self.read_back.stats.get(&path) {
                Some(Some(stat)) if stat.ephemeral_owner() == expected_owner => {
                    WriteOutcome::Applied(Some((
                        path,
                        create.initial_stat(Some(*stat), expected_owner),
                    )))
                }
                Some(None) => UNKNOWN,
                _ => WriteOutcome::Unrepeatable,
            };
        }
        let parent = create.path.parent().unwrap_or_else(ZPath::root);
        match (self.read_back.children.get(&parent), self.read_back.stats.get(&parent)) {
            (Some((_, stat)), _) if has_never_lost_a_child(&parent, stat) => {
                WriteOutcome::NotApplied
            }
            (Some(_), _) | (_, Some(None)) if self.was_always_missing(&create.path) => {
                WriteOutcome::NotApplied
            }
            (Some(_), _) | (_, Some(None)) => UNKNOWN,
            _ => WriteOutcome::Unrepeatable,
        }
    }

    fn get_expected_owner(&self, create: &Create) -> Option<SessionId> {
        self.session.filter(|_| create.kind == NodeKind::Ephemeral)
    }

    /// A set of the node's data or of its ACL. Each increments one of the versions in `stat`.
    fn resolve_set(
        &self,
        set: WriteOpRef<'_>,
        stat: &Stat,
        index: usize,
        group: &OpGroup<'_>,
    ) -> WriteOutcome {
        let path = set.path();
        let sets_data = matches!(set, WriteOpRef::Set(_));
        if sets_data && self.precedes_writes(path, stat, stat.mzxid()) {
            return WriteOutcome::NotApplied;
        }
        let unknown = WriteOutcome::Unknown(set.expected_version().map(|_| ErrorKind::BadVersion));
        if !self.precedes_writes(path, stat, stat.czxid()) {
            // The set may have applied to an earlier node at this path.
            return unknown;
        }

        let get_version = if sets_data { Stat::version } else { Stat::aversion };
        let cached = self.stat_cache.get_same_node(path, stat);
        let count_sets_since = |version: i32| get_version(stat).wrapping_sub(version);
        let set_count = count_sets_since(cached.map_or(0, get_version)).cast_unsigned();
        // How many of those sets can be this one.
        let candidate_count = set.expected_version().map_or(set_count, |expected| {
            count_sets_since(expected).max(0).cast_unsigned().min(set_count)
        });
        let has_written_value = self.has_written_value(set, stat);
        if candidate_count == 0 || (candidate_count == 1 && has_written_value == Some(false)) {
            return WriteOutcome::NotApplied;
        } else if group.has_conditional_op {
            return unknown;
        }

        // If the node has the value of our n-th set, and n sets have applied, they are our first n. If an
        // earlier set of ours wrote the same value, other clients' sets could make up the difference.
        let is_match =
            |(_, set): &(usize, WriteOpRef<'_>)| self.has_written_value(*set, stat) == Some(true);
        if let Some(cached) = cached
            && let Some(last_applied_index) =
                *group.first_match.get_or_init(|| group.ops.iter().position(is_match))
            && set_count as usize == last_applied_index + 1
        {
            let position = group.ops.partition_point(|(other, _)| *other < index);
            if position > last_applied_index {
                return WriteOutcome::NotApplied;
            }
            let version = get_version(cached).wrapping_add(position as i32 + 1);
            return WriteOutcome::Applied(Some((
                path.clone(),
                reconstruct_stat(set, stat, version),
            )));
        }

        // The node's latest stat may have been received without being cached, as a subscription's is.
        // The version count then proves nothing, and the only set is recognized by its value.
        let may_have_uncached_stat = self.high_watermark.uncached
            >= cached.map_or(stat.czxid(), |cached| cached.mzxid() + 1);
        if sets_data
            && may_have_uncached_stat
            && group.ops.len() == 1
            && has_written_value == Some(true)
        {
            return WriteOutcome::Applied(Some((path.clone(), *stat)));
        }
        unknown
    }

    /// Whether the node had the value of `write_op` when it had `stat`, or `None` if that is not known.
    fn has_written_value(&self, write_op: WriteOpRef<'_>, stat: &Stat) -> Option<bool> {
        match write_op {
            WriteOpRef::Set(SetData { path, data, .. })
            | WriteOpRef::Create(Create { path, data, .. }) => {
                if stat.data_length() != data.len() {
                    return Some(false);
                }
                let (stored, stat_at_read) = self.read_back.data.get(path)?;
                (stat_at_read.mzxid() == stat.mzxid()).then(|| stored[..] == data[..])
            }
            // The server rewrites some ACLs, so a difference proves nothing.
            WriteOpRef::SetAcl(SetAcl { path, acl, .. }) => {
                let (stored, stat_at_read) = self.read_back.acls.get(path)?;
                (stat_at_read.aversion() == stat.aversion() && stored[..] == acl[..])
                    .then_some(true)
            }
            _ => None,
        }
    }
}

fn get_group_key(write_op: WriteOpRef<'_>) -> (&ZPath, Discriminant<WriteOpRef<'_>>) {
    (write_op.path(), discriminant(&write_op))
}

/// The stat that `set` returned, from the node's `current` stat and the `version` that `set` gave it.
fn reconstruct_stat(set: WriteOpRef<'_>, current: &Stat, version: i32) -> Stat {
    let fields = StatFields::of(current);
    let fields = match set {
        WriteOpRef::Set(set) => {
            StatFields { version, data_length: set.data.len() as i32, ..fields }
        }
        _ => StatFields { aversion: version, ..fields },
    };
    fields.into_stat()
}

/// Twice the number of children that have ever been deleted: each create and each delete of a child
/// increments `cversion`.
fn get_doubled_deletion_count(stat: &Stat) -> i32 {
    stat.cversion().wrapping_sub(stat.num_children() as i32)
}

/// A server starts with nodes that no `cversion` counts: one below the root, and a number that depends
/// on its release below `/zookeeper`.
fn has_never_lost_a_child(path: &ZPath, stat: &Stat) -> bool {
    *path != "/zookeeper" && get_doubled_deletion_count(stat) == if path.is_root() { -2 } else { 0 }
}
