//! Waiting until a node is deleted.

use std::time::Duration;

use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::subscription::{ChangeKind, ReadKind, ReadResult, WatchScope};
use zk_recipes_connection::time;
use zk_recipes_types::__private::ErrorExt;

use super::node_subscription::{Action, NodeSubscription, Observer};
use crate::{ErrorKind, Result, Stat, WatchMode, ZPath};

/// The polling interval for the parent of an unreadable node. The server sends no notification
/// while another subscription of this client keeps the parent's watch recursive.
const RELIST_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn wait_until_absent(context: &ClientContext, path: &str) -> Result<()> {
    let path = ZPath::new(path).map_err(|error| error.during("watch"))?;
    match (wait_for_deletion(context, &path).await, path.parent()) {
        // The server sends no notification for a node that this client may not read.
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NoAuth => {
            wait_until_unlisted(context, &parent, path.name()).await
        }
        (result, _) => result,
    }
}

async fn wait_for_deletion(context: &ClientContext, path: &ZPath) -> Result<()> {
    let observer = DeletionObserver { path, reads: &[], first_stat: None };
    NodeSubscription::open(context, path, WatchScope::Node)?.run(observer).await
}

async fn wait_until_unlisted(context: &ClientContext, parent: &ZPath, name: &str) -> Result<()> {
    let mut subscription = NodeSubscription::open(context, parent, WatchScope::ChildList)?;
    let mut observer = ChildListObserver { name, is_watching: false };
    loop {
        let next_batch = subscription.process_messages(&mut observer);
        match time::timeout(RELIST_INTERVAL, next_batch).await.transpose()? {
            Some(Some(())) => return Ok(()),
            None if observer.is_watching => subscription.refresh(&observer),
            _ => {}
        }
    }
}

/// Finishes when the node is deleted. Unlike a `Watcher`, it has no earlier stat to compare with,
/// so it needs one request fewer.
struct DeletionObserver<'a> {
    path: &'a ZPath,
    reads: &'static [ReadKind],
    /// A later stat shows whether the node was recreated while no watch was set.
    first_stat: Option<Stat>,
}

impl Observer for DeletionObserver<'_> {
    type Output = ();

    fn on_watch_established(&mut self, mode: WatchMode) -> Result<bool> {
        self.reads = match mode {
            WatchMode::OneShot => &[ReadKind::Data, ReadKind::Stat],
            _ => &[ReadKind::ReadableStat],
        };
        Ok(true)
    }

    fn on_change(&mut self, change: ChangeKind, path: ZPath) -> Action<()> {
        if change == ChangeKind::Deleted && path == *self.path {
            Action::Finish(())
        } else {
            Action::MarkDirty
        }
    }

    fn reads(&self) -> &'static [ReadKind] {
        self.reads
    }

    fn on_read(&mut self, stat: Option<Stat>, _: &[ReadResult]) -> Option<()> {
        let exists =
            stat.is_some_and(|stat| stat.is_same_node(self.first_stat.get_or_insert(stat)));
        (!exists).then_some(())
    }
}

/// Finishes when the watched node has no child `name`.
struct ChildListObserver<'a> {
    name: &'a str,
    is_watching: bool,
}

impl Observer for ChildListObserver<'_> {
    type Output = ();

    fn on_watch_established(&mut self, _: WatchMode) -> Result<bool> {
        self.is_watching = true;
        Ok(true)
    }

    fn on_change(&mut self, _: ChangeKind, _: ZPath) -> Action<()> {
        Action::MarkDirty
    }

    fn reads(&self) -> &'static [ReadKind] {
        &[ReadKind::Children]
    }

    fn on_read(&mut self, _: Option<Stat>, results: &[ReadResult]) -> Option<()> {
        let is_listed = results.iter().any(|result| match result {
            ReadResult::Children(names) => names.iter().any(|name| name == self.name),
            _ => false,
        });
        (!is_listed).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use zk_recipes_types::__private::StatFields;

    use super::*;

    fn stat_created_at(czxid: i64) -> Option<Stat> {
        Some(StatFields { czxid, ..StatFields::default() }.into_stat())
    }

    #[test]
    fn a_missing_or_recreated_node_counts_as_deleted() {
        let path = ZPath::root();
        let mut observer = DeletionObserver { path: &path, reads: &[], first_stat: None };
        assert_eq!(observer.on_read(stat_created_at(1), &[]), None);
        assert_eq!(observer.on_read(stat_created_at(1), &[]), None);
        assert_eq!(observer.on_read(stat_created_at(2), &[]), Some(()));
        assert_eq!(observer.on_read(None, &[]), Some(()));
    }
}
