//! Converts the subscription's read results to the engine's outcomes. Decompression and the sorting
//! of long listings happen here, and not in the engine, so that they can yield to other tasks.

use zk_recipes_connection::Spawner;
use zk_recipes_connection::compression::inflate;
use zk_recipes_connection::subscription::ReadResult;
use zk_recipes_core::{ErrorKind, Stat};

use crate::engine::{Engine, LONG_LISTING_NAMES, NodeData, ReadNode, ReadOutcome};
use crate::node_meta::NodeMeta;
use crate::store::sort_names;

/// `max_inflated_size` limits one node's decompressed size. It is `None` if data is not
/// decompressed.
pub(super) async fn convert_read_results(
    results: Vec<ReadResult>,
    engine: &Engine,
    max_inflated_size: Option<usize>,
    spawner: &Spawner,
) -> Vec<ReadOutcome> {
    let (mut free_bytes, reusable_bytes) =
        max_inflated_size.map(|_| engine.decompression_limits()).unwrap_or_default();
    let mut outcomes = Vec::with_capacity(results.len());
    for result in results {
        outcomes.push(match (result, max_inflated_size) {
            (ReadResult::Data(compressed, stat), Some(limit)) => {
                tokio::task::consume_budget().await;
                let available_bytes = free_bytes.saturating_add_signed(
                    reusable_bytes.get(outcomes.len()).copied().unwrap_or(0),
                );
                match inflate(&compressed, limit.min(available_bytes)).await {
                    Ok(data) => {
                        free_bytes = available_bytes - data.len();
                        node_outcome(NodeData::Bytes(data), &stat)
                    }
                    Err(error)
                        if error.kind() == ErrorKind::TooLarge && available_bytes < limit =>
                    {
                        node_outcome(NodeData::TooLarge(available_bytes + 1), &stat)
                    }
                    Err(error) if error.kind() == ErrorKind::InvalidData => {
                        node_outcome(NodeData::Corrupt(compressed, error), &stat)
                    }
                    Err(error) => ReadOutcome::Failed(error),
                }
            }
            (ReadResult::Data(data, stat), None) => node_outcome(NodeData::Bytes(data), &stat),
            (ReadResult::Stat(stat), _) => node_outcome(NodeData::NotRead, &stat),
            (ReadResult::Children(mut names), _) if needs_slow_sort(names.len(), engine) => {
                let sort = move || {
                    sort_names(&mut names);
                    names
                };
                // It fails only if the runtime is shutting down, which ends this task too.
                let Ok(names) = spawner.spawn_blocking(sort).await else {
                    return std::future::pending().await;
                };
                ReadOutcome::Children(names)
            }
            (ReadResult::Children(names), _) => ReadOutcome::Children(names),
            (ReadResult::Failed(error), _) => ReadOutcome::Failed(error),
            (ReadResult::Missing, _) => ReadOutcome::Missing,
        });
    }
    outcomes
}

fn needs_slow_sort(name_count: usize, engine: &Engine) -> bool {
    // The names must be sorted to be compared with the cached children.
    name_count > LONG_LISTING_NAMES
        && (engine.has_nodes_below_root() || !engine.accepts_unsorted_listing(name_count))
}

fn node_outcome(data: NodeData, stat: &Stat) -> ReadOutcome {
    ReadOutcome::Node(ReadNode {
        data,
        meta: NodeMeta::from_stat(stat),
        stored_size: stat.data_length(),
        child_count: stat.num_children(),
        needs_listing: false,
        parent: None,
    })
}
