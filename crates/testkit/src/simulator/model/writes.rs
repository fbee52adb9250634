//! Turning a write into a transaction. The checks come in a real server's order, since that decides
//! which error a request gets when several apply.

use std::sync::Arc;

use zk_recipes_connection::proto::{
    ChangeKind, Create, Delete, NodeKind, Reply, Request, SetAcl, SetData, Write, WriteResult,
    server_error,
};
use zk_recipes_types::__private::{ErrorExt, StatFields};
use zk_recipes_types::{Error, ErrorKind, Permissions, Result, Stat, ZPath};

use super::acl::Caller;
use super::tree::{BUILT_IN, Node, Step, Tree};

/// One transaction, while it is being applied to the leader's tree.
pub struct Draft<'a> {
    tree: &'a mut Tree,
    zxid: i64,
    /// In milliseconds since the Unix epoch.
    pub time: i64,
    pub steps: Vec<Step>,
    /// What each step has replaced.
    replaced: Vec<Option<Node>>,
}

impl<'a> Draft<'a> {
    pub fn new(tree: &'a mut Tree, zxid: i64, time: i64) -> Self {
        Self { tree, zxid, time, steps: Vec::new(), replaced: Vec::new() }
    }

    /// Applies all of a write, or nothing.
    ///
    /// # Errors
    /// The server's error code.
    pub fn execute(&mut self, caller: &Caller, request: &Request) -> Result<Reply> {
        let before = self.steps.len();
        let reply = match request {
            Request::Create(node) => {
                self.create(caller, node).map(|(path, stat)| Reply::Created(path.to_string(), stat))
            }
            Request::Set(set) => self.set(caller, set).map(Some).map(Reply::Stat),
            Request::SetAcl(set) => self.set_acl(caller, set).map(Some).map(Reply::Stat),
            Request::Delete(delete) => self.delete(caller, delete).map(|()| Reply::Done),
            Request::Transaction(writes) => (writes.iter().enumerate())
                .map(|(index, write)| {
                    self.write(caller, write).map_err(|e| e.with_failed_op(index))
                })
                .collect::<Result<_>>()
                .map(Reply::Written),
            Request::Reconfig(_) => {
                Err(Error::new(ErrorKind::Other, "reconfigure", "reconfiguration is disabled"))
            }
            _ => Ok(Reply::Done),
        };
        if reply.is_err() {
            for (step, old) in self.steps.drain(before..).zip(self.replaced.drain(before..)).rev() {
                self.tree.put(&step.path, old);
            }
        }
        reply
    }

    fn write(&mut self, caller: &Caller, write: &Write) -> Result<WriteResult> {
        match write {
            Write::Create(node) => {
                Ok(WriteResult::Created(self.create(caller, node)?.0.to_string()))
            }
            Write::Set(set) => self.set(caller, set).map(WriteResult::Set),
            Write::Delete(delete) => self.delete(caller, delete).map(|()| WriteResult::Other),
            Write::Check(path, version) => {
                let node = self.get_authorized_node(caller, path, Permissions::READ)?;
                check_version(*version, node.stored.version).map(|()| WriteResult::Other)
            }
        }
    }

    fn create(&mut self, caller: &Caller, create: &Create) -> Result<(ZPath, Stat)> {
        let acl = caller.expand(&create.acl)?;
        let parent_path = create.path.parent().unwrap_or_else(ZPath::root);
        let mut parent = self.get_authorized_node(caller, &parent_path, Permissions::CREATE)?;
        let path = match create.sequential {
            true => {
                ZPath::new(format!("{}{:010}", create.path_or_prefix(), parent.stored.cversion))?
            }
            false => create.path.clone(),
        };
        if self.tree.find(&path).is_some() {
            return Err(server_error(ErrorKind::NodeExists));
        } else if parent.kind == NodeKind::Ephemeral {
            return Err(server_error(ErrorKind::EphemeralParent));
        }
        let stored = StatFields {
            czxid: self.zxid,
            mzxid: self.zxid,
            pzxid: self.zxid,
            ctime: self.time,
            mtime: self.time,
            ephemeral_owner: if create.kind == NodeKind::Ephemeral { caller.session } else { 0 },
            ..StatFields::default()
        };
        let node = Node { data: create.data.clone(), acl, kind: create.kind, stored };
        let stat = node.stat();
        self.put(&path, Some(node), Some(ChangeKind::Created));
        parent.stored.cversion = parent.stored.cversion.wrapping_add(1);
        self.update_child_count(&parent_path, parent, 1);
        Ok((path, stat))
    }

