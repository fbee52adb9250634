//! The index of a queue's items and metadata nodes, and the rules for listing them again.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use zk_recipes_core::{Error, ErrorKind, Result, Session, Stat, ZPath};
use zk_recipes_toolkit::__private::time;

use super::availability::{Availability, MetadataNode};
use super::child_list::{ChildChange, ChildList};
use crate::format::{
    AttemptAdjustment, ClaimsPath, ItemMetadata, ItemNode, StoredAdjustment,
    count_created_children, unix_time_now,
};
use crate::settings::Settings;

/// A stale listing is replaced after one read miss (a listed item that no longer exists) for this many names. Each
/// deletion therefore costs a consumer at most this many listed names, regardless of the queue's length.
const NAMES_PER_READ_MISS: usize = 64;

/// The server sends no notification for a claim that this client may not read. While claims exist, a waiting
/// consumer therefore verifies the child counts at this interval.
const COUNT_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The longest timer for a due time or a delay, because the wall clock can be adjusted during the wait.
const MAX_DUE_TIME_WAIT: Duration = Duration::from_secs(60);

/// The consumer that removes an item has this long to delete its metadata nodes before others do.
const MIN_ORPHAN_AGE: Duration = Duration::from_secs(5);
const ORPHAN_BATCH_SIZE: usize = 64;

/// A notification costs about as much as this many names in a listing.
const NAMES_PER_NOTIFICATION: usize = 4;
/// An idle index is kept for at least this many messages, however short its listings are.
const MIN_IDLE_MESSAGES: usize = 1000;

/// If the first listing has more available items than this, the watch on the queue is removed until the next
/// listing, which will not be needed soon. The watch would cause a notification for each item that other consumers
/// remove, and removing it during that traffic costs one request for each notification in flight.
const LONG_BACKLOG_ITEMS: usize = 50_000;

pub(crate) struct QueueIndex {
    item_list: ChildList,
    /// Indexed by [`ClaimsPath`]. A consumer creates its claims in one of them, and respects the metadata in all.
    metadata_lists: Vec<ChildList>,
    availability: Availability,
    /// Whether a new item can sort before existing ones.
    is_ranked: bool,
    /// Whether the server has denied this client a create at [`ClaimsPath::Sibling`].
    is_sibling_path_denied: bool,
    /// How many listed items were missing when they were read, since the last listing.
    read_misses: usize,
    /// The `czxid` of the queue's znode to which all pending delays are known to belong.
    delays_verified_for_czxid: Option<i64>,
    counts_verified_at: Instant,
    is_first_refresh: bool,
}

impl QueueIndex {
    pub(crate) fn subscribe(settings: &Settings) -> Result<Self> {
        let subscribe = |path: &ZPath| ChildList::subscribe(&settings.client, path);
        Ok(Self {
            item_list: subscribe(&settings.queue_path)?,
            metadata_lists: settings.claims_paths.iter().map(subscribe).collect::<Result<_>>()?,
            availability: Availability::new(settings.layout),
            is_ranked: settings.layout.is_ranked(),
            is_sibling_path_denied: false,
            read_misses: 0,
            delays_verified_for_czxid: None,
            counts_verified_at: time::now(),
            is_first_refresh: true,
        })
    }

    /// Returns the metadata lists, and then the item list.
    fn all_lists(&self) -> impl Iterator<Item = &ChildList> {
        self.metadata_lists.iter().chain([&self.item_list])
    }

    fn all_lists_mut(&mut self) -> impl Iterator<Item = &mut ChildList> {
        self.metadata_lists.iter_mut().chain([&mut self.item_list])
    }

    /// Returns how many messages all subscriptions have delivered.
    pub(crate) fn message_count(&self) -> usize {
        self.all_lists().map(|list| list.message_count).sum()
    }

    /// Returns true if `message_count` messages cost more than the listings for a new index.
    pub(crate) fn is_cheaper_to_rebuild(&self, message_count: usize) -> bool {
        let name_count: usize = self.all_lists().map(ChildList::len).sum();
        message_count > MIN_IDLE_MESSAGES + name_count / NAMES_PER_NOTIFICATION
    }

    /// Applies all received messages, and registers `cx` for the next. It fails once the client has stopped.
    pub(crate) fn poll_changes(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.availability.set_time(unix_time_now());
        let mut changes = Vec::new();
        self.item_list.poll_changes(cx, &mut changes)?;
        for ChildChange { name, exists } in changes.drain(..) {
            self.availability.set_item(name, exists);
        }
        for list in &mut self.metadata_lists {
            list.poll_changes(cx, &mut changes)?;
            for ChildChange { name, exists } in changes.drain(..) {
                if let Ok(path) = list.path.child(&*name) {
                    self.availability.set_metadata(path, exists);
                }
            }
        }
        Ok(())
    }

