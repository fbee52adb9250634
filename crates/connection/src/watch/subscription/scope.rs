//! Which changes a subscription needs, and so which watches it gets.

/// How far a subscription reaches below its path, where the server has persistent watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchScope {
    /// The node alone. Its watch is not recursive.
    Node,
    /// The node and its list of children. Its watch is not recursive.
    ChildList,
    /// Each node down to this depth. One recursive watch brings the notifications of all depths.
    Subtree(usize),
    /// The node, and each node that the subscription reads, down to this depth. Each has a watch of its own
    /// that is not recursive, from before its first read until a read finds it missing.
    EachNode(usize),
}

impl WatchScope {
    pub(crate) fn depth(self) -> usize {
        match self {
            Self::Node => 0,
            Self::ChildList => 1,
            Self::Subtree(depth) | Self::EachNode(depth) => depth,
        }
    }

    pub(crate) fn is_recursive(self) -> bool {
        matches!(self, Self::Subtree(_))
    }
}
