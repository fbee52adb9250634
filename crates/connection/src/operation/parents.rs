//! Creating the nodes above a node.

use zk_recipes_types::{Error, ErrorKind, Result, ZPath};

use super::context::OperationContext;
use super::continuation::send_with_continuation;
use super::new_node::NewNode;
use crate::proto::{Create, CreateSemantics, NodeKind, Reply, Request};

/// Creates a node and its parents, unless they exist.
pub async fn ensure_path(
    operation: &mut OperationContext,
    path: &Result<ZPath>,
    kind: NodeKind,
) -> Result<()> {
    let path = operation.resolve_path(path)?;
    if path.is_root() {
        return Ok(());
    }
    operation.is_idempotent = true;
    let is_needed = |error_kind: Option<ErrorKind>| {
        error_kind.is_some_and(|kind| kind != ErrorKind::NodeExists)
    };
    let first = build_ensure_request(operation, &path, kind)?;
    let options = operation.options();
    let rest = move |mut operation: OperationContext, reply| async move {
        create_path(&mut operation, &path, kind, Some(reply)).await?;
        Err(operation.fail(ErrorKind::NodeExists, "the path exists now"))
    };
    match send_with_continuation(operation, first, options, is_needed, rest).await {
        Err(error) if error.kind() != ErrorKind::NodeExists => Err(error),
        _ => Ok(()),
    }
}

/// The namespace's own nodes are always persistent.
fn build_ensure_request(
    operation: &OperationContext,
    path: &ZPath,
    kind: NodeKind,
) -> Result<Request> {
    let mut node = NewNode::new("/", b"", false);
    node.kind =
        if operation.context.namespace.starts_with(path) { NodeKind::Persistent } else { kind };
    Ok(Request::Create(
        Create {
            semantics: CreateSemantics::EnsureExists,
            ..node.prepare(&operation.context, path.clone())?
        }
        .into(),
    ))
}

/// Creates a path that this operation's write needs. That does not count as a part of the write.
pub(super) async fn create_parents(
    operation: &mut OperationContext,
    path: &ZPath,
    kind: NodeKind,
) -> Result<()> {
    let mut steps = operation.clone();
    steps.is_idempotent = true;
    let created = create_path(&mut steps, path, kind, None).await;
    created.map_err(|error| error.with_may_have_applied(operation.may_have_applied))
}

/// Creates a path as the server knows it. `reply` is that to its own create, if one has been sent.
///
/// It tries the deepest node first, since the client may have no permissions near the root.
async fn create_path(
    operation: &mut OperationContext,
    path: &ZPath,
    mut kind: NodeKind,
    mut reply: Option<Result<Reply>>,
) -> Result<()> {
    let mut missing = vec![path.clone()];
    while let Some(path) = missing.pop() {
        let Some(parent) = path.parent() else { continue };
        if let Some(write_guard) = &operation.write_guard {
            write_guard.register_create(&path);
        }
        let created = match reply.take() {
            Some(reply) => reply,
            None => {
                let node = build_ensure_request(operation, &path, kind)
                    .map_err(|e| e.with_may_have_applied(operation.may_have_applied))?;
                operation.send(node).await
            }
        };
        match created.as_ref().map_err(Error::kind) {
            Ok(_) => operation.may_have_applied = true,
            Err(ErrorKind::NodeExists) => {}
            Err(ErrorKind::NoNode) => missing.extend([path, parent]),
            Err(ErrorKind::Unsupported) if kind == NodeKind::Container => {
                kind = NodeKind::Persistent;
                missing.push(path);
            }
            // The server checks the permission to create before it looks for the node.
            Err(ErrorKind::NoAuth) if node_exists(operation, &path).await? => {}
            Err(_) => return created.map(drop),
        }
    }
    Ok(())
}

pub(super) async fn node_exists(operation: &mut OperationContext, path: &ZPath) -> Result<bool> {
    match operation.send(Request::Exists(path.clone())).await {
        // On 3.9 that is the answer for a node that exists and may not be read.
        Err(error) if error.kind() == ErrorKind::NoAuth => Ok(true),
        stat => Ok(stat?.found()?.is_some()),
    }
}