    /// Applies all received messages. Notifications precede later replies, so with persistent watches the index
    /// is then at least as recent as the last reply.
    pub(crate) fn apply_received_changes(&mut self) -> Result<()> {
        self.poll_changes(&mut Context::from_waker(Waker::noop()))
    }

    pub(crate) fn has_server_error(&self) -> bool {
        self.all_lists().any(|list| list.server_error.is_some())
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.all_lists().all(ChildList::is_loaded) && !self.item_list.may_be_recreated
    }

    /// Sends the listings that are necessary to know the first `requested_items` available items.
    pub(crate) async fn refresh(
        &mut self,
        session: &Session,
        requested_items: usize,
    ) -> Result<()> {
        self.apply_received_changes()?;
        for list in &mut self.metadata_lists {
            list.needs_listing |= list.is_stale;
        }
        self.wait_for_listings(session).await?;
        if self.item_list.is_stale && self.should_list_items(session, requested_items).await? {
            self.item_list.needs_listing = true;
            self.read_misses = 0;
            self.wait_for_listings(session).await?;
        }
        if self.item_list.may_be_recreated {
            self.delete_delays_of_deleted_queue(session).await?;
            self.item_list.may_be_recreated = false;
        }
        if std::mem::take(&mut self.is_first_refresh)
            && self.item_list.has_persistent_watch()
            && self.item_list.len() > LONG_BACKLOG_ITEMS
            && self.available_items().nth(LONG_BACKLOG_ITEMS).is_some()
        {
            let stat = session.exists(&self.item_list.path).await?;
            self.apply_received_changes()?;
            if self.is_loaded() {
                self.item_list.unsubscribe(stat);
            }
        }
        Ok(())
    }

    /// Returns true if a stale item listing should be replaced.
    async fn should_list_items(&self, session: &Session, requested_items: usize) -> Result<bool> {
        let has_too_few_items =
            self.available_items().take(requested_items).count() < requested_items;
        if has_too_few_items || self.remaining_read_misses() == 0 {
            return Ok(true);
        }
        if !self.is_ranked && !self.item_list.is_unsubscribed() {
            return Ok(false);
        }
        // An unlisted item may sort first, so list again if any child has been created.
        let creation_history =
            |stat: Option<Stat>| (stat.map(|stat| stat.czxid()), count_created_children(stat));
        let current_stat = session.exists(&self.item_list.path).await?;
        Ok(creation_history(current_stat) != creation_history(self.item_list.listed_stat))
    }

    /// Returns how many more read misses cause a stale listing to be replaced.
    pub(crate) fn remaining_read_misses(&self) -> usize {
        (self.item_list.len() / NAMES_PER_READ_MISS + 1).saturating_sub(self.read_misses)
    }

    /// Waits until all watches are established and all needed listings have arrived.
    async fn wait_for_listings(&mut self, session: &Session) -> Result<()> {
        let all_loaded = poll_fn(|cx| {
            self.poll_changes(cx)?;
            self.all_lists_mut().for_each(ChildList::list_if_needed);
            if self.all_lists().all(ChildList::is_loaded) {
                Poll::Ready(Ok::<_, Error>(()))
            } else {
                Poll::Pending
            }
        });
        tokio::select! {
            biased;
            result = all_loaded => result?,
            // This request fails with the reason why the session has ended.
            () = session.ended() => drop(session.exists(&self.item_list.path).await?),
        }
        // A client needs no permissions on the two default claims paths.
        let required_lists = [&self.item_list]
            .into_iter()
            .chain(self.metadata_lists.get(ClaimsPath::Custom as usize));
        let required_errors = required_lists.filter_map(|list| list.server_error.as_ref());
        let other_errors = self
            .metadata_lists
            .iter()
            .filter_map(|list| list.server_error.as_ref())
            .filter(|error| error.kind() != ErrorKind::NoAuth);
        required_errors.chain(other_errors).next().cloned().map_or(Ok(()), Err)
    }

    /// Deletes the delay nodes that are older than the queue's znode. A recreated queue reuses item names, so
    /// those would delay unrelated items.
    async fn delete_delays_of_deleted_queue(&mut self, session: &Session) -> Result<()> {
        if self.availability.pending_delays().next().is_none() {
            return Ok(());
        }
        let paths = Vec::from_iter(self.all_lists().map(|list| list.path.clone()));
        let mut stats = read_stats(session, &paths).await?;
        let Some(queue_czxid) = stats.pop().flatten().map(|stat| stat.czxid()) else {
            return Ok(());
        };
        if self.delays_verified_for_czxid != Some(queue_czxid)
            && stats.iter().flatten().any(|claims_stat| claims_stat.czxid() < queue_czxid)
        {
            let delay_paths = Vec::from_iter(self.availability.pending_delays().cloned());
            for (path, reply) in delay_paths.iter().zip(session.get_many(&delay_paths).await?) {
                if let Some((_, stat)) = reply.filter(|(_, stat)| stat.czxid() < queue_czxid) {
                    session.delete(path).guaranteed(&stat).detach();
                    self.availability.set_metadata(path.clone(), false);
                }
            }
        }
        self.delays_verified_for_czxid = Some(queue_czxid);
        Ok(())
    }

