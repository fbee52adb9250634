//! The commands from handles to the connection's thread. Requests go through the scheduler's queue
//! instead.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use zk_recipes_types::{Result, ZPath};

use crate::watch::DeletionWaiter;
use crate::watch::subscription::{SubscriptionQueue, SubscriptionRequest};

pub(crate) enum Command {
    Subscribe(Arc<SubscriptionQueue>),
    Unsubscribe(Arc<SubscriptionQueue>),
    WatchSubscription(SubscriptionRequest),
    /// `None` says that a waiter has given up.
    WatchDeletion(ZPath, Option<DeletionWaiter>),
    /// Work that must continue after its caller has gone.
    CleanUp(BoxFuture<'static, Result<()>>),
    /// Resolves when a recipe that is closing has finished. The client stays open until then.
    AwaitRecipe(BoxFuture<'static, Result<()>>),
    /// Work that a close does not wait for.
    Run(BoxFuture<'static, ()>),
    HostsChanged,
    Close,
}
