//! Items that are no longer delivered: those in the dead-letter queue, and those that are quarantined in their own
//! queue.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::future::try_join;
use tracing::warn;
use zk_recipes_core::{Error, ErrorKind, Op, Result, Session, Stat, ZPath};
use zk_recipes_toolkit::__private::{debug_fields, txn_size_limits};

use crate::format::{
    AttemptAdjustment, ItemMetadata, ItemNode, QUARANTINE_DELAY, SortKey, create_metadata_node,
};
use crate::producer::Producer;
use crate::settings::Settings;
use crate::stats::DeliveryOutcome;

/// A cause is truncated to this many characters.
const MAX_CAUSE_CHARS: usize = 1000;

/// A cause node remains when a consumer takes its dead letter. Such orphans are deleted once the cause count exceeds
/// twice the letter count plus this margin.
const ORPHANED_CAUSE_MARGIN: usize = 16;

/// An item that is no longer delivered, from [`Queue::dead_letters`](crate::Queue::dead_letters).
#[derive(Clone)]
pub struct DeadLetter {
    path: ZPath,
    stat: Stat,
    items: Vec<Vec<u8>>,
    cause: Option<CauseNode>,
    /// Set only for a quarantined item: the path of the metadata node that would reset its attempt count.
    attempt_reset_path: Option<String>,
}

impl DeadLetter {
    fn new(node: ItemNode, cause: Option<CauseNode>, attempt_reset_path: Option<String>) -> Self {
        let items = if node.count_items().is_ok() {
            node.split_items(usize::MAX).items
        } else {
            vec![node.data]
        };
        Self { path: node.path, stat: node.stat, items, cause, attempt_reset_path }
    }

    /// Its node: in the dead-letter queue, or in the queue itself if it is [quarantined](Self::is_set_aside).
    pub fn path(&self) -> &ZPath {
        &self.path
    }

    /// The item. If its framing is malformed, this is the node's raw data.
    pub fn data(&self) -> &[u8] {
        self.items.first().map_or(&[], Vec::as_slice)
    }

    /// Why it is no longer delivered, in at most 1,000 characters.
    ///
    /// There is none if another kind of client added the letter, if the server refused the cause, or if on ZooKeeper 3.4
    /// the consumer stopped between the two writes. Such a letter names no queue, so every queue that shares the path lists it.
    pub fn cause(&self) -> Option<&str> {
        self.cause.as_ref().map(|cause| cause.text.as_str())
    }

    /// Whether the item is quarantined: it stays in its queue and is never delivered, because its framing is
    /// malformed or it is too large to be moved.
    #[doc(alias = "is_quarantined", alias = "poison")]
    pub fn is_set_aside(&self) -> bool {
        self.attempt_reset_path.is_some()
    }
}

debug_fields!(DeadLetter, |this| path: this.path, is_set_aside: this.is_set_aside());

/// The node that stores a dead letter's cause. For a quarantined item, that is the delay node that blocks it.
#[derive(Clone)]
struct CauseNode {
    path: ZPath,
    text: String,
}

impl CauseNode {
    fn new(path: ZPath, data: &[u8]) -> Self {
        Self { path, text: String::from_utf8_lossy(data).into_owned() }
    }
}

/// The name of a node in `<dead-letter queue>.causes`: a prefix, and then a sequence number or `@<czxid>`.
struct CauseName<'a> {
    /// Identifies the source queue.
    prefix: &'a str,
    letter_czxid: Option<i64>,
}

impl<'a> CauseName<'a> {
    fn parse(name: &'a str) -> Self {
        let (prefix, suffix) =
            name.split_at(name.rfind('-').map_or(0, |dash_index| dash_index + 1));
        let letter_czxid = suffix.strip_prefix('@').and_then(|czxid| czxid.parse::<u64>().ok());
        Self { prefix, letter_czxid: letter_czxid.map(u64::cast_signed) }
    }
}

/// Encodes the relative path from `dead_letter_path` to `queue_path`, which is the same in any namespace and in a
/// copy of the tree.
fn format_cause_prefix(dead_letter_path: &ZPath, queue_path: &ZPath) -> String {
    let from = Vec::from_iter(dead_letter_path.as_str().split('/'));
    let to = Vec::from_iter(queue_path.as_str().split('/'));
    let common_length = from.iter().zip(&to).take_while(|(left, right)| left == right).count();
    format!("{}|{}-", from.len() - common_length, to[common_length..].join("|"))
}

