//! Our requests as calls of the raw client, which queues each when its future is made.

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, ready};
use parking_lot::Mutex;
use zk_recipes_types::__private::PathExt;
use zk_recipes_types::{Acl, Result, ZPath};
use zookeeper_client as zk;

use super::convert::{acl_from_raw, acl_to_raw, stat_from_raw};
use super::errors::error_from_raw;
use super::one_shot::OneShotWatches;
use crate::proto::{
    Create, NodeKind, Owner, Read, ReadKind, ReadResult, Reconfig, Reply, Request, Write,
    WriteResult,
};
use crate::transport::Requests;

type Pending<'a> = BoxFuture<'a, Result<Reply>>;

pub(super) struct RawClient {
    pub(super) client: zk::Client,
    pub(super) one_shots: Mutex<OneShotWatches>,
}

impl Requests for RawClient {
    fn send<'a>(&'a self, request: &'a Request) -> Pending<'a> {
        let client = &self.client;
        match request {
            Request::GetData(path) => reply(client.get_data(path.as_str()), data),
            Request::Exists(path) => reply(client.check_stat(path.as_str()), found),
            Request::GetChildren(path) => reply(client.get_children(path.as_str()), children),
            Request::GetAcl(path) => reply(client.get_acl(path.as_str()), |(acl, stat)| {
                Reply::Acl(acl.iter().map(acl_from_raw).collect(), stat_from_raw(stat))
            }),
            Request::ReadAndWatch(path, kind, owner) => self.read_and_watch(path, *kind, owner),
            Request::MultiRead(namespace, reads) => self.multi_read(namespace, reads),
            Request::ListEphemerals => reply(client.list_ephemerals("/"), Reply::Ephemerals),
            Request::Sync => reply(client.sync("/"), |()| Reply::Done),
            Request::Create(node) => {
                let prefix = node.path_or_prefix();
                let acl = raw_acl(&node.acl);
                reply(
                    client.create(prefix, &node.data, &options(node, &acl)),
                    move |(stat, number)| {
                        let path = if node.sequential {
                            format!("{prefix}{number}")
                        } else {
                            prefix.into()
                        };
                        Reply::Created(path, stat_from_raw(stat))
                    },
                )
            }
            Request::Set(set) => reply(
                client.set_data(set.path.as_str(), &set.data, set.version).map_ok(Some),
                found,
            ),
            Request::SetAcl(set) => {
                let acl = raw_acl(&set.acl);
                reply(client.set_acl(set.path.as_str(), &acl, set.version).map_ok(Some), found)
            }
            Request::Delete(node) => {
                reply(client.delete(node.path.as_str(), node.version), |()| Reply::Done)
            }
            Request::Transaction(writes) => self.commit(writes),
            Request::Reconfig(change) => self.reconfig(change),
        }
    }
}