    pub(crate) fn is_count_check_due(&self) -> bool {
        self.has_claims() && time::elapsed_since(self.counts_verified_at) >= COUNT_CHECK_INTERVAL
    }

    /// Compares each list's length with the server's child count, and marks it stale if they differ. The round
    /// trip also guarantees that the notifications for all earlier changes have been received.
    pub(crate) async fn verify_child_counts(&mut self, session: &Session) -> Result<()> {
        let (paths, message_counts): (Vec<_>, Vec<_>) = self
            .all_lists()
            .filter(|list| list.path == self.item_list.path || list.len() > 0)
            .map(|list| (list.path.clone(), list.message_count))
            .unzip();
        let stats = read_stats(session, &paths).await?;
        self.apply_received_changes()?;
        for list in self.all_lists_mut() {
            // The counts are comparable only if the list has received no message during the round trip.
            let stat_index = paths
                .iter()
                .zip(&message_counts)
                .position(|(path, count)| *path == list.path && *count == list.message_count);
            if let Some(stat_index) = stat_index {
                list.is_stale |=
                    stats[stat_index].map_or(0, |stat| stat.num_children()) != list.len();
            }
        }
        self.counts_verified_at = time::now();
        Ok(())
    }

    /// Waits until an item may have become available, or periodic maintenance is due. It is cancel-safe.
    pub(crate) async fn wait_for_change(&mut self) -> Result<()> {
        let until_available = self.availability.next_available_time().map(|available_at| {
            available_at.saturating_sub(unix_time_now()).min(MAX_DUE_TIME_WAIT)
        });
        let until_count_check = self.has_claims().then(|| {
            COUNT_CHECK_INTERVAL.saturating_sub(time::elapsed_since(self.counts_verified_at))
        });
        let until_orphan_deletion = self
            .availability
            .oldest_orphan_time()
            .map(|orphaned_at| (orphaned_at + MIN_ORPHAN_AGE).saturating_sub(unix_time_now()));
        let timeouts = [until_available, until_count_check, until_orphan_deletion];
        let timeout = timeouts.into_iter().flatten().min().unwrap_or(Duration::MAX);
        let initial_message_count = self.message_count();
        let changed = poll_fn(|cx| {
            self.poll_changes(cx)?;
            let has_changed = self.message_count() > initial_message_count
                || self.all_lists().any(|list| list.is_stale || list.needs_listing);
            if has_changed { Poll::Ready(Ok(())) } else { Poll::Pending }
        });
        time::timeout(timeout, changed).await.unwrap_or(Ok(()))
    }

    /// Returns the names of the items that can be delivered, in delivery order.
    pub(crate) fn available_items(&self) -> impl Iterator<Item = &str> {
        self.availability.available_items()
    }

    /// Returns true if the item `name` exists and is neither claimed nor delayed.
    pub(crate) fn is_unblocked(&self, name: &str) -> bool {
        self.availability.is_unblocked(name)
    }

    pub(crate) fn has_claims(&self) -> bool {
        self.availability.has_claims()
    }

    /// Removes an item that is known to be deleted, and returns true if it was listed. Call
    /// [`apply_received_changes`](Self::apply_received_changes) first.
    pub(crate) fn remove_item(&mut self, name: &str) -> bool {
        let was_listed = self.item_list.remove_name(name);
        if was_listed {
            self.availability.set_item(name.into(), false);
        }
        was_listed
    }

    /// Calls [`remove_item`](Self::remove_item) for an item that was missing when it was read.
    pub(crate) fn record_read_miss(&mut self, name: &str) {
        if self.remove_item(name) {
            self.read_misses += 1;
        }
    }

    /// Makes the item `name` unavailable to this consumer for `duration`.
    pub(crate) fn skip_item(&mut self, name: &str, duration: Duration) {
        self.availability.skip_item(name, duration);
    }

    /// Records that a claim or a delay exists for the item `name`. If no notification has reported it, the
    /// metadata is listed again.
    pub(crate) fn on_item_blocked(&mut self, name: &str) -> Result<()> {
        self.apply_received_changes()?;
        let claims_path = self.select_claims_path();
        self.metadata_lists[claims_path as usize].is_stale |= self.availability.is_unblocked(name);
        Ok(())
    }

