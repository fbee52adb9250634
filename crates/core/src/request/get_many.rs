//! Reading many nodes at once.

use zk_recipes_connection::compression::{DEFAULT_MAX_INFLATED_SIZE, inflate};
use zk_recipes_connection::operation::{OperationContext, read_many};
use zk_recipes_connection::proto::ReadResult;
use zk_recipes_types::__private::ErrorExt;

use super::macros::request;
use crate::{Result, Stat, ZPath};

/// Reads the data and stat of many nodes. The results are in the order of the paths, with `None`
/// for a missing node. The reads are not atomic, and may run in any order.
///
/// # Errors
/// [`NoAuth`](crate::ErrorKind::NoAuth), with the path of the first node that may not be read.
#[must_use = "requests do nothing unless awaited"]
pub struct GetMany {
    operation: OperationContext,
    paths: Result<Vec<ZPath>>,
    compressed: bool,
    max_inflated_size: usize,
}

request!("get_many": GetMany -> Vec<Option<(Vec<u8>, Stat)>>);

impl GetMany {
    pub(crate) fn new(operation: OperationContext, paths: Result<Vec<ZPath>>) -> Self {
        Self { operation, paths, compressed: false, max_inflated_size: DEFAULT_MAX_INFLATED_SIZE }
    }

    /// Decompresses each node's data, as [`Get::compressed`](super::Get::compressed) does.
    pub fn compressed(self) -> Self {
        Self { compressed: true, ..self }
    }

    /// The limit on each node's size after decompression. The default is 64 MiB.
    pub fn max_inflated_size(self, bytes: usize) -> Self {
        Self { max_inflated_size: bytes, ..self }
    }

    async fn run(&mut self) -> Result<Vec<Option<(Vec<u8>, Stat)>>> {
        let Self { operation, paths, compressed, max_inflated_size } = &*self;
        let paths = paths.as_ref().map_err(|error| error.clone().during("get"))?;
        let mut nodes = Vec::with_capacity(paths.len());
        for (path, result) in paths.iter().zip(read_many(operation, paths).await?) {
            let annotate = |error: crate::Error| error.during("get").with_path(path);
            nodes.push(match result {
                ReadResult::Data(data, stat) if *compressed => {
                    tokio::task::consume_budget().await;
                    Some((inflate(&data, *max_inflated_size).await.map_err(annotate)?, stat))
                }
                ReadResult::Data(data, stat) => Some((data, stat)),
                ReadResult::Failed(error) => return Err(annotate(error)),
                _ => None,
            });
        }
        Ok(nodes)
    }
}
