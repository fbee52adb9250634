//! The writes that create the namespace if they find it missing.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use zk_recipes_types::Result;

use super::context::OperationContext;
use super::continuation::{is_no_node, send_with_continuation};
use super::parents::{create_parents, node_exists};
use crate::proto::{NodeKind, Reply, Request};

/// Sends a set or a transaction.
pub fn send_write(
    operation: &mut OperationContext,
    write: Request,
) -> impl Future<Output = Result<Reply>> {
    let may_need_namespace = match &write {
        Request::Set(set) => set.path == operation.context.namespace,
        _ => !operation.context.namespace.is_root(),
    };
    if !may_need_namespace {
        return operation.send(write).left_future();
    }
    let first = write.clone();
    let options = operation.options_in_namespace();
    let rest = |mut operation: OperationContext, first_reply: Result<Reply>| async move {
        let namespace = operation.context.namespace.clone();
        let is_missing =
            matches!(write, Request::Set(_)) || !node_exists(&mut operation, &namespace).await?;
        if is_missing {
            create_parents(&mut operation, &namespace, NodeKind::Persistent).await?;
        }
        operation.context.namespace_exists.store(true, Relaxed);
        if is_missing { operation.send(write).await } else { first_reply }
    };
    send_with_continuation(operation, first, options, is_no_node, rest).right_future()
}
