//! A node to be created, by itself or in a transaction.

use std::sync::Arc;

use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Acl, Error, Result, ZPath};

use super::client_context::ClientContext;
use crate::proto::compression::deflate;
use crate::proto::{Create, CreateSemantics, NodeKind};

/// A node as the caller describes it.
#[derive(Clone)]
pub struct NewNode {
    /// For a sequential node, the prefix and a `0`: the prefix alone need not be a valid path.
    pub path: Result<ZPath>,
    pub acl: Option<Arc<[Acl]>>,
    pub compressed: bool,
    pub sequential: bool,
    pub kind: NodeKind,
    data: Arc<[u8]>,
}

impl NewNode {
    pub fn new(path: &str, data: &[u8], sequential: bool) -> Self {
        let checked = if sequential { ZPath::new(format!("{path}0")) } else { ZPath::new(path) };
        let path = checked.map_err(|error| error.with_path(path));
        let data = data.into();
        let kind = NodeKind::Persistent;
        Self { path, acl: None, compressed: false, sequential, kind, data }
    }

    /// A node whose data was to be encoded. If that has failed, so does creating the node.
    pub fn encoded((path, data): (Result<ZPath>, Vec<u8>)) -> Self {
        Self { path, ..Self::new("/", &data, false) }
    }

    pub fn set_kind(&mut self, kind: NodeKind) {
        let cause = if self.kind != NodeKind::Persistent && self.kind != kind {
            "a node is only one of ephemeral, container and TTL"
        } else if self.sequential && kind == NodeKind::Container {
            "a container cannot be sequential"
        } else if matches!(kind, NodeKind::Ttl(ttl) if !(1..1 << 40).contains(&ttl.as_millis())) {
            "a TTL is between 1 ms and 34 years"
        } else {
            self.kind = kind;
            return;
        };
        if let Ok(path) = &self.path {
            self.path = Err(Error::invalid("create", cause).with_path(path));
        }
    }

    /// Makes it ready to send, at `path` as the server knows it.
    pub fn prepare(&self, context: &ClientContext, path: ZPath) -> Result<Create> {
        let data = if self.compressed { deflate(&self.data)?.into() } else { self.data.clone() };
        let acl = self.acl.clone().map_or_else(|| context.acl_for(&path), Ok)?;
        let kind = self.kind;
        let sequential = self.sequential;
        Ok(Create {
            path,
            data,
            acl,
            kind,
            sequential,
            semantics: CreateSemantics::Create,
            was_sent: None,
        })
    }
}