    /// Records that this consumer's claims path has been deleted, whether or not a notification has reported it.
    pub(crate) fn on_claims_path_missing(&mut self) {
        let claims_path = self.select_claims_path();
        self.metadata_lists[claims_path as usize].needs_listing = true;
    }

    /// Returns the attempt adjustment of an acquired `node`, and deletes its other metadata nodes, which are
    /// obsolete: expired delays, and adjustments for an earlier node of the same name.
    pub(crate) fn prune_metadata(&self, session: &Session, node: &ItemNode) -> StoredAdjustment {
        let metadata_nodes = || self.availability.persistent_metadata(node.path.name());
        let adjustment = AttemptAdjustment::from_metadata(
            &node.stat,
            metadata_nodes().map(|metadata_node| metadata_node.metadata),
        );
        let mut paths = Vec::new();
        for MetadataNode { path, metadata } in metadata_nodes() {
            match metadata {
                ItemMetadata::Attempts { czxid, .. } if *czxid == node.stat.czxid() => {
                    paths.push(path.clone())
                }
                _ => session.delete(path).if_exists().detach(),
            }
        }
        StoredAdjustment { adjustment, paths }
    }

    /// Deletes one batch of the metadata nodes whose items no longer exist.
    pub(crate) async fn delete_orphaned_metadata(&mut self, session: &Session) -> Result<()> {
        let names = Vec::from_iter(
            self.availability.orphans(MIN_ORPHAN_AGE).take(ORPHAN_BATCH_SIZE).cloned(),
        );
        if names.is_empty() {
            return Ok(());
        }
        let item_paths = names
            .iter()
            .map(|name| self.item_list.path.child(&**name))
            .collect::<Result<Vec<_>>>()?;
        for (name, item_stat) in names.iter().zip(read_stats(session, &item_paths).await?) {
            if item_stat.is_some() {
                // The item exists, and is only missing from a stale listing.
                self.availability.set_item(name.clone(), true);
                self.item_list.insert_name(name.clone());
                continue;
            }
            let metadata_nodes = self.availability.persistent_metadata(name);
            for path in Vec::from_iter(metadata_nodes.map(|node| node.path.clone())) {
                session.delete(&path).if_exists().detach();
                self.availability.set_metadata(path, false);
            }
        }
        Ok(())
    }

    /// Returns where this consumer creates its claims. Once the nested path exists, all consumers use it, because
    /// the consumer that created it may have no permission to read the sibling path.
    fn select_claims_path(&self) -> ClaimsPath {
        if self.metadata_lists.get(ClaimsPath::Custom as usize).is_some() {
            ClaimsPath::Custom
        } else if self.is_sibling_path_denied
            || self.metadata_lists[ClaimsPath::Sibling as usize].server_error.is_some()
            || self.metadata_lists[ClaimsPath::Nested as usize].exists
        {
            ClaimsPath::Nested
        } else {
            ClaimsPath::Sibling
        }
    }

    /// Returns the parent for this consumer's metadata nodes, and creates it if it is missing.
    pub(crate) async fn ensure_claims_path(&mut self, session: &Session) -> Result<ZPath> {
        loop {
            let claims_path = self.select_claims_path();
            let list = &self.metadata_lists[claims_path as usize];
            let path = list.path.clone();
            if list.exists {
                return Ok(path);
            }
            let create = || session.create(&path, "").idempotent();
            let mut result = match claims_path {
                // Curator's consumers stop if their `lockPath` is deleted, so it must not be a container.
                ClaimsPath::Custom => create().with_parents().await,
                ClaimsPath::Sibling | ClaimsPath::Nested => {
                    create().container().with_container_parents().await
                }
            };
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                result = create().with_parents().await;
            }
            match result {
                Err(error)
                    if error.kind() == ErrorKind::NoAuth && self.use_nested_claims_path() => {}
                Err(error) if error.kind() != ErrorKind::NodeExists => return Err(error),
                _ => return Ok(path),
            }
        }
    }

    /// Falls back from the sibling claims path to the nested one after `NoAuth`. Returns false if the sibling
    /// path was not in use, so that there is no fallback.
    pub(crate) fn use_nested_claims_path(&mut self) -> bool {
        let has_fallback = self.select_claims_path() == ClaimsPath::Sibling;
        self.is_sibling_path_denied |= has_fallback;
        has_fallback
    }
}

/// Returns `None` for a node that is missing, or that this client may not read.
async fn read_stats(session: &Session, paths: &[ZPath]) -> Result<Vec<Option<Stat>>> {
    let read_stat = async |path: &ZPath| match session.exists(path).await {
        Err(error) if error.kind() == ErrorKind::NoAuth => Ok(None),
        result => result,
    };
    try_join_all(Vec::from_iter(paths.iter().map(read_stat))).await
}