    fn set(&mut self, caller: &Caller, set: &SetData) -> Result<Stat> {
        let mut node = self.get_authorized_node(caller, &set.path, Permissions::WRITE)?;
        check_version(set.version, node.stored.version)?;
        node.data = Arc::clone(&set.data);
        node.stored.version = node.stored.version.wrapping_add(1);
        node.stored.mzxid = self.zxid;
        node.stored.mtime = self.time;
        let stat = node.stat();
        self.put(&set.path, Some(node), Some(ChangeKind::Data));
        Ok(stat)
    }

    fn set_acl(&mut self, caller: &Caller, set: &SetAcl) -> Result<Stat> {
        let acl = caller.expand(&set.acl)?;
        let mut node = self.get_authorized_node(caller, &set.path, Permissions::ADMIN)?;
        check_version(set.version, node.stored.aversion)?;
        node.acl = acl;
        node.stored.aversion = node.stored.aversion.wrapping_add(1);
        let stat = node.stat();
        self.put(&set.path, Some(node), None);
        Ok(stat)
    }

    fn delete(&mut self, caller: &Caller, delete: &Delete) -> Result<()> {
        let parent = delete.path.parent().filter(|_| !BUILT_IN.contains(&delete.path.as_str()));
        let parent = parent.ok_or_else(|| {
            Error::invalid("delete", format!("{} is a built-in node of the server", delete.path))
        })?;
        self.get_authorized_node(caller, &parent, Permissions::DELETE)?;
        let node = self.tree.get(&delete.path)?;
        check_version(delete.version, node.stored.version)?;
        if node.stored.num_children > 0 {
            return Err(server_error(ErrorKind::NotEmpty));
        }
        self.remove(&delete.path);
        Ok(())
    }

    /// Deletes a node that has no children, whatever its parent's ACL.
    pub fn remove(&mut self, path: &ZPath) {
        let parent_path = path.parent().unwrap_or_else(ZPath::root);
        if let Some(parent) = self.tree.find(&parent_path).cloned() {
            self.put(path, None, Some(ChangeKind::Deleted));
            self.update_child_count(&parent_path, parent, -1);
        }
    }

    fn update_child_count(&mut self, path: &ZPath, mut parent: Node, delta: i32) {
        parent.stored.num_children += delta;
        parent.stored.pzxid = self.zxid;
        self.put(path, Some(parent), Some(ChangeKind::Children));
    }

    fn get_authorized_node(
        &self,
        caller: &Caller,
        path: &ZPath,
        required: Permissions,
    ) -> Result<Node> {
        let node = self.tree.get(path)?;
        caller.require(&node.acl, required).map(|()| node.clone())
    }

    fn put(&mut self, path: &ZPath, node: Option<Node>, change: Option<ChangeKind>) {
        self.replaced.push(self.tree.put(path, node.clone()));
        self.steps.push(Step { path: path.clone(), node, change });
    }
}

/// The version -1 stands for any.
fn check_version(expected: Option<i32>, actual: i32) -> Result<()> {
    let matches = expected.is_none_or(|expected| expected == -1 || expected == actual);
    if matches { Ok(()) } else { Err(server_error(ErrorKind::BadVersion)) }
}
