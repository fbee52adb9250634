//! Members that use one queue sequentially. Its znode is deleted whenever it is empty, like Curator's
//! container. No two calls overlap, so the items must be delivered in FIFO order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use zk_recipes::{Client, Queue};

use super::items::parse_item_number;
use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::workers::{StopSignal, Workers};

const INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct QueueOrder {
    context: Arc<RunContext>,
    round: u32,
    workers: Workers<usize>,
}

impl QueueOrder {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        Self { context, round: 0, workers: Workers::default() }
    }
}

#[async_trait(?Send)]
impl Workload for QueueOrder {
    async fn start_round(&mut self) -> Result<()> {
        self.round += 1;
        let context = self.context.clone();
        let path = format!("/in-order/{}", self.round);
        self.workers.spawn(&self.context.members[0], |stop| put_and_poll(context, path, stop));
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        Ok(format!("{} items in order", self.workers.stop().await?.iter().sum::<usize>()))
    }
}

/// Returns the number of items that it has put. It returns early after an in-doubt call.
async fn put_and_poll(context: Arc<RunContext>, path: String, stop: StopSignal) -> Result<usize> {
    let handle = |client: &Client| Queue::new(client, &path).map(|queue| (client.clone(), queue));
    let handles = context.members.iter().map(|member| handle(&member.client));
    let handles = handles.collect::<Result<Vec<_>, _>>()?;
    let mut expected = VecDeque::new();
    let mut put_count = 0;
    while !stop.is_set() {
        sleep_with_jitter(INTERVAL).await;
        context.budget_operations(1);
        let (client, queue) = &handles[fastrand::usize(..handles.len())];
        if client.sync().await.is_err() {
            continue;
        } else if expected.is_empty() || fastrand::u8(..8) == 0 {
            let is_in_doubt =
                expected.is_empty() && context.admin.delete(&path).if_exists().await.is_err();
            let items = put_count..put_count + fastrand::usize(1..6);
            // Puts keep the order in which they began, unless one is throttled.
            let throttled =
                || context.members.iter().map(|m| m.proxy.traffic().throttled()).sum::<u64>();
            let previous_throttled_count = throttled();
            if is_in_doubt
                || try_join_all(items.clone().map(|item| queue.put(item.to_string())))
                    .await
                    .is_err()
                || throttled() != previous_throttled_count
            {
                break;
            }
            put_count = items.end;
            expected.extend(items);
        } else {
            let Ok(item) = queue.poll().await else { break };
            let item = item.as_deref().map(parse_item_number).transpose()?;
            let oldest = expected.pop_front();
            ensure!(item == oldest, "expected the queue to deliver {oldest:?}, found {item:?}");
        }
    }
    Ok(put_count)
}