fn format_cause(cause: &Error) -> String {
    cause.to_string().chars().take(MAX_CAUSE_CHARS).collect()
}

struct DeadLetterQueue {
    path: ZPath,
    producer: Producer,
    /// The parent of the cause nodes. A cause is created in the same transaction as its letter, so both have the same
    /// `czxid`. On ZooKeeper 3.4 it is created afterwards, and its name ends in the letter's `czxid`.
    causes_path: ZPath,
    /// The name prefix of this queue's causes. It distinguishes its letters from those of other source queues.
    cause_prefix: String,
}

impl DeadLetterQueue {
    fn new(path: &ZPath, settings: &Settings) -> Result<Self> {
        Ok(Self {
            path: path.clone(),
            producer: Producer::new(path.clone(), settings.layout, settings.exactly_once.clone()),
            causes_path: ZPath::new(format!("{path}.causes"))?,
            cause_prefix: format_cause_prefix(path, &settings.queue_path),
        })
    }

    /// Returns false for a `letter` without a cause, which can belong to any queue.
    fn is_from_another_queue(&self, letter: &DeadLetter) -> bool {
        letter
            .cause
            .as_ref()
            .is_some_and(|cause| CauseName::parse(cause.path.name()).prefix != self.cause_prefix)
    }

    /// Stores the cause of the existing letter at `letter_path`.
    async fn store_cause(
        &self,
        session: &Session,
        letter_path: &ZPath,
        cause: &Error,
    ) -> Result<()> {
        let Some(stat) = session.exists(letter_path).await? else { return Ok(()) };
        let path = self.causes_path.child(format!("{}@{}", self.cause_prefix, stat.czxid()))?;
        session.create(path, format_cause(cause)).with_parents().idempotent().await.map(drop)
    }
}

/// The paths of a quarantined item. The derived order is the queue's delivery order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QuarantinedItem {
    sort_key: Option<SortKey>,
    item_path: ZPath,
    delay_path: ZPath,
    claim_path: ZPath,
}

/// Adds, lists and redrives the dead letters of one queue.
pub(crate) struct DeadLetters {
    settings: Arc<Settings>,
    /// `None` unless the option `dead_letter` is set.
    queue: Option<DeadLetterQueue>,
}

impl DeadLetters {
    pub(crate) fn new(settings: &Arc<Settings>) -> Result<Self> {
        let queue =
            settings.dead_letter_path.as_ref().map(|path| DeadLetterQueue::new(path, settings));
        Ok(Self { queue: queue.transpose()?, settings: settings.clone() })
    }

    /// Adds a letter with the `data` of the item at `item_path`, and commits `removal_ops` in the same transaction.
    pub(crate) async fn add_letter(
        &self,
        session: &Session,
        item_path: &ZPath,
        data: &[u8],
        removal_ops: &[Op],
        cause: &Error,
    ) -> Result<()> {
        let Some(queue) = &self.queue else { return Ok(()) };
        let prefix = self.settings.layout.parse_prefix(item_path.name());
        let create_cause = Op::create_sequential(
            queue.causes_path.child(&queue.cause_prefix)?,
            format_cause(cause),
        );
        let is_atomic = txn_size_limits(&self.settings.client).can_create_in_transactions();
        let mut includes_cause = is_atomic;
        let letter_paths = loop {
            let mut extra_ops = removal_ops.to_vec();
            extra_ops.extend(includes_cause.then(|| create_cause.clone()));
            match queue.producer.put(session, prefix, &[data], &extra_ops).await {
                // `create_cause` has failed. Create its parent if that is missing, and otherwise omit the cause.
                Err(error) if error.failed_op() == Some(1 + removal_ops.len()) => {
                    includes_cause = error.kind() == ErrorKind::NoNode
                        && session.ensure_path(&queue.causes_path).await.is_ok();
                }
                result => break result?,
            }
        };
        if !is_atomic && let Some(letter_path) = letter_paths.first() {
            // The item has moved, even if the server refuses its cause.
            let _ = queue.store_cause(session, letter_path, cause).await;
        }
        warn!(%cause, "an item has become a dead letter");
        self.settings.counters.record_outcome(DeliveryOutcome::DeadLettered);
        let count_children = async |path: &ZPath| {
            Ok::<_, Error>(session.exists(path).await?.map_or(0, |stat| stat.num_children()))
        };
        if try_join(count_children(&queue.causes_path), count_children(&queue.path))
            .await
            .is_ok_and(|(cause_count, letter_count)| {
                cause_count > 2 * letter_count + ORPHANED_CAUSE_MARGIN
            })
        {
            // Listing the letters deletes the orphaned causes.
            let _ = self.list_moved_items(session).await;
        }
        Ok(())
    }

