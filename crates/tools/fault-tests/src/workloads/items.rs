//! Putting numbered items into a queue, and tracking them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use zk_recipes::{Queue, QueueLayout};

use super::workload::sleep_with_jitter;
use crate::context::RunContext;
use crate::workers::StopSignal;

const PUT_INTERVAL: Duration = Duration::from_millis(240);

#[derive(Default)]
pub(super) struct Items {
    /// For each item, how many purges had ended when its put began.
    purges_before: Vec<u64>,
    pub(super) purges_begun: u64,
    pub(super) purges_ended: u64,
    /// The items that were put, and that no consumer has yet finished with.
    pub(super) outstanding: BTreeSet<usize>,
    /// The path at which each finished item was delivered.
    pub(super) finished: BTreeMap<usize, String>,
}

impl Items {
    /// Records that a consumer has finished `item`. Returns its earlier path if it is a duplicate.
    pub(super) fn finish(&mut self, item: usize, path: String) -> Option<String> {
        self.outstanding.remove(&item);
        self.finished.insert(item, path)
    }

    pub(super) fn may_be_purged(&self, item: usize) -> bool {
        self.purges_before[item] != self.purges_begun
    }

    pub(super) fn begin_purge(&mut self) {
        self.purges_begun += 1;
        self.outstanding.clear();
    }

    pub(super) fn end_purge(&mut self) {
        self.purges_ended += 1;
    }
}

pub(super) fn choose_layout() -> QueueLayout {
    use QueueLayout::*;
    [Simple, Simple, Simple, Distributed, Priority, Delay, Id][fastrand::usize(..7)]
}

pub(super) fn parse_item_number(data: &[u8]) -> Result<usize> {
    Ok(str::from_utf8(data)?.parse()?)
}

pub(super) async fn produce(
    queue: Queue,
    context: Arc<RunContext>,
    items: Arc<Mutex<Items>>,
    stop: StopSignal,
) -> Result<()> {
    while !stop.is_set() {
        let numbers = {
            let Items { purges_before, purges_ended, .. } = &mut *items.lock();
            let first = purges_before.len();
            purges_before
                .resize(first + fastrand::usize(1..=context.plan.size.min(7)), *purges_ended);
            first..purges_before.len()
        };
        context.budget_operations(numbers.len());
        if let Some(Ok(())) =
            context.run_or_cancel(queue.put_many(numbers.clone().map(|n| n.to_string()))).await
        {
            let mut items = items.lock();
            let is_outstanding =
                |item: &usize| !items.finished.contains_key(item) && !items.may_be_purged(*item);
            let outstanding: Vec<_> = numbers.filter(is_outstanding).collect();
            items.outstanding.extend(outstanding);
        }
        sleep_with_jitter(PUT_INTERVAL).await;
    }
    Ok(())
}
