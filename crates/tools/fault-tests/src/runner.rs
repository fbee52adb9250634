//! Running a plan: rounds of faults, a check of each workload after each round, and a leak check.

use std::error::Error as _;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};
use zk_recipes::{Client, Error, ZPath};
use zk_recipes_tests::read_server_nodes;

use crate::context::RunContext;
use crate::faults::{FaultInjector, Servers};
use crate::plan::Plan;
use crate::recovery::wait_for_recovery;
use crate::workloads::{self, Workload};

/// Each member's request budget per second for lease renewal and recovery, beyond its operations.
const REQUESTS_PER_SECOND: u64 = 40;
/// How long the clients must send no request after all recipes have been dropped.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// The statistics of a completed run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// The number of injected faults.
    pub fault_count: usize,
    /// The number of requests that the members sent.
    pub request_count: u64,
    /// The duration of the run, by the clients' clock.
    pub elapsed: Duration,
}

/// Runs `plan`, and calls `report` with a summary line after each round.
///
/// # Errors
/// The first violation.
pub async fn run_plan(
    servers: Servers,
    plan: Plan,
    mut rng: Rng,
    report: impl Fn(&str),
) -> Result<Totals> {
    let mut injector = FaultInjector::start(servers, plan, rng.fork()).await?;
    let context = injector.context.clone();
    let result = run_rounds(&mut injector, rng, report).await;
    // A violation that a workload recorded is the likely root cause of a later error.
    context.check_violations().and(result)
}

async fn run_rounds(
    injector: &mut FaultInjector,
    mut rng: Rng,
    report: impl Fn(&str),
) -> Result<Totals> {
    let context = injector.context.clone();
    let started_at = Instant::now();
    let mut workloads = Vec::new();
    for recipe in &context.plan.recipes {
        workloads.push((recipe, workloads::start(*recipe, &context, rng.fork()).await?));
    }
    while started_at.elapsed() < context.plan.min_duration
        || injector.fault_count() < context.plan.min_fault_count
    {
        for (_, workload) in &mut workloads {
            workload.start_round().await?;
        }
        sleep(Duration::from_millis(rng.u64(..300))).await;
        let max_fault_count = context.plan.max_faults_per_round;
        for _ in 0..rng.usize(max_fault_count.div_ceil(4)..max_fault_count) {
            injector.inject_fault().await?;
            for (recipe, workload) in &mut workloads {
                workload.run_admin_action().await.with_context(|| format!("{recipe:?}"))?;
            }
            context.check_violations()?;
        }
        // Some rounds end with writes that only a resync can find, others with writes that only a
        // watch set after the reconnect can.
        if rng.bool() {
            workloads.iter_mut().for_each(|(_, workload)| workload.stop_writing());
        }
        let could_lose_sessions = injector.recover_all().await?;
        workloads.iter_mut().for_each(|(_, workload)| workload.stop_writing());
        let checks =
            workloads.iter_mut().map(async |(recipe, workload): &mut (_, Box<dyn Workload>)| {
                workload
                    .finish_round(could_lose_sessions)
                    .await
                    .with_context(|| format!("{recipe:?}"))
            });
        let summaries = try_join_all(checks).await?;
        context.check_violations()?;
        report(&format!(
            "{:4} s: {injector}; {}",
            started_at.elapsed().as_secs(),
            summaries.join("; ")
        ));
    }
    let elapsed = started_at.elapsed();
    let request_count = count_requests(&context);
    let member_seconds = (elapsed.as_secs() + 1) * context.members.len() as u64;
    let request_budget = context.request_budget() + REQUESTS_PER_SECOND * member_seconds;
    ensure!(
        request_count <= request_budget,
        "expected at most {request_budget} requests, found {request_count}"
    );
    drop(workloads);
    check_for_leaks(&context).await?;
    Ok(Totals { fault_count: injector.fault_count(), request_count, elapsed })
}

fn count_requests(context: &RunContext) -> u64 {
    context.members.iter().map(|member| member.proxy.traffic().requests()).sum()
}

/// Checks that, with all recipes dropped, the clients have no ephemeral node and no watch, send no
/// request, and close without an error.
async fn check_for_leaks(context: &RunContext) -> Result<()> {
    let clients = || context.members.iter().map(|member| &member.client).chain([&context.admin]);
    // A one-shot watch stays until it fires.
    let removes_watches =
        !context.plan.forces_one_shot && has_persistent_watches(&context.admin).await;
    wait_for_recovery(async || {
        let previous_request_count = count_requests(context);
        sleep(QUIET_PERIOD).await;
        ensure!(
            count_requests(context) == previous_request_count,
            "clients still send requests after their recipes were dropped"
        );
        let leaked = list_ephemeral_nodes(&context.admin).await?;
        ensure!(leaked.is_empty(), "dropped recipes leaked the ephemeral nodes {leaked:?}");
        for client in clients() {
            let watches = client.stats().watches();
            ensure!(watches == 0 || !removes_watches, "dropped recipes leaked {watches} watches");
        }
        Ok(())
    })
    .await?;
    for client in clients() {
        let Err(error) = client.close().await else { continue };
        // `close` reports a cancelled `take` whose outcome is unknown because its session expired.
        let is_in_doubt = error
            .source()
            .and_then(|cause| cause.downcast_ref())
            .is_some_and(Error::may_have_applied);
        ensure!(is_in_doubt && client.stats().lost_sessions() > 0, error);
    }
    Ok(())
}

async fn list_ephemeral_nodes(admin: &Client) -> Result<Vec<ZPath>> {
    let paths: Vec<_> = read_server_nodes(admin, "/").await?.into_keys().collect();
    let nodes = admin.get_many(&paths).await?;
    let owners = nodes.into_iter().map(|node| node.and_then(|(_, stat)| stat.ephemeral_owner()));
    Ok(paths.into_iter().zip(owners).filter_map(|(path, owner)| owner.map(|_| path)).collect())
}

async fn has_persistent_watches(client: &Client) -> bool {
    client.watch("/zookeeper").recursive().await.is_ok()
}
