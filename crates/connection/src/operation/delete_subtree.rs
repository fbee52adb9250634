//! Deleting everything below a node.

use futures_util::future::join_all;
use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{ErrorKind, Result, ZPath};

use super::context::OperationContext;
use crate::proto::{Delete, Request};

/// How many deletes are made at once.
const MAX_CONCURRENT_DELETES: usize = 256;

/// Deletes what is below `root`, a path on the server. Nodes created meanwhile may be left.
pub(super) async fn delete_descendants(
    operation: &mut OperationContext,
    root: &ZPath,
) -> Result<()> {
    let mut parents = vec![root.clone()];
    let mut listed = 0;
    while let Some(parent) = parents.get(listed).cloned() {
        listed += 1;
        let names = match operation.clone().send(Request::GetChildren(parent.clone())).await {
            Err(error) if error.kind() == ErrorKind::NoNode => continue,
            names => names?.children()?.0,
        };
        let children = names.iter().map(|name| parent.child(name)).collect::<Result<Vec<_>>>()?;
        parents.extend(delete_leaves(operation, &children).await?);
    }
    parents.reverse();
    parents.pop();
    delete_leaves(operation, &parents).await.map(drop)
}

/// Deletes the nodes in order, and returns those that have children.
async fn delete_leaves(operation: &mut OperationContext, paths: &[ZPath]) -> Result<Vec<ZPath>> {
    let mut parents = Vec::new();
    for paths in paths.chunks(MAX_CONCURRENT_DELETES) {
        // Each has an operation context of its own, so that each is retried by itself.
        let deletes = paths.iter().map(|path| {
            let mut operation = operation.clone();
            let delete = Delete { path: path.clone(), version: None, if_exists: true };
            operation.path = operation.context.namespace.relative(path.as_str());
            async move { operation.send(Request::Delete(delete)).await }
        });
        let outcomes = join_all(deletes).await;
        operation.may_have_applied |=
            outcomes.iter().any(|o| o.as_ref().err().is_none_or(|e| e.may_have_applied()));
        for (path, outcome) in paths.iter().zip(outcomes) {
            match outcome {
                Err(error) if error.kind() == ErrorKind::NotEmpty => parents.push(path.clone()),
                Err(error) if error.kind() != ErrorKind::NoNode => {
                    return Err(error.with_may_have_applied(operation.may_have_applied));
                }
                _ => {}
            }
        }
    }
    Ok(parents)
}
