//! Chooses how much of a node to read: its data, only its stat, or nothing.

use zk_recipes_connection::read_batching::SizeSample;
use zk_recipes_connection::subscription::ReadKind;

use super::pending_read::{PendingRead, ReadCause};
use crate::engine::replica::Replica;
use crate::tunable::Tunable;

/// A node of at least this size is checked with a stat first. A stat is a separate request: it
/// costs as much as reading about 4 KB in a batch, but transfers 2% of the bytes.
pub(crate) const LARGE_NODE_BYTES: Tunable<usize> = Tunable { production: 4096, test: 8 };
/// After this many samples of a group with a small mean size, data is read even if it is not
/// needed, because data reads can be batched and stat reads cannot.
const MIN_SMALL_SAMPLES: Tunable<usize> = Tunable { production: 1000, test: 2 };

/// Returns `None` if the node cannot fit into the cache. `stored_sizes` is the sample of the read's
/// group.
pub(crate) fn choose_read_kind(
    read: &PendingRead,
    replica: &Replica,
    cache_data: bool,
    has_read_server: bool,
    stored_sizes: &SizeSample,
) -> Option<ReadKind> {
    // `Exists` on a deleted node would leave a one-shot watch on the server indefinitely.
    let stat = if read.cause == ReadCause::Deleted { ReadKind::Stat } else { ReadKind::Exists };
    let are_small = stored_sizes.seen() >= MIN_SMALL_SAMPLES.get()
        && stored_sizes.mean() < LARGE_NODE_BYTES.get() / 4;
    let is_cached = || replica.tree().get(read.path.as_str()).is_some();
    Some(match read.cause {
        _ if read.is_listing() => ReadKind::Children,
        ReadCause::StatInsufficient if cache_data => ReadKind::Data,
        ReadCause::StatInsufficient => ReadKind::ReadableStat,
        ReadCause::DiscoveredLarge if has_read_server => stat,
        // The snapshot file may have been saved by a client with other permissions.
        ReadCause::DiscoveredLarge => ReadKind::ReadableStat,
        _ if replica.is_overflowing() && !is_cached() => {
            // Only a read can determine whether the root, or a deleted node, exists.
            if replica.is_at_max_nodes() && read.level > 0 && read.cause != ReadCause::Deleted {
                return None;
            }
            if are_small && replica.get_excluded(&read.path).is_none() {
                ReadKind::Data
            } else {
                stat
            }
        }
        _ if cache_data || are_small => ReadKind::Data,
        ReadCause::Deleted => stat,
        _ if is_cached() => stat,
        _ => ReadKind::ReadableStat,
    })
}
