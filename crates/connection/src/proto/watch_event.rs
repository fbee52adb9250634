//! Setting and removing the watch of a path, and what watches report.

#![allow(missing_docs)]

use std::any::Any;
use std::sync::Weak;

use zk_recipes_types::{Result, Stat, ZPath};

/// What happened to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Created,
    Deleted,
    /// Its data was set.
    Data,
    /// A child was created or deleted, and that may not be reported otherwise.
    Children,
}

/// The two modes of a persistent watch. A recursive one can stand in for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddWatchMode {
    Persistent,
    PersistentRecursive,
}

/// Whom a one-shot watch is for. A transport may forget one that has gone.
pub type Owner = Weak<dyn Any + Send + Sync>;

/// A node's stat, or `None` if it is missing.
pub type StatReply = Result<Option<Stat>>;

/// One step towards the watch that a path should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchStep {
    /// Adds a persistent watch, or makes a plain one recursive, with no change lost or repeated. The
    /// node's stat is read right behind it, if `with_stat` is set.
    Add { mode: AddWatchMode, with_stat: bool },
    /// Sets a one-shot watch that reports a set or the deletion of the node. It is refused if the
    /// node is missing or may not be read.
    AddOneShot,
    /// Reads the node's stat.
    Stat,
    /// Removes both kinds of watch. After its answer they report nothing, also if that is a refusal.
    Remove,
}

#[derive(Debug)]
pub enum WatchEvent {
    /// A step is over. It comes behind what the path's old watch has reported, and ahead of all that
    /// the new one does.
    Answered { path: ZPath, outcome: Result<()>, stat: Option<StatReply> },
    /// The persistent watch on `watched` reports a change of the node at `path`.
    Changed { watched: ZPath, kind: ChangeKind, path: String },
    /// A one-shot watch has fired: that of a read's owner, or else that of a step. An owner can be told once for
    /// each of its reads that have set the watch.
    Fired { owner: Option<Owner>, kind: ChangeKind, path: ZPath },
}
