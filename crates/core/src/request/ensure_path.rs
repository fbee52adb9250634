//! Creating a node and its missing ancestors.

use zk_recipes_connection::operation::{OperationContext, ensure_path};
use zk_recipes_connection::proto::NodeKind;

use super::macros::request;
use crate::{Result, ZPath};

/// Creates a node and its parents, with no data, unless they exist.
///
/// An error says [`may_have_applied`](crate::Error::may_have_applied) if any of them may have been
/// created.
#[must_use = "requests do nothing unless awaited"]
pub struct EnsurePath {
    operation: OperationContext,
    path: Result<ZPath>,
    kind: NodeKind,
}

request!("ensure_path": EnsurePath -> ());

impl EnsurePath {
    pub(crate) fn new(operation: OperationContext, path: Result<ZPath>) -> Self {
        Self { operation, path, kind: NodeKind::Persistent }
    }

    /// Makes the missing nodes containers, which the server deletes when their last child is
    /// deleted. On ZooKeeper 3.4 they are persistent anyway.
    pub fn containers(self) -> Self {
        Self { kind: NodeKind::Container, ..self }
    }

    async fn run(&mut self) -> Result<()> {
        ensure_path(&mut self.operation, &self.path, self.kind).await
    }
}
