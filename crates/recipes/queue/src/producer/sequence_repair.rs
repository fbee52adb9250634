//! The server's counter for the sequence numbers of a queue's items.
//!
//! The counter is behind the existing items in a queue that was copied node by node, and it is exhausted
//! at `i32::MAX`. In both cases a sequential create can fail with `NodeExists`.

use parking_lot::Mutex;
use zk_recipes_core::{Error, ErrorKind, Op, Result, Session, Stat, ZPath};
use zk_recipes_toolkit::__private::time;

use crate::format::{QueueLayout, count_created_children};

/// The counter stops at this value, and names then repeat.
const MAX_SEQUENCE: u64 = i32::MAX as u64;

/// The most sequence numbers that are skipped after one listing.
const MAX_SKIPS_PER_LISTING: u64 = 10_000;
const MAX_SKIPS_PER_TRANSACTION: u64 = 250;

pub(super) struct SequenceCounter {
    queue_path: ZPath,
    layout: QueueLayout,
    /// The stat of the queue's znode, if its counter was found to be exhausted.
    exhausted_node: Mutex<Option<Stat>>,
}

impl SequenceCounter {
    pub(super) fn new(queue_path: ZPath, layout: QueueLayout) -> Self {
        Self { queue_path, layout, exhausted_node: Mutex::default() }
    }

    /// Fails if the counter was found to be exhausted and the queue's znode has not been recreated since.
    /// It sends a request only after an exhaustion.
    pub(super) async fn check_not_exhausted(&self, session: &Session) -> Result<()> {
        let Some(exhausted_node) = *self.exhausted_node.lock() else { return Ok(()) };
        let queue_stat = session.exists(&self.queue_path).await?;
        if queue_stat.is_some_and(|stat| stat.is_same_node(&exhausted_node)) {
            return Err(self.exhausted_error());
        }
        self.exhausted_node.lock().take_if(|stat| stat.is_same_node(&exhausted_node));
        Ok(())
    }

    /// Records that the counter is exhausted if one of `created_paths` has the last sequence number.
    pub(super) async fn detect_exhaustion(&self, session: &Session, created_paths: &[ZPath]) {
        let has_last_sequence = |path: &ZPath| {
            self.layout.parse_sort_key(path.name()).is_none_or(|key| key.sequence >= MAX_SEQUENCE)
        };
        if created_paths.iter().any(has_last_sequence) {
            let queue_stat = session.exists(&self.queue_path).await.ok().flatten();
            *self.exhausted_node.lock() = queue_stat;
        }
    }

    /// Advances the counter past the sequence numbers of the existing items. The server increments it for
    /// each child that is created, so this repeatedly creates and deletes a temporary child.
    pub(super) async fn skip_used_numbers(&self, session: &Session) -> Result<()> {
        let queue_stat = session.exists(&self.queue_path).await?;
        let names = session.children(&self.queue_path).await?;
        let sort_keys = names.iter().filter_map(|name| self.layout.parse_sort_key(name));
        let required_next =
            sort_keys.map(|key| key.sequence).max().map_or(0, |highest| highest + 1);
        let actual_next = u64::from(count_created_children(queue_stat));
        if actual_next >= MAX_SEQUENCE || required_next > MAX_SEQUENCE {
            *self.exhausted_node.lock() = queue_stat;
            return Err(self.exhausted_error());
        }
        let temporary_path = self.queue_path.child(format!("skip-{:x}", time::rng().u64(..)))?;
        let skip_count = required_next.saturating_sub(actual_next);
        let batch_size = skip_count.min(MAX_SKIPS_PER_TRANSACTION);
        for _ in 0..skip_count.min(MAX_SKIPS_PER_LISTING).div_ceil(MAX_SKIPS_PER_TRANSACTION) {
            let create_and_delete =
                |_| [Op::create(&temporary_path, "").ephemeral(), Op::delete(&temporary_path)];
            match session
                .transaction((0..batch_size).flat_map(create_and_delete))
                .idempotent()
                .await
            {
                // On ZooKeeper 3.4 a transaction cannot contain a create.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    for _ in 0..batch_size {
                        let created =
                            session.create(&temporary_path, "").ephemeral().idempotent().await?;
                        session.delete(&temporary_path).guaranteed(created.stat()).await?;
                    }
                }
                result => drop(result?),
            }
        }
        Ok(())
    }

    fn exhausted_error(&self) -> Error {
        let cause = format!(
            "the znode's sequence numbers are used up (the maximum is {MAX_SEQUENCE}); \
             take all items, and then delete the znode"
        );
        Error::new(ErrorKind::Other, "put into", cause).with_path(&self.queue_path)
    }
}
