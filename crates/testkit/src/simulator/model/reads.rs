//! Answering the requests that change nothing, from one server's tree.

use zk_recipes_connection::proto::{
    Read, ReadKind, ReadResult, Reply, Request, StatReply, server_error,
};
use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{Acl, ErrorKind, Permissions, Result, ZPath};

use super::acl::Caller;
use super::tree::{Node, Tree};
use super::version::Version;

pub struct Reader<'a> {
    pub tree: &'a Tree,
    pub caller: &'a Caller,
    pub version: Version,
}

impl Reader<'_> {
    /// The reply to a read. Setting its watch is left to [`Watches`](super::Watches).
    ///
    /// # Errors
    /// The server's error code.
    pub fn answer(&self, request: &Request) -> Result<Reply> {
        Ok(match request {
            Request::GetData(path) | Request::ReadAndWatch(path, ReadKind::Data, _) => {
                self.readable(path).map(|node| Reply::Data(node.data.to_vec(), node.stat()))?
            }
            Request::GetChildren(path) | Request::ReadAndWatch(path, ReadKind::Children, _) => {
                let stat = self.readable(path)?.stat();
                Reply::Children(self.tree.list_children(path), stat)
            }
            Request::Exists(path) | Request::ReadAndWatch(path, ..) => {
                Reply::Stat(self.stat(path)?)
            }
            Request::GetAcl(path) => self.acl(self.tree.get(path)?)?,
            Request::MultiRead(namespace, reads) => {
                Reply::Answers(reads.iter().map(|read| self.read_one(namespace, read)).collect())
            }
            Request::ListEphemerals => {
                let ephemeral_paths =
                    self.tree.select(|node| node.stored.ephemeral_owner == self.caller.session);
                Reply::Ephemerals(ephemeral_paths.iter().map(ZPath::to_string).collect())
            }
            // Only a `sync` is left, which the leader answers without waiting.
            _ => Reply::Done,
        })
    }

    pub(super) fn readable(&self, path: &ZPath) -> Result<&Node> {
        let node = self.tree.get(path)?;
        self.caller.require(&node.acl, Permissions::READ).map(|()| node)
    }

    pub(super) fn stat(&self, path: &ZPath) -> StatReply {
        let node = self.tree.find(path);
        if let Some(node) = node.filter(|_| self.version >= Version::V3_9) {
            self.caller.require(&node.acl, Permissions::READ)?;
        }
        Ok(node.map(Node::stat))
    }

    /// Masks the digests unless the caller has the `ADMIN` permission.
    fn acl(&self, node: &Node) -> Result<Reply> {
        if self.caller.may(&node.acl, Permissions::ADMIN) {
            return Ok(Reply::Acl(node.acl.to_vec(), node.stat()));
        } else if !self.caller.may(&node.acl, Permissions::READ) {
            return Err(server_error(ErrorKind::NoAuth));
        }
        let masked = |entry: &Acl| match (entry.scheme(), entry.id().split_once(':')) {
            ("digest", Some((user, _))) => {
                Acl::new("digest", &format!("{user}:x"), entry.permissions())
            }
            _ => entry.clone(),
        };
        Ok(Reply::Acl(node.acl.iter().map(masked).collect(), node.stat()))
    }

    fn read_one(&self, namespace: &ZPath, read: &Read) -> ReadResult {
        let path = namespace.resolve(&read.path);
        match self.readable(&path) {
            Ok(_) if read.kind == ReadKind::Children => {
                ReadResult::Children(self.tree.list_children(&path))
            }
            Ok(node) => ReadResult::Data(node.data.to_vec(), node.stat()),
            Err(error) if error.kind() == ErrorKind::NoNode => ReadResult::Missing,
            Err(error) => ReadResult::Failed(error),
        }
    }
}
