//! Nodes that have a random prefix in their name, by which their creator can find them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use zk_recipes_types::{Result, ZPath};

use super::background_delete::{WriteDependencies, ignore_missing_node};
use super::client_context::ClientContext;
use super::context::OperationContext;
use crate::proto::{Create, Delete, NodeKind, Request};
use crate::runtime::time;

/// `path` with a fresh prefix before its name.
pub(super) fn add_prefix(path: &ZPath) -> Result<ZPath> {
    let parent = path.parent().unwrap_or_else(ZPath::root);
    parent.child(format!("_c_{}-{}", time::uuid(), path.name()))
}

/// When dropped, deletes what a protected create has created, unless its caller knows the outcome.
pub(super) struct DeleteIfAbandoned(Option<Box<(ClientContext, Create)>>);

impl DeleteIfAbandoned {
    pub(super) fn new(context: &ClientContext, node: &mut Create) -> Self {
        // Only an ephemeral node goes with the session that created it.
        let is_ephemeral = node.kind == NodeKind::Ephemeral;
        let context = if is_ephemeral { context.clone() } else { context.in_session(None) };
        node.was_sent = Some(Arc::default());
        Self(Some(Box::new((context, node.clone()))))
    }

    pub(super) fn cancel(mut self) {
        self.0 = None;
    }
}

impl Drop for DeleteIfAbandoned {
    fn drop(&mut self) {
        let Some((context, node)) = self.0.take().map(|parts| *parts) else { return };
        context.delete_in_background(
            "delete the abandoned node",
            node.path.clone(),
            WriteDependencies::NOTHING,
            |operation| async move { ignore_missing_node(delete_if_created(operation, &node).await) },
        );
    }
}

async fn delete_if_created(mut operation: OperationContext, node: &Create) -> Result<()> {
    // The create may be on its way out just now. Only the connection's thread can tell, so go there.
    tokio::task::yield_now().await;
    if !node.was_sent.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
        return Ok(());
    }
    let parent = node.path.parent().unwrap_or_else(ZPath::root);
    operation.path = Some(node.path.clone());
    // No other node can have this name.
    operation.is_idempotent = true;
    // The barrier puts a create that was still on its way through another server ahead of the listing.
    operation.barrier().await?;
    for name in operation.send(Request::GetChildren(parent.clone())).await?.children()?.0 {
        if name.starts_with(node.protection_prefix()) {
            let delete = Delete { path: parent.child(name)?, version: None, if_exists: true };
            operation.send(Request::Delete(delete)).await?;
        }
    }
    Ok(())
}
