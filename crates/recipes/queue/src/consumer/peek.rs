//! Reads the first item without acquiring it.

use std::sync::Arc;

use futures_util::future::join;
use parking_lot::Mutex;
use zk_recipes_core::{ErrorKind, Result, Session, Stat};

use crate::format::ItemNode;
use crate::settings::Settings;

/// Caches the last listing for as long as the stat of the queue's znode is unchanged.
#[derive(Default)]
pub(crate) struct PeekCache(Mutex<Option<Listing>>);

#[derive(Clone)]
struct Listing {
    /// The stat of the queue's znode just before it was listed.
    queue_stat: Stat,
    sorted_names: Arc<[String]>,
}

impl PeekCache {
    /// Skips nodes that contain no item, and lists again if a listed node has been deleted.
    pub(crate) async fn read_first_item(
        &self,
        settings: &Settings,
        session: &Session,
    ) -> Result<Option<Vec<u8>>> {
        'list: loop {
            for name in self.list_item_names(settings, session).await?.iter() {
                let path = settings.queue_path.child(name)?;
                let Some(node) =
                    ItemNode::read_many(session, vec![path], settings.layout).await?.nodes.pop()
                else {
                    continue 'list;
                };
                if let Some(item) = node.split_items(1).items.pop() {
                    return Ok(Some(item));
                }
            }
            return Ok(None);
        }
    }

    async fn list_item_names(
        &self,
        settings: &Settings,
        session: &Session,
    ) -> Result<Arc<[String]>> {
        let Settings { queue_path, layout, .. } = settings;
        let cached = self.0.lock().clone();
        if let Some(listing) = cached
            && session.exists(queue_path).await? == Some(listing.queue_stat)
        {
            return Ok(listing.sorted_names);
        }
        let (queue_stat, names) = join(
            session.exists(queue_path).into_future(),
            session.children(queue_path).into_future(),
        )
        .await;
        let mut names = match names {
            Err(error) if error.kind() == ErrorKind::NoNode => Vec::new(),
            names => names?,
        };
        names.retain(|name| layout.is_item_name(name));
        names.sort_by_cached_key(|name| layout.parse_sort_key(name));
        let sorted_names = Arc::<[String]>::from(names);
        *self.0.lock() = queue_stat?
            .map(|queue_stat| Listing { queue_stat, sorted_names: sorted_names.clone() });
        Ok(sorted_names)
    }
}
