//! One workload for each recipe. Each checks safety while it runs, and convergence after each round.

mod barriers;
mod caches;
mod contention;
mod controllers;
mod counters;
mod deliveries;
mod history;
mod items;
mod leaders;
mod locks;
mod ordered_writes;
mod plain_requests;
mod queue_order;
mod registration;
mod semaphores;
mod shards;
mod takes;
mod workload;

use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;

pub(crate) use self::workload::Workload;
use crate::context::RunContext;
use crate::plan::Recipe;

pub(crate) async fn start(
    recipe: Recipe,
    context: &Arc<RunContext>,
    rng: Rng,
) -> Result<Box<dyn Workload>> {
    let context = context.clone();
    Ok(match recipe {
        Recipe::Caches => Box::new(caches::Caches::start(context, rng).await?),
        Recipe::Controllers => Box::new(controllers::Controllers::start(context).await?),
        Recipe::Contention => Box::new(contention::Contention::new(context)),
        Recipe::Registrations => Box::new(registration::Registrations::start(context, rng).await?),
        Recipe::Locks => Box::new(locks::Locks::start(context).await?),
        Recipe::Leaders => Box::new(leaders::Leaders::start(context).await?),
        Recipe::Deliveries => Box::new(deliveries::Deliveries::new(context)),
        Recipe::Takes => Box::new(takes::Takes::new(context)),
        Recipe::QueueOrder => Box::new(queue_order::QueueOrder::new(context)),
        Recipe::Semaphores => Box::new(semaphores::Semaphores::new(context)),
        Recipe::Counters => Box::new(counters::Counters::new(context)),
        Recipe::Barriers => Box::new(barriers::Barriers::new(context)),
        Recipe::Shards => Box::new(shards::ShardedJob::start(context)),
        Recipe::OrderedWrites => Box::new(ordered_writes::OrderedWrites::new(context)),
        Recipe::PlainRequests => Box::new(plain_requests::PlainRequests::new(context, rng)),
    })
}
