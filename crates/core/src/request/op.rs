//! One write or check of a transaction.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_connection::ANY_VERSION;
use zk_recipes_connection::compression::deflate;
use zk_recipes_connection::operation::{ClientContext, NewNode};
use zk_recipes_connection::proto::{self as wire, NodeKind};
#[cfg(feature = "json")]
use zk_recipes_types::__private::encode_json_write;
use zk_recipes_types::__private::{ErrorExt, PathExt};

use crate::{Acl, Error, Result, ZPath};

/// The error message for a check or an ACL change that expects version -1.
pub(super) const ANY_VERSION_ERROR: &str =
    "`version` must not be -1, which ZooKeeper treats as any version; omit `version` for that";

/// One operation of a [`Transaction`](super::Transaction).
///
/// A method that does not fit the operation, such as `ephemeral` on a delete, makes the transaction
/// fail with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) before it is sent.
#[derive(Clone)]
#[must_use]
#[doc(alias = "CuratorOp")]
pub struct Op(OpKind);

#[derive(Clone)]
enum OpKind {
    Create(NewNode),
    Set { path: Result<ZPath>, data: Arc<[u8]>, version: Option<i32>, compressed: bool },
    Delete { path: Result<ZPath>, version: Option<i32> },
    Check { path: Result<ZPath>, version: Option<i32> },
}

impl Op {
    /// Creates a persistent node. Its parent must exist, or be created earlier in the transaction.
    ///
    /// On ZooKeeper 3.4 a transaction with any create is
    /// [`Unsupported`](crate::ErrorKind::Unsupported).
    pub fn create(path: impl AsRef<str>, data: impl AsRef<[u8]>) -> Self {
        Self(OpKind::Create(NewNode::new(path.as_ref(), data.as_ref(), false)))
    }

    /// Creates a node whose path is `prefix` followed by a sequence number.
    pub fn create_sequential(prefix: impl AsRef<str>, data: impl AsRef<[u8]>) -> Self {
        Self(OpKind::Create(NewNode::new(prefix.as_ref(), data.as_ref(), true)))
    }

    /// Replaces a node's data.
    pub fn set(path: impl AsRef<str>, data: impl AsRef<[u8]>) -> Self {
        let path = ZPath::new(path);
        let data = data.as_ref().into();
        Self(OpKind::Set { path, data, version: None, compressed: false })
    }

    /// As [`create`](Self::create), with a value as JSON.
    #[cfg(feature = "json")]
    pub fn create_json<T: serde::Serialize + ?Sized>(path: impl AsRef<str>, value: &T) -> Self {
        Self(OpKind::Create(NewNode::encoded(encode_json_write(path.as_ref(), value))))
    }

    /// As [`set`](Self::set), with a value as JSON.
    #[cfg(feature = "json")]
    pub fn set_json<T: serde::Serialize + ?Sized>(path: impl AsRef<str>, value: &T) -> Self {
        let (path, data) = encode_json_write(path.as_ref(), value);
        Self(OpKind::Set { path, data: data.into(), version: None, compressed: false })
    }

    /// Deletes a node.
    pub fn delete(path: impl AsRef<str>) -> Self {
        Self(OpKind::Delete { path: ZPath::new(path), version: None })
    }

    /// Writes nothing, but fails unless the node exists.
    pub fn check(path: impl AsRef<str>) -> Self {
        Self(OpKind::Check { path: ZPath::new(path), version: None })
    }

    /// Makes a set, a delete or a check fail unless the node has this version. For a check it must
    /// not be -1, which ZooKeeper treats as any version.
    pub fn version(mut self, expected: i32) -> Self {
        match &mut self.0 {
            OpKind::Create(_) => return self.reject_option("version"),
            OpKind::Set { version, .. }
            | OpKind::Delete { version, .. }
            | OpKind::Check { version, .. } => *version = Some(expected),
        }
        self
    }

    /// Makes a create or a set store its data with gzip.
    pub fn compressed(mut self) -> Self {
        if let OpKind::Set { compressed, .. } = &mut self.0 {
            *compressed = true;
            return self;
        }
        self.configure_create("compressed", |node| node.compressed = true)
    }

    /// As [`Create::ephemeral`](super::Create::ephemeral).
    pub fn ephemeral(self) -> Self {
        self.configure_create("ephemeral", |node| node.set_kind(NodeKind::Ephemeral))
    }

    /// As [`Create::container`](super::Create::container).
    pub fn container(self) -> Self {
        self.configure_create("container", |node| node.set_kind(NodeKind::Container))
    }

    /// As [`Create::ttl`](super::Create::ttl).
    pub fn ttl(self, ttl: Duration) -> Self {
        self.configure_create("ttl", |node| node.set_kind(NodeKind::Ttl(ttl)))
    }

    /// As [`Create::acl`](super::Create::acl).
    pub fn acl(self, acl: impl IntoIterator<Item = Acl>) -> Self {
        self.configure_create("acl", |node| node.acl = Some(acl.into_iter().collect()))
    }

    fn configure_create(mut self, method: &str, change: impl FnOnce(&mut NewNode)) -> Self {
        let OpKind::Create(node) = &mut self.0 else { return self.reject_option(method) };
        change(node);
        self
    }

    fn reject_option(self, method: &str) -> Self {
        let (operation, path) = self.name_and_path();
        let error = Error::invalid(
            operation,
            format!("the option `{method}` does not apply to `Op::{operation}`"),
        );
        let path = path.clone().and_then(|path| Err(error.with_path(path)));
        Self(OpKind::Check { path, version: None })
    }

    pub(super) fn name_and_path(&self) -> (&'static str, &Result<ZPath>) {
        match &self.0 {
            OpKind::Create(node) => ("create", &node.path),
            OpKind::Set { path, .. } => ("set", path),
            OpKind::Delete { path, .. } => ("delete", path),
            OpKind::Check { path, .. } => ("check", path),
        }
    }

    pub(crate) fn prepare(&self, context: &ClientContext) -> Result<wire::Write> {
        let path = context.namespace.resolve(&self.name_and_path().1.clone()?);
        Ok(match self.0.clone() {
            OpKind::Create(node) => wire::Write::Create(node.prepare(context, path)?),
            OpKind::Set { data, version, compressed, .. } => {
                let data = if compressed { deflate(&data)?.into() } else { data };
                wire::Write::Set(wire::SetData { path, data, version })
            }
            OpKind::Delete { version, .. } => {
                wire::Write::Delete(wire::Delete { path, version, if_exists: false })
            }
            OpKind::Check { version: Some(ANY_VERSION), path } => {
                return Err(Error::invalid("check", ANY_VERSION_ERROR).with_path(path?));
            }
            OpKind::Check { version, .. } => wire::Write::Check(path, version),
        })
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operation, path) = self.name_and_path();
        f.debug_tuple("Op").field(&operation).field(path).finish()
    }
}
