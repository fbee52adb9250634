//! Consumers that take items, through short-lived handles and clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::{Client, Queue, QueueLayout};

use super::items::{Items, choose_layout, parse_item_number, produce};
use super::workload::{Workload, sleep_with_jitter};
use crate::context::{Member, RunContext, create_client_builder};
use crate::recovery::wait_for_recovery;
use crate::workers::{StopSignal, Workers};

const INTERVAL: Duration = Duration::from_millis(60);

struct Shared {
    context: Arc<RunContext>,
    layout: QueueLayout,
    items: Arc<Mutex<Items>>,
    /// Whether an error of this round has reported that items may be lost.
    may_have_lost_items: AtomicBool,
}

pub(super) struct Takes {
    shared: Arc<Shared>,
    workers: Workers,
}

impl Takes {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        let shared = Shared {
            context,
            layout: choose_layout(),
            items: Arc::default(),
            may_have_lost_items: false.into(),
        };
        Self { shared: Arc::new(shared), workers: Workers::default() }
    }
}

#[async_trait(?Send)]
impl Workload for Takes {
    async fn start_round(&mut self) -> Result<()> {
        let Shared { context, items, .. } = &*self.shared;
        for member in &context.members {
            let queue = self.shared.build_queue(&member.client)?;
            self.workers.spawn(member, |stop| produce(queue, context.clone(), items.clone(), stop));
            self.workers.spawn(member, |stop| self.shared.clone().consume(member.clone(), stop));
        }
        Ok(())
    }

    async fn finish_round(&mut self, could_lose_sessions: bool) -> Result<String> {
        self.workers.stop().await?;
        let shared = &self.shared;
        let queue = self.shared.build_queue(&self.shared.context.admin)?;
        let may_have_lost_items =
            shared.may_have_lost_items.swap(false, Relaxed) || could_lose_sessions;
        wait_for_recovery(async || {
            shared.context.admin.sync().await?;
            while let Some(item) = queue.poll().await? {
                shared.record_item(&item)?;
            }
            let lost = &shared.items.lock().outstanding;
            ensure!(lost.is_empty() || may_have_lost_items, "the items {lost:?} are lost");
            Ok(())
        })
        .await?;
        let mut items = shared.items.lock();
        items.outstanding.clear();
        Ok(format!("{} items taken", items.finished.len()))
    }
}

impl Shared {
    fn build_queue(&self, client: &Client) -> Result<Queue> {
        Ok(Queue::builder(client, "/takes").layout(self.layout).build()?)
    }

    async fn consume(self: Arc<Self>, member: Member, stop: StopSignal) -> Result<()> {
        while !stop.is_set() {
            if fastrand::u8(..4) > 0 {
                self.take_items(&member.client, &stop).await?;
            } else if let Ok(client) =
                create_client_builder(&member.proxy, &self.context.plan).connect().await
            {
                self.context.budget_operations(1);
                self.take_items(&client, &stop).await?;
                self.may_have_lost_items.fetch_or(client.close().await.is_err(), Relaxed);
            }
        }
        Ok(())
    }

    /// Takes a few items through a new handle, which is dropped immediately after its last call.
    async fn take_items(&self, client: &Client, stop: &StopSignal) -> Result<()> {
        let queue = self.build_queue(client)?;
        for _ in 0..fastrand::usize(1..10) {
            sleep_with_jitter(INTERVAL).await;
            let take = async {
                match fastrand::u8(..4) {
                    0 => queue.poll().await.map(Vec::from_iter),
                    1 => queue.take_many(self.context.plan.size).await,
                    _ => queue.take().await.map(|item| vec![item]),
                }
            };
            match stop.run_until_stopped(self.context.run_or_cancel(take)).await.flatten() {
                Some(Ok(items)) => items.iter().try_for_each(|item| self.record_item(item))?,
                Some(Err(error)) if error.may_have_applied() => {
                    self.may_have_lost_items.store(true, Relaxed)
                }
                Some(Err(error)) if !error.is_transient() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    fn record_item(&self, data: &[u8]) -> Result<()> {
        let item = parse_item_number(data)?;
        let is_new = self.items.lock().finish(item, String::new()).is_none();
        self.context.assert_invariant(is_new, format_args!("the item {item} was taken twice"));
        Ok(())
    }
}