    /// Blocks an item indefinitely, with a delay node that stores `cause`. Only the consumer that creates that node
    /// reports the quarantine.
    pub(crate) async fn quarantine_item(
        &self,
        session: &Session,
        item_path: &ZPath,
        item_stat: &Stat,
        claim_path: &ZPath,
        cause: &Error,
    ) -> Result<()> {
        let delay_path = ItemMetadata::Delay(QUARANTINE_DELAY).to_path(claim_path);
        let delay_node = match session.create(delay_path, format_cause(cause)).idempotent().await {
            Err(error) if error.kind() == ErrorKind::NodeExists => return Ok(()),
            result => result?,
        };
        if session.exists(item_path).await?.is_some_and(|stat| stat.is_same_node(item_stat)) {
            self.report_quarantine(cause);
            return Ok(());
        }
        // The item has been deleted, and its name may now belong to another item.
        session.delete(delay_node.path()).guaranteed(delay_node.stat()).await
    }

    pub(crate) fn report_quarantine(&self, cause: &Error) {
        warn!(%cause, "an item is set aside");
        self.settings.counters.record_error(cause);
        self.settings.counters.record_outcome(DeliveryOutcome::Quarantined);
    }

    pub(crate) async fn list_letters(&self, session: &Session) -> Result<Vec<DeadLetter>> {
        let mut letters = self.list_moved_items(session).await?;
        letters.extend(self.list_quarantined_items(session).await?);
        Ok(letters)
    }

    /// Returns this queue's letters in the dead-letter queue, and deletes the causes that have no letter.
    async fn list_moved_items(&self, session: &Session) -> Result<Vec<DeadLetter>> {
        let Some(queue) = &self.queue else { return Ok(Vec::new()) };
        let layout = self.settings.layout;
        // Causes are listed first, so the letter of each listed cause is listed too unless it has been deleted.
        let cause_paths = list_children_if_readable(session, &queue.causes_path).await?;
        let mut letter_paths = list_children(session, &queue.path).await?;
        letter_paths.sort_by_cached_key(|path| layout.parse_sort_key(path.name()));
        let cause_replies = session.get_many(&cause_paths).await?;
        let mut causes_by_czxid = BTreeMap::new();
        for (path, reply) in cause_paths.into_iter().zip(cause_replies) {
            if let Some((data, stat)) = reply {
                let letter_czxid =
                    CauseName::parse(path.name()).letter_czxid.unwrap_or(stat.czxid());
                causes_by_czxid.insert(letter_czxid, CauseNode::new(path, &data));
            }
        }
        let mut letters = Vec::new();
        for node in ItemNode::read_many(session, letter_paths, layout).await?.nodes {
            let cause = causes_by_czxid.remove(&node.stat.czxid());
            letters.push(DeadLetter::new(node, cause, None));
        }
        // Filter only after matching, so that the cause of another layout's or queue's letter is not deleted.
        letters.retain(|letter| {
            layout.is_item_name(letter.path.name()) && !queue.is_from_another_queue(letter)
        });
        for orphaned_cause in causes_by_czxid.into_values() {
            session.delete(orphaned_cause.path).if_exists().detach();
        }
        Ok(letters)
    }

