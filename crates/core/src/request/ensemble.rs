//! Reading and changing the ensemble's dynamic configuration.

use zk_recipes_connection::operation::{ClientContext, OperationContext};
use zk_recipes_connection::proto::{self as wire, Request};

use super::macros::request;
use crate::{EnsembleConfig, ErrorKind, Result, ZPath};

fn parse_config(data: &[u8]) -> EnsembleConfig {
    EnsembleConfig::parse(&String::from_utf8_lossy(data))
}

/// Reads the ensemble's dynamic configuration.
#[must_use = "requests do nothing unless awaited"]
pub struct GetConfig {
    operation: OperationContext,
}

request!("get_config": GetConfig -> EnsembleConfig);

impl GetConfig {
    pub(crate) fn new(context: &ClientContext) -> Self {
        Self { operation: OperationContext::new(context, "get") }
    }

    async fn run(&mut self) -> Result<EnsembleConfig> {
        let path = self.operation.path.insert(ZPath::new(EnsembleConfig::PATH)?).clone();
        Ok(parse_config(&self.operation.send(Request::GetData(path)).await?.data()?.0))
    }
}

/// Changes the ensemble's servers, and returns the new configuration.
///
/// ```no_run
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let config = client.reconfig().add_server("server.4=zk4:2888:3888;2181").remove_server(1).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// `NoAuth`, `BadVersion`, and `InvalidArgument` for a line that the server cannot use. Removing
/// the leader breaks every connection, so the error may say
/// [`may_have_applied`](crate::Error::may_have_applied). It is then not sent again: read the
/// configuration.
#[must_use = "requests do nothing unless awaited"]
pub struct Reconfig {
    operation: OperationContext,
    change: wire::Reconfig,
}

request!("reconfig": Reconfig -> EnsembleConfig);

impl Reconfig {
    pub(crate) fn new(context: &ClientContext) -> Self {
        Self {
            operation: OperationContext::new(context, "reconfigure the ensemble"),
            change: wire::Reconfig::default(),
        }
    }

    /// Adds a server, given as a line of the configuration: `server.4=zk4:2888:3888;2181`. If the
    /// ensemble has a server with that id, the line replaces it.
    #[doc(alias = "joining")]
    pub fn add_server(mut self, line: impl Into<String>) -> Self {
        self.change.joining.push(line.into());
        self
    }

    /// Removes the server with this id, the number in its `myid` file.
    #[doc(alias = "leaving")]
    pub fn remove_server(mut self, id: u64) -> Self {
        self.change.leaving.push(id.to_string());
        self
    }

    /// Replaces the whole ensemble, with one line for each server, as in
    /// [`add_server`](Self::add_server). It cannot be combined with adding or removing.
    #[doc(alias = "withNewMembers")]
    pub fn servers(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.change.members = Some(lines.into_iter().map(Into::into).collect());
        self
    }

    /// Fails with `BadVersion` unless the configuration has this
    /// [version](EnsembleConfig::version).
    #[doc(alias = "fromConfig")]
    pub fn version(mut self, version: i64) -> Self {
        self.change.version = Some(version);
        self
    }

    async fn run(&mut self) -> Result<EnsembleConfig> {
        let wire::Reconfig { joining, leaving, members, .. } = &self.change;
        let is_incremental = !joining.is_empty() || !leaving.is_empty();
        if is_incremental == members.is_some() || members.as_ref().is_some_and(Vec::is_empty) {
            let cause = "expected either a non-empty `servers`, or `add_server` and `remove_server`, \
                         but not both";
            return Err(self.operation.fail(ErrorKind::InvalidArgument, cause));
        }
        Ok(parse_config(
            &self.operation.send(Request::Reconfig(self.change.clone().into())).await?.data()?.0,
        ))
    }
}