impl RawClient {
    fn read_and_watch<'a>(
        &'a self,
        path: &'a ZPath,
        kind: ReadKind,
        owner: &'a Owner,
    ) -> Pending<'a> {
        let keep = move |read: Reply, watcher: zk::OneshotWatcher| {
            self.one_shots.lock().keep(path, kind == ReadKind::Children, watcher, owner);
            read
        };
        match kind {
            ReadKind::Data => reply(self.client.get_and_watch_data(path.as_str()), move |read| {
                keep(data((read.0, read.1)), read.2)
            }),
            ReadKind::Children => {
                reply(self.client.get_and_watch_children(path.as_str()), move |read| {
                    keep(children((read.0, read.1)), read.2)
                })
            }
            _ => reply(self.client.check_and_watch_stat(path.as_str()), move |read| {
                keep(found(read.0), read.1)
            }),
        }
    }

    fn multi_read(&self, namespace: &ZPath, reads: &[Read]) -> Pending<'_> {
        let mut multi = self.client.new_multi_reader();
        let mut path = String::new();
        let added = reads.iter().try_for_each(|read| {
            path.clear();
            namespace.resolve_into(&read.path, &mut path);
            match read.kind {
                ReadKind::Children => multi.add_get_children(&path),
                _ => multi.add_get_data(&path),
            }
        });
        let answer = |result: zk::MultiReadResult| match result {
            zk::MultiReadResult::Data { data, stat } => ReadResult::Data(data, stat_from_raw(stat)),
            zk::MultiReadResult::Children { children } => ReadResult::Children(children),
            zk::MultiReadResult::Error { err: zk::Error::NoNode } => ReadResult::Missing,
            zk::MultiReadResult::Error { err } => ReadResult::Failed(error_from_raw(err)),
            _ => ReadResult::Failed(error_from_raw(zk::Error::MarshallingError)),
        };
        match added {
            Ok(()) => reply(multi.commit(), move |all| {
                Reply::Answers(all.into_iter().map(answer).collect())
            }),
            Err(error) => ready(Err(error_from_raw(error))).boxed(),
        }
    }

    fn commit(&self, writes: &[Write]) -> Pending<'_> {
        let mut multi = self.client.new_multi_writer();
        for (index, write) in writes.iter().enumerate() {
            let added = match write {
                Write::Create(node) => {
                    let acl = raw_acl(&node.acl);
                    multi.add_create(node.path_or_prefix(), &node.data, &options(node, &acl))
                }
                Write::Set(set) => multi.add_set_data(set.path.as_str(), &set.data, set.version),
                Write::Delete(node) => multi.add_delete(node.path.as_str(), node.version),
                Write::Check(path, version) => {
                    multi.add_check_version(path.as_str(), version.unwrap_or(-1))
                }
            };
            if let Err(error) = added {
                return ready(Err(error_from_raw(error).with_failed_op(index))).boxed();
            }
        }
        let written = |result: zk::MultiWriteResult| match result {
            zk::MultiWriteResult::Create { path, .. } => WriteResult::Created(path),
            zk::MultiWriteResult::SetData { stat } => WriteResult::Set(stat_from_raw(stat)),
            _ => WriteResult::Other,
        };
        Box::pin(multi.commit().map(move |committed| match committed {
            Ok(results) => Ok(Reply::Written(results.into_iter().map(written).collect())),
            Err(zk::MultiWriteError::OperationFailed { index, source }) => {
                Err(error_from_raw(source).with_failed_op(index))
            }
            Err(zk::MultiWriteError::RequestFailed { source }) => Err(error_from_raw(source)),
        }))
    }

    fn reconfig<'a>(&'a self, change: &'a Reconfig) -> Pending<'a> {
        let texts = |list: &'a [String]| list.iter().map(String::as_str);
        let update = match &change.members {
            Some(members) => zk::EnsembleUpdate::New { ensemble: texts(members) },
            None => zk::EnsembleUpdate::Incremental {
                joinings: texts(&change.joining),
                leavings: texts(&change.leaving),
            },
        };
        reply(self.client.update_ensemble(update, change.version), data)
    }
}

fn reply<'a, T>(
    raw: impl Future<Output = Result<T, zk::Error>> + Send + 'a,
    convert: impl FnOnce(T) -> Reply + Send + 'a,
) -> Pending<'a> {
    raw.map(|reply| reply.map(convert).map_err(error_from_raw)).boxed()
}

fn data((data, stat): (Vec<u8>, zk::Stat)) -> Reply {
    Reply::Data(data, stat_from_raw(stat))
}

fn children((names, stat): (Vec<String>, zk::Stat)) -> Reply {
    Reply::Children(names, stat_from_raw(stat))
}

fn found(stat: Option<zk::Stat>) -> Reply {
    Reply::Stat(stat.map(stat_from_raw))
}

fn raw_acl(acl: &[Acl]) -> Vec<zk::Acl> {
    acl.iter().map(acl_to_raw).collect()
}

fn options<'a>(node: &Create, acl: &'a [zk::Acl]) -> zk::CreateOptions<'a> {
    let mode = match (node.kind, node.sequential) {
        (NodeKind::Container, _) => zk::CreateMode::Container,
        (NodeKind::Ephemeral, false) => zk::CreateMode::Ephemeral,
        (NodeKind::Ephemeral, true) => zk::CreateMode::EphemeralSequential,
        (_, false) => zk::CreateMode::Persistent,
        (_, true) => zk::CreateMode::PersistentSequential,
    };
    let options = mode.with_acls(zk::Acls::new(acl));
    if let NodeKind::Ttl(ttl) = node.kind { options.with_ttl(ttl) } else { options }
}
