//! Reading and replacing a node's ACL.

use std::sync::Arc;

use zk_recipes_connection::ANY_VERSION;
use zk_recipes_connection::operation::OperationContext;
use zk_recipes_connection::proto::{self as wire, Request};

use super::macros::request;
use super::op::ANY_VERSION_ERROR;
use crate::{Acl, ErrorKind, Result, Stat, ZPath};

/// Reads a node's ACL and stat.
#[must_use = "requests do nothing unless awaited"]
pub struct GetAcl {
    pub(crate) operation: OperationContext,
    pub(crate) path: Result<ZPath>,
}

request!("get_acl": GetAcl -> (Vec<Acl>, Stat));

impl GetAcl {
    async fn run(&mut self) -> Result<(Vec<Acl>, Stat)> {
        let path = self.operation.resolve_path(&self.path)?;
        self.operation.send(Request::GetAcl(path)).await?.acl()
    }
}

/// Replaces a node's ACL, and returns its new stat. A lost reply is resolved as for a
/// [`Set`](super::Set).
#[must_use = "requests do nothing unless awaited"]
pub struct SetAcl {
    operation: OperationContext,
    path: Result<ZPath>,
    acl: Arc<[Acl]>,
    version: Option<i32>,
}

request!("set_acl": SetAcl -> Stat);

impl SetAcl {
    pub(crate) fn new(operation: OperationContext, path: Result<ZPath>, acl: Arc<[Acl]>) -> Self {
        Self { operation, path, acl, version: None }
    }

    /// Fails with [`BadVersion`](crate::ErrorKind::BadVersion) unless this is the node's
    /// [`aversion`](Stat::aversion). It must not be -1, which ZooKeeper treats as any version.
    pub fn version(self, aversion: i32) -> Self {
        Self { version: Some(aversion), ..self }
    }

    /// As [`Set::idempotent`](super::Set::idempotent).
    pub fn idempotent(mut self) -> Self {
        self.operation.is_idempotent = true;
        self
    }

    async fn run(&mut self) -> Result<Stat> {
        let path = self.operation.resolve_path(&self.path)?;
        let acl = self.acl.clone();
        if self.version == Some(ANY_VERSION) {
            return Err(self.operation.fail(ErrorKind::InvalidArgument, ANY_VERSION_ERROR));
        }
        self.operation
            .send(Request::SetAcl(wire::SetAcl { path, acl, version: self.version }))
            .await?
            .stat()
    }
}
