//! Optimistic updates of a node that has concurrent writers.

use std::time::Duration;

use zk_recipes_connection::WriteClass;
use zk_recipes_connection::operation::{ClientContext, NewNode, OperationContext};
use zk_recipes_connection::time::Backoff;

use crate::request::{Create, Get, Set};
use crate::{Error, ErrorKind, Result, Stat, ZPath};

/// A read-modify-write loop on one node.
#[allow(missing_docs, missing_debug_implementations)]
pub struct Update<'a> {
    pub context: &'a ClientContext,
    pub path: &'a ZPath,
    pub compressed: bool,
    /// Whether a missing node is created, with its parents. Otherwise it is an error.
    pub creates: bool,
}

impl Update<'_> {
    /// Passes the node's data to `change`, and writes the data that it returns, conditional on the
    /// version that was read. After a conflict it backs off and retries, but never after a write
    /// that may have applied. Returns `None` if `change` does.
    pub async fn run<T>(
        self,
        mut change: impl FnMut(Option<&[u8]>) -> Result<Option<(T, Vec<u8>)>>,
    ) -> Result<Option<(T, Stat)>> {
        // Register the write now, so that a later release waits for it although its first request
        // is a read.
        let _write = self.context.connection.begin_write(WriteClass::Compound, None);
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(250));
        loop {
            let get = Get::new(OperationContext::new(self.context, "get"), Ok(self.path.clone()));
            let stored = match if self.compressed { get.compressed() } else { get }.await {
                Err(error) if error.kind() == ErrorKind::NoNode && self.creates => None,
                result => Some(result?),
            };
            let Some((value, data)) = change(stored.as_ref().map(|(data, _)| &data[..]))? else {
                return Ok(None);
            };
            let conflict_kinds = [ErrorKind::BadVersion, ErrorKind::NoNode, ErrorKind::NodeExists];
            match self.write(&data, stored.map(|(_, stat)| stat)).await {
                Err(error)
                    if conflict_kinds.contains(&error.kind()) && !error.may_have_applied() => {}
                result => return Ok(Some((value, result?))),
            }
            backoff.sleep().await;
        }
    }

    /// As [`run`](Self::run), for a node that exists and a `change` that never returns `None`.
    pub async fn run_always<T>(
        self,
        mut change: impl FnMut(&[u8]) -> Result<Option<(T, Vec<u8>)>>,
    ) -> Result<(T, Stat)> {
        let written = self.run(|stored| change(stored.unwrap_or_default())).await?;
        written.ok_or_else(|| {
            Error::new(
                ErrorKind::Other,
                "update",
                "`change` returned no data, so nothing was written",
            )
        })
    }

    async fn write(&self, data: &[u8], read_stat: Option<Stat>) -> Result<Stat> {
        let mut operation =
            OperationContext::new(self.context, if read_stat.is_some() { "set" } else { "create" });
        // If a later write overtakes this one, the version check fails and the loop retries.
        operation.allow_reordering = true;
        let Some(read_stat) = read_stat else {
            let create = Create::new(operation, NewNode::new(self.path.as_str(), data, false))
                .with_parents();
            return Ok(*if self.compressed { create.compressed() } else { create }.await?.stat());
        };
        let set = Set::new(operation, Ok(self.path.clone()), data).version(read_stat.version());
        if self.compressed { set.compressed() } else { set }.await
    }
}
