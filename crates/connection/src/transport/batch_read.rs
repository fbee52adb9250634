//! Reading many nodes in order, with all requests sent at once.

use std::sync::Arc;

use zk_recipes_types::__private::{ErrorExt, PathExt};
use zk_recipes_types::{Error, ErrorKind, Result, ZPath};

use super::compat::Server;
use crate::proto::Capability;
use crate::proto::{Owner, Read, ReadKind, ReadResult, Reply, Request};

/// The bytes of a multi-read besides its reads.
const REQUEST_OVERHEAD: usize = 17;
/// The bytes of each read besides its path.
const READ_OVERHEAD: usize = 14;

#[derive(Default)]
pub(crate) struct BatchReply {
    /// The answers up to the `interruption`.
    pub(crate) answers: Vec<ReadResult>,
    pub(crate) interruption: Option<Interruption>,
    /// Whether the server has run all reads at one instant.
    pub(crate) is_atomic: bool,
    /// The server's error, if the batch is a read barrier.
    pub(crate) barrier_error: Option<Error>,
}

/// Why the remaining reads of a batch must be sent again.
pub(crate) enum Interruption {
    Throttled(Error),
    /// The server has refused a multi-read. The next attempt splits it.
    MultiReadRefused,
}

impl BatchReply {
    /// The reply for a caller that sends the unanswered reads again. Only throttling without any
    /// progress is an error, so that the caller's retry policy applies to it.
    pub(super) fn into_reply(self) -> Result<Reply> {
        match self.interruption {
            Some(Interruption::Throttled(error)) if self.answers.is_empty() => Err(error),
            _ => Ok(Reply::Answers(self.answers)),
        }
    }
}

/// One request of a batch.
struct Part {
    request: Result<Request>,
    /// The kind of the one read that it answers, unless it is a multi-read or only sets a watch.
    answers: Option<ReadKind>,
}

impl Server {
    /// Reads without watches, in as few requests as the server allows.
    pub(crate) async fn read_batch(
        &self,
        namespace: &ZPath,
        reads: &Arc<[Read]>,
    ) -> Result<BatchReply> {
        let parts = self.split_into_requests(namespace, reads);
        self.send_parts(&parts, parts.len() == 1).await
    }

    fn split_into_requests(&self, namespace: &ZPath, reads: &Arc<[Read]>) -> Vec<Part> {
        let limits = self.multi_read_limits.lock();
        let multi = |range: std::ops::Range<usize>| {
            let some = if range.len() == reads.len() { reads.clone() } else { reads[range].into() };
            Part { request: Ok(Request::MultiRead(namespace.clone(), some)), answers: None }
        };
        let mut parts = Vec::new();
        let mut first = 0;
        let mut size = REQUEST_OVERHEAD;
        for (at, read) in reads.iter().enumerate() {
            let path_size = namespace.as_prefix().len() + read.path.as_prefix().len();
            let own_size = READ_OVERHEAD + path_size.max(1);
            let is_single = !read.kind.fits_multi_read()
                || self.capability < Capability::MultiRead
                || REQUEST_OVERHEAD + own_size > self.max_request_size
                || limits.excludes(namespace, read);
            let is_full =
                size + own_size > self.max_request_size || at - first >= limits.max_operations();
            if is_single || is_full {
                parts.extend((first < at).then(|| multi(first..at)));
                first = at + usize::from(is_single);
                size = REQUEST_OVERHEAD;
            }
            if is_single {
                parts.push(self.single(namespace.resolve(&read.path), read.kind, None));
            } else {
                size += own_size;
            }
        }
        parts.extend((first < reads.len()).then(|| multi(first..reads.len())));
        parts
    }

    /// Reads with a request for each node, since a multi-read cannot set watches.
    ///
    /// Every read asks for its watch, also if it has one: an event that an ACL has suppressed uses up
    /// the server's watch silently.
    pub(crate) async fn read_and_watch(
        &self,
        namespace: &ZPath,
        reads: &[Read],
        owner: &Owner,
    ) -> Result<BatchReply> {
        let mut parts = Vec::with_capacity(reads.len());
        for Read { path, kind } in reads {
            let single = |kind| self.single(namespace.resolve(path), kind, Some(owner));
            // A `ReadableStat` cannot set this watch, so an `Exists` goes before it.
            if *kind == ReadKind::ReadableStat {
                parts.push(Part { answers: None, ..single(ReadKind::Exists) });
            }
            parts.push(single(*kind));
        }
        self.send_parts(&parts, reads.len() == 1).await
    }

    fn single(&self, path: ZPath, kind: ReadKind, owner: Option<&Owner>) -> Part {
        let size = REQUEST_OVERHEAD + READ_OVERHEAD + path.as_str().len();
        let request = match (kind, owner) {
            _ if size > self.max_request_size => {
                Err(Error::too_large("read", size, self.max_request_size))
            }
            // A listing is the one request that needs the permission to read and returns a stat without data.
            (ReadKind::ReadableStat, _) | (ReadKind::Children, None) => {
                Ok(Request::GetChildren(path))
            }
            (ReadKind::Stat, _) | (ReadKind::Exists, None) => Ok(Request::Exists(path)),
            (ReadKind::Data, None) => Ok(Request::GetData(path)),
            (kind, Some(owner)) => Ok(Request::ReadAndWatch(path, kind, owner.clone())),
        };
        Part { request, answers: Some(kind) }
    }

    /// The server's refusal of a single read is its answer. Only a broken connection is an error.
    async fn send_parts(&self, parts: &[Part], is_atomic: bool) -> Result<BatchReply> {
        let sent = parts
            .iter()
            .map(|part| part.request.as_ref().map(|request| self.requests.send(request)));
        let mut batch = BatchReply { is_atomic, ..BatchReply::default() };
        for (sent, part) in Vec::from_iter(sent).into_iter().zip(parts) {
            let reply = async { sent.map_err(Error::clone)?.await }.await;
            match (reply, &part.request) {
                (Err(error), _) if error.kind() == ErrorKind::ConnectionLoss => return Err(error),
                (Err(error), _) if error.kind() == ErrorKind::Throttled => {
                    batch.interruption = Some(Interruption::Throttled(error));
                }
                (Ok(Reply::Answers(mut answers)), Ok(Request::MultiRead(_, reads)))
                    if answers.len() == reads.len() =>
                {
                    if batch.interruption.is_none() {
                        batch.answers.append(&mut answers);
                    }
                }
                (_, Ok(Request::MultiRead(namespace, reads))) => {
                    self.multi_read_limits.lock().record_error(namespace, reads);
                    batch.interruption.get_or_insert(Interruption::MultiReadRefused);
                }
                (reply, _) => {
                    if let (None, Some(kind)) = (&batch.interruption, part.answers) {
                        batch.answers.push(convert_plain_reply(reply, kind));
                    }
                }
            }
        }
        Ok(batch)
    }
}

fn convert_plain_reply(reply: Result<Reply>, kind: ReadKind) -> ReadResult {
    match reply {
        Ok(Reply::Data(data, stat)) => ReadResult::Data(data, stat),
        Ok(Reply::Children(names, _)) if kind == ReadKind::Children => ReadResult::Children(names),
        Ok(Reply::Children(_, stat) | Reply::Stat(Some(stat))) => ReadResult::Stat(stat),
        Err(error) if error.kind() != ErrorKind::NoNode => ReadResult::Failed(error),
        _ => ReadResult::Missing,
    }
}
