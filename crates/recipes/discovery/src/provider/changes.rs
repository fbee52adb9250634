//! A service's changes as a stream.

use std::pin::Pin;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_core::Stream;
use futures_util::{StreamExt, stream};
use zk_recipes_core::ZPath;
use zk_recipes_toolkit::__private::{boxed_stream, watch_channel};

use super::listing::ListingContents;
use crate::Instance;

/// A change of a provider's [instances](crate::Listing::instances). The key is the node's path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change<P = serde_json::Value> {
    /// An instance has registered, or been enabled.
    #[non_exhaustive]
    Added {
        /// The path of the instance's node.
        key: ZPath,
        /// The instance.
        instance: Arc<Instance<P>>,
    },
    /// An instance has been updated, or has registered again.
    #[non_exhaustive]
    Updated {
        /// The path of the instance's node.
        key: ZPath,
        /// The instance now.
        instance: Arc<Instance<P>>,
    },
    /// An instance has been deleted or disabled, or has become invalid.
    #[non_exhaustive]
    Removed {
        /// The path of the instance's node.
        key: ZPath,
        /// The instance as it last was.
        instance: Arc<Instance<P>>,
    },
}

impl<P> Change<P> {
    /// Creates an [`Added`](Self::Added), for tests.
    pub fn added(key: ZPath, instance: Arc<Instance<P>>) -> Self {
        Self::Added { key, instance }
    }

    /// Creates an [`Updated`](Self::Updated), for tests.
    pub fn updated(key: ZPath, instance: Arc<Instance<P>>) -> Self {
        Self::Updated { key, instance }
    }

    /// Creates a [`Removed`](Self::Removed), for tests.
    pub fn removed(key: ZPath, instance: Arc<Instance<P>>) -> Self {
        Self::Removed { key, instance }
    }
}

/// The stream of [`Provider::changes`](crate::Provider::changes). It ends when the provider closes.
///
/// It has no queue: a slow reader skips intermediate states, and receives the changes that lead to
/// the current listing.
#[must_use = "streams do nothing unless polled"]
pub struct Changes<P = serde_json::Value>(Pin<Box<dyn Stream<Item = Change<P>> + Send + Sync>>);

impl<P: Send + Sync + 'static> Changes<P> {
    pub(crate) fn new(
        contents: Arc<ArcSwap<ListingContents<P>>>,
        mut notifications: watch_channel::Receiver<()>,
    ) -> Self {
        notifications.mark_changed();
        let start = (Arc::new(ListingContents::loading()), contents, notifications);
        let batches = stream::unfold(start, |(old, contents, mut notifications)| async move {
            notifications.changed().await.ok()?;
            let new = contents.load_full();
            Some((stream::iter(diff_listings(&old, &new)), (new, contents, notifications)))
        });
        Self(Box::pin(batches.flatten().fuse()))
    }
}

/// Additions come before removals, so that a balancer is never empty in between.
fn diff_listings<P>(old: &ListingContents<P>, new: &ListingContents<P>) -> Vec<Change<P>> {
    let added_or_updated = new.entries.iter().filter_map(|entry| match old.find(&entry.path) {
        Some(before) if Arc::ptr_eq(before, entry) => None,
        Some(_) => Some(Change::updated(entry.path.clone(), entry.instance.clone())),
        None => Some(Change::added(entry.path.clone(), entry.instance.clone())),
    });
    let removed = old.entries.iter().filter(|entry| new.find(&entry.path).is_none());
    added_or_updated
        .chain(removed.map(|entry| Change::removed(entry.path.clone(), entry.instance.clone())))
        .collect()
}

boxed_stream!(Changes<P>, Change<P>);
