//! Writes of ordinary size that a server accepts, and then stops on.

use zk_recipes_types::{Error, ErrorKind, Result, ZPath};

use crate::proto::WriteOpRef;
use crate::proto::{Create, Delete, SetData};

const QUOTAS: &str = "/zookeeper/quota/";
const QUOTA_NODES: [&str; 2] = ["zookeeper_limits", "zookeeper_stats"];

impl WriteOpRef<'_> {
    pub(crate) fn validate_write(self, max_depth: usize) -> Result<()> {
        match self {
            Self::Create(Create { path, .. }) | Self::Delete(Delete { path, .. })
                if is_misplaced_quota_node(path) =>
            {
                Err(invalid_quota_error(
                    "a node named `zookeeper_limits` must be below `/zookeeper/quota/`",
                ))
            }
            // A server recurses through its tree to write a snapshot, as it does at each start.
            Self::Create(Create { path, .. }) if path.depth() > max_depth => {
                let cause = format!(
                    "the path has {} names, and the limit is {max_depth}, since a deeper tree overflows a \
                     server's stack; raise the servers' `-Xss` and `max_path_depth`",
                    path.depth()
                );
                Err(Error::new(ErrorKind::TooLarge, "create", cause))
            }
            Self::Create(Create { path, data, .. }) | Self::Set(SetData { path, data, .. }) => {
                let in_quotas = path.as_str().strip_prefix(QUOTAS);
                match in_quotas.filter(|_| QUOTA_NODES.contains(&path.name())) {
                    Some(rest) if rest == path.name() => {
                        Err(invalid_quota_error("the root can have none"))
                    }
                    Some(_) if !is_valid_quota(data) => {
                        Err(invalid_quota_error("the data must be like `count=10,bytes=-1`"))
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}

/// When a server deletes a `zookeeper_limits` node whose path starts with `/zookeeper`, it removes the
/// length of `/zookeeper/quota` from the parent's path without checking that prefix. That stops the
/// server, or drops another path's quota. The create is refused too, since an expiry also deletes.
fn is_misplaced_quota_node(path: &ZPath) -> bool {
    let quota_path = path.as_str().strip_prefix(QUOTAS);
    path.name() == QUOTA_NODES[0]
        && path.depth() > 1
        && path.as_str().starts_with("/zookeeper")
        && quota_path.is_none_or(|quota_path| quota_path == path.name())
}

/// A server reads a quota only when it applies a logged write, and does not survive a failure there.
fn invalid_quota_error(rule: &str) -> Error {
    Error::new(
        ErrorKind::InvalidArgument,
        "write",
        format!("a server would stop on this quota: {rule}"),
    )
}

/// From 3.7 on, more pairs may follow, as in `count=-1,bytes=-1=;countHardLimit=3`.
fn is_valid_quota(data: &[u8]) -> bool {
    let text = String::from_utf8_lossy(data);
    let (basic, extra_pairs) = text.split_once("=;").unwrap_or((&text, ""));
    let numbers = basic.strip_prefix("count=").and_then(|rest| rest.split_once(",bytes="));
    let is_number = |text: &str| text.parse::<i64>().is_ok();
    numbers.is_some_and(|(count, bytes)| count.parse::<i32>().is_ok() && is_number(bytes))
        && extra_pairs
            .split_terminator(';')
            .all(|pair| pair.split_once('=').is_some_and(|(_, n)| is_number(n)))
}
