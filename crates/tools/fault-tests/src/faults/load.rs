//! Faults that an application causes itself: bursts, large reads, unpolled futures, a blocked runtime.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinSet;
use zk_recipes::Client;
use zk_recipes::request::Reply;

use crate::context::{Member, RunContext, SESSION_TIMEOUT};
use crate::plan::Fault;

/// The requests in a burst, for each unit of the plan's size.
const BURST_REQUEST_COUNT: usize = 500;
/// The unpolled requests, for each unit of the plan's size.
const UNPOLLED_REQUEST_COUNT: usize = 150;
const LARGE_NODE: &str = "/large";

/// Generates load, and tracks its pending requests. Each may fail, but must complete.
pub(super) struct LoadGenerator {
    context: Arc<RunContext>,
    tasks: JoinSet<()>,
    unpolled: Vec<Reply<Option<zk_recipes::Stat>>>,
}

impl LoadGenerator {
    pub(super) async fn new(context: &Arc<RunContext>) -> Result<Self> {
        context.admin.create(LARGE_NODE, [0; 100_000]).await?;
        Ok(Self { context: context.clone(), tasks: JoinSet::new(), unpolled: Vec::new() })
    }

    pub(super) fn inject_fault(&mut self, fault: Fault, member: &Member) {
        let size = self.context.plan.size;
        // The factor 2 covers retries after a later fault.
        self.context.budget_requests(
            2 * size * if fault == Fault::SlowConnection { 1 } else { BURST_REQUEST_COUNT },
        );
        match fault {
            Fault::SlowConnection => {
                member.proxy.limit_bandwidth(500_000);
                self.read_large_node(&member.client, size);
            }
            Fault::Burst => self.send_burst(member.client.clone(), BURST_REQUEST_COUNT * size),
            Fault::UnpolledFutures => {
                self.leave_unpolled(&member.client, UNPOLLED_REQUEST_COUNT * size)
            }
            _ => self.block_runtime(SESSION_TIMEOUT / 2),
        }
    }

    /// Sends `count` requests at once. After each 1,000 replies it awaits another request, during
    /// which the burst's futures are not polled.
    fn send_burst(&mut self, client: Client, count: usize) {
        self.tasks.spawn(async move {
            let mut requests: FuturesUnordered<_> =
                (0..count).map(|_| client.exists("/").into_future()).collect();
            while requests.next().await.is_some() {
                if requests.len().is_multiple_of(1000) {
                    let _ = client.exists("/").await;
                }
            }
        });
    }

    /// Polls `count` requests once, and then not again until [`finish`](Self::finish).
    fn leave_unpolled(&mut self, client: &Client, count: usize) {
        for _ in 0..count {
            let mut request = client.exists("/").into_future();
            if (&mut request).now_or_never().is_none() {
                self.unpolled.push(request);
            }
        }
    }

    /// Starts `count` concurrent reads of 100 KB.
    fn read_large_node(&mut self, client: &Client, count: usize) {
        for _ in 0..count {
            self.tasks.spawn(client.get(LARGE_NODE).into_future().map(drop));
        }
    }

    /// Blocks this thread and each of the runtime's workers.
    fn block_runtime(&mut self, duration: Duration) {
        for _ in 0..tokio::runtime::Handle::current().metrics().num_workers() {
            self.tasks.spawn(async move { std::thread::sleep(duration) });
        }
        std::thread::sleep(duration);
    }

    pub(super) async fn finish(&mut self, timeout: Duration) -> Result<()> {
        let finished = async {
            while self.tasks.join_next().await.is_some() {}
            FuturesUnordered::from_iter(self.unpolled.drain(..)).count().await;
        };
        tokio::time::timeout(timeout, finished)
            .await
            .with_context(|| format!("the load's requests did not complete within {timeout:?}"))
    }
}
