//! Creating a node.

use std::sync::Arc;

use futures_util::FutureExt;
use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{Error, ErrorKind, Result, Stat, ZPath};

use super::context::OperationContext;
use super::continuation::{is_no_node, send_with_continuation};
use super::new_node::NewNode;
use super::parents::create_parents;
use super::protected::{self, DeleteIfAbandoned};
use crate::proto::{Create, CreateSemantics, NodeKind, Reply, Request, SetData};

/// The methods of core's `Create` document these.
pub struct Creation {
    pub node: NewNode,
    pub parents: Option<NodeKind>,
    pub protected: bool,
    pub or_set: bool,
}

impl Creation {
    /// Returns the new node's path and stat.
    pub async fn run(&self, operation: &mut OperationContext) -> Result<(ZPath, Stat)> {
        // The node is dropped at the end of this block, so the pending future does not store it.
        let (guard, created) = {
            let mut node = self.prepare(operation)?;
            let guard =
                self.protected.then(|| DeleteIfAbandoned::new(&operation.context, &mut node));
            (guard, self.send(operation, node.into()))
        };
        let created = created.await;
        if let Some(guard) = guard
            && (created.is_ok() || !operation.may_have_applied)
        {
            guard.cancel();
        }
        let (path, stat) = created?.created()?;
        let path = operation.context.namespace.relative(&path);
        let another = || operation.fail(ErrorKind::Other, "the server named another path");
        Ok((path.ok_or_else(another)?, stat))
    }

    fn prepare(&self, operation: &mut OperationContext) -> Result<Create> {
        let Self { node, protected, or_set, .. } = self;
        let path = operation.resolve_path(&node.path)?;
        if *or_set && (*protected || node.sequential) {
            let cause = "`or_set` needs a name that is neither sequential nor protected";
            return Err(operation.fail(ErrorKind::InvalidArgument, cause));
        } else if path.is_root() || (*protected && path == operation.context.namespace) {
            return Err(operation.fail(ErrorKind::InvalidArgument, "the root cannot be created"));
        }
        let node = node.prepare(
            &operation.context,
            if *protected { protected::add_prefix(&path)? } else { path },
        )?;
        let semantics = match (*protected, *or_set || operation.is_idempotent) {
            (true, _) => CreateSemantics::Protected,
            (false, true) => CreateSemantics::EnsureData,
            (false, false) => CreateSemantics::Create,
        };
        // A protected ephemeral create is safe to retry: if the read-back does not find its UUID
        // prefix, the caller still needs the node.
        if *protected && node.kind == NodeKind::Ephemeral {
            operation.is_idempotent = true;
        }
        Ok(Create { semantics, ..node })
    }

    fn send<'a>(
        &self,
        operation: &'a mut OperationContext,
        node: Arc<Create>,
    ) -> impl Future<Output = Result<Reply>> + use<'a> {
        let Self { parents, or_set, .. } = self;
        let namespace = &operation.context.namespace;
        let is_in_namespace_root = !namespace.is_root()
            && node.path.parent().is_some_and(|parent| namespace.starts_with(&parent));
        let steps = Steps { parents: *parents, is_in_namespace_root, or_set: *or_set };
        let first = Request::Create(node.clone());
        let rest = move |operation, reply| steps.run(operation, node, reply);
        let has_steps = parents.is_some() || *or_set;
        if !has_steps && !is_in_namespace_root {
            return operation.send(first).left_future();
        }
        let options =
            if has_steps { operation.options() } else { operation.options_in_namespace() };
        let is_refused = |error_kind: Option<ErrorKind>| error_kind.is_some();
        send_with_continuation(
            operation,
            first,
            options,
            if *or_set { is_refused } else { is_no_node },
            rest,
        )
        .right_future()
    }
}

/// What a create does when the server refuses it.
#[derive(Clone, Copy)]
struct Steps {
    parents: Option<NodeKind>,
    /// Whether its parent is one of the namespace's own nodes, which are created in any case.
    is_in_namespace_root: bool,
    or_set: bool,
}

impl Steps {
    async fn run(
        mut self,
        mut operation: OperationContext,
        node: Arc<Create>,
        mut reply: Result<Reply>,
    ) -> Result<Reply> {
        loop {
            let parents =
                self.parents.or(self.is_in_namespace_root.then_some(NodeKind::Persistent));
            match (reply.as_ref().map_err(Error::kind), parents.zip(node.path.parent())) {
                (Err(ErrorKind::NoNode), Some((kind, parent))) => {
                    self.is_in_namespace_root = false;
                    create_parents(&mut operation, &parent, kind).await?;
                }
                (Err(ErrorKind::NodeExists), _) if self.or_set => {
                    let path = node.path.clone();
                    let data = node.data.clone();
                    let set =
                        operation.send(Request::Set(SetData { path, data, version: None })).await;
                    if !is_no_node(set.as_ref().err().map(Error::kind)) {
                        return Ok(Reply::Created(node.path.to_string(), set?.stat()?));
                    }
                }
                _ => return reply,
            }
            reply = operation.send(Request::Create(node.clone())).await;
        }
    }
}