    async fn list_quarantined_items(&self, session: &Session) -> Result<Vec<DeadLetter>> {
        let Settings { queue_path, claims_paths, layout, .. } = &*self.settings;
        let mut metadata_by_item = HashMap::<_, Vec<_>>::new();
        let mut items = Vec::new();
        for claims_path in claims_paths {
            for path in list_children_if_readable(session, claims_path).await? {
                let (item_name, metadata) = ItemMetadata::parse(path.name());
                metadata_by_item.entry(item_name.to_owned()).or_default().push(metadata);
                if metadata == ItemMetadata::Delay(QUARANTINE_DELAY) {
                    items.push(QuarantinedItem {
                        sort_key: layout.parse_sort_key(item_name),
                        item_path: queue_path.child(item_name)?,
                        delay_path: path.clone(),
                        claim_path: claims_path.child(item_name)?,
                    });
                }
            }
        }
        items.sort();
        let paths = Vec::from_iter(
            items.iter().flat_map(|item| [item.item_path.clone(), item.delay_path.clone()]),
        );
        let mut replies = session.get_many(paths).await?.into_iter();
        let mut letters = Vec::new();
        for QuarantinedItem { item_path, delay_path, claim_path, .. } in items {
            let item_reply = replies.next().flatten();
            let delay_reply = replies.next().flatten();
            let Some((data, stat)) = item_reply else { continue };
            let Some((cause_data, _)) = delay_reply else { continue };
            let metadata = metadata_by_item.remove(item_path.name()).unwrap_or_default();
            let adjustment = AttemptAdjustment::from_metadata(&stat, metadata.into_iter())
                .reset_at_version(stat.version());
            let attempt_reset = ItemMetadata::Attempts { czxid: stat.czxid(), adjustment };
            letters.push(DeadLetter::new(
                ItemNode { path: item_path, layout: *layout, data, stat },
                Some(CauseNode::new(delay_path, &cause_data)),
                Some(attempt_reset.to_path(&claim_path)),
            ));
        }
        Ok(letters)
    }

    /// Makes `letter` deliverable again in the source queue, to which `producer` writes.
    pub(crate) async fn redrive(
        &self,
        session: &Session,
        producer: &Producer,
        letter: &DeadLetter,
    ) -> Result<()> {
        let DeadLetter { path, stat, items, cause, attempt_reset_path } = letter;
        let redrive_error = |kind: ErrorKind, cause: &str| {
            Error::new(kind, "redrive the dead letter", cause).with_path(path)
        };
        let expected_parent = if letter.is_set_aside() {
            Some(&self.settings.queue_path)
        } else {
            self.queue
                .as_ref()
                .filter(|queue| !queue.is_from_another_queue(letter))
                .map(|queue| &queue.path)
        };
        if path.parent().as_ref() != expected_parent {
            let cause = format!(
                "`letter` does not belong to the queue \"{}\"; \
                 call `put_back` on the queue whose `dead_letters` returned it",
                self.settings.queue_path
            );
            return Err(redrive_error(ErrorKind::InvalidArgument, &cause));
        }
        if !session.exists(path).await?.is_some_and(|current| current.is_same_node(stat)) {
            return Err(redrive_error(
                ErrorKind::NoNode,
                "the node of `letter` has been deleted or already redriven",
            ));
        }
        if let Some(attempt_reset_path) = attempt_reset_path {
            create_metadata_node(session, attempt_reset_path).await?;
        } else {
            let items = Vec::from_iter(items.iter().map(Vec::as_slice));
            let delete_letter = Op::delete(path).version(stat.version());
            let prefix = self.settings.layout.parse_prefix(path.name());
            producer.put(session, prefix, &items, &[delete_letter]).await?;
        }
        if let Some(cause) = cause {
            let result = session.delete(&cause.path).if_exists().await;
            // A quarantined item stays blocked until this node is deleted. Any other cause is only an orphan.
            if letter.is_set_aside() {
                result?;
            }
        }
        Ok(())
    }
}

/// Returns no paths if `parent` is missing.
async fn list_children(session: &Session, parent: &ZPath) -> Result<Vec<ZPath>> {
    match session.children(parent).await {
        Err(error) if error.kind() == ErrorKind::NoNode => Ok(Vec::new()),
        names => names?.iter().map(|name| parent.child(name)).collect(),
    }
}

/// Also returns no paths after `NoAuth`, because a client needs permissions only on its queues' own znodes.
async fn list_children_if_readable(session: &Session, parent: &ZPath) -> Result<Vec<ZPath>> {
    match list_children(session, parent).await {
        Err(error) if error.kind() == ErrorKind::NoAuth => Ok(Vec::new()),
        result => result,
    }
}
