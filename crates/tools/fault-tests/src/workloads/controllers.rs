//! Controllers on typed caches with a pattern and an index, and a writer that also writes invalid data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::{
    Action, Client, Controller, Index, LeaderLatch, NodeState, Op, TreeCache, TypedCache,
    TypedNode, ZPath,
};
use zk_recipes_tests::read_server_nodes;

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::{StopSignal, Workers};

const INTERVAL: Duration = Duration::from_millis(60);
const DIVISORS: [u32; 3] = [2, 3, 5];
/// The writer never deletes it.
const PERMANENT_PATH: &str = "/apps/0/spec";

/// A node's state, as derived from its current data. It ignores any last known good value.
#[derive(Debug, PartialEq)]
enum ObservedState {
    Value(u32),
    Invalid,
    Empty,
}

struct Operator {
    context: Arc<RunContext>,
    specs: TypedCache<u32>,
    by_divisor: Index<u32, u32>,
    latch: Option<LeaderLatch>,
    running: Mutex<BTreeSet<ZPath>>,
    /// The state that each path's last successful run received, unless that was `Gone`.
    deployed: Mutex<BTreeMap<ZPath, ObservedState>>,
}

pub(super) struct Controllers {
    context: Arc<RunContext>,
    operators: Vec<(Arc<Operator>, Controller<TypedNode<u32>>)>,
    _controllers: Workers,
    writer: Workers,
}

impl Controllers {
    pub(super) async fn start(context: Arc<RunContext>) -> Result<Self> {
        context.admin.create(PERMANENT_PATH, "1").with_parents().or_set().await?;
        let mut operators = Vec::new();
        let mut controllers = Workers::default();
        let by_divisor =
            Index::new(|&value: &u32| DIVISORS.into_iter().filter(move |by| value % by == 0));
        for member in context.members.iter().take(3) {
            let specs = TreeCache::builder(&member.client, "/apps")
                .matching(["*/spec", "**/spec"][fastrand::usize(..2)]);
            let specs = specs.json().index(&by_divisor).max_backlog_bytes(2000).start().await?;
            let election =
                fastrand::bool().then(|| LeaderLatch::builder(&member.client, "/operator"));
            let latch = election.map(|election| election.start_in_background()).transpose()?;
            let controller = Controller::new(&specs)
                .concurrency(fastrand::usize(1..4))
                .backoff(INTERVAL, 4 * INTERVAL);
            let controller = latch.iter().fold(controller, Controller::while_leader);
            let context = context.clone();
            let by_divisor = by_divisor.clone();

            let operator = Arc::new(Operator {
                context,
                specs,
                by_divisor,
                latch,
                running: Mutex::default(),
                deployed: Mutex::default(),
            });
            operators.push((operator.clone(), controller.clone()));
            controllers.spawn_cancellable(member, async move {
                Ok(controller
                    .run(async |path, state| operator.reconcile(path, state).await)
                    .await?)
            });
        }
        Ok(Self { context, operators, _controllers: controllers, writer: Workers::default() })
    }
}

#[async_trait(?Send)]
impl Workload for Controllers {
    async fn start_round(&mut self) -> Result<()> {
        self.writer.spawn(&self.context.members[0], |stop| run_writer(self.context.clone(), stop));
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        self.writer.stop().await?;
        let mut expected = BTreeMap::new();
        for path in read_server_nodes(&self.context.admin, "/apps")
            .await?
            .into_keys()
            .filter(|path| path.name() == "spec")
        {
            let observed = match str::from_utf8(&self.context.admin.get(&path).await?.0)? {
                "" => ObservedState::Empty,
                text => text.parse().map_or(ObservedState::Invalid, ObservedState::Value),
            };
            expected.insert(path, observed);
        }
        for (operator, controller) in &self.operators {
            wait_for_recovery(async || {
                let deployed = operator.deployed.lock();
                let stats = controller.stats();
                if operator.latch.as_ref().is_some_and(|latch| !latch.is_leader()) {
                    return Ok(());
                }
                let is_correct = *deployed == expected;
                ensure!(
                    is_correct,
                    "the last runs received {deployed:?}, but the server has {expected:?}"
                );
                ensure!(
                    stats.paths() == expected.len(),
                    "expected {} paths in {stats:?}",
                    expected.len()
                );
                Ok(())
            })
            .await?;
        }
        let runs = self.operators.iter().map(|(_, controller)| controller.stats().runs());
        Ok(format!("{} runs of controllers", runs.sum::<u64>()))
    }
}

/// Removes `path` from the running paths when its run completes or is cancelled.
struct RunGuard<'a> {
    operator: &'a Operator,
    path: ZPath,
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        self.operator.running.lock().remove(&self.path);
    }
}

impl Operator {
    async fn reconcile(
        &self,
        path: ZPath,
        state: NodeState<TypedNode<u32>>,
    ) -> Result<Action, &'static str> {
        let is_exclusive = self.running.lock().insert(path.clone());
        let _guard = RunGuard { operator: self, path: path.clone() };
        self.context.assert_invariant(is_exclusive, format_args!("{path} has two concurrent runs"));
        self.context.assert_invariant(
            path != PERMANENT_PATH || state != NodeState::Gone,
            format_args!("{PERMANENT_PATH} exists, but was reported as `Gone`"),
        );
        self.check_index();
        sleep_with_jitter(INTERVAL / 2).await;
        let observed = match state {
            _ if fastrand::u8(..8) == 0 => return Err("this run fails on purpose"),
            NodeState::Present(node) if !node.is_outdated() => {
                Some(ObservedState::Value(*node.value()))
            }
            NodeState::Present(_) | NodeState::Invalid(_) => Some(ObservedState::Invalid),
            NodeState::NoValue => Some(ObservedState::Empty),
            _ => None,
        };
        let mut deployed = self.deployed.lock();
        deployed.remove(&path);
        deployed.extend(observed.map(|observed| (path, observed)));
        Ok(if fastrand::u8(..8) == 0 { Action::RunAfter(INTERVAL) } else { Action::Wait })
    }

    fn check_index(&self) {
        let snapshot = self.specs.snapshot();
        for divisor in DIVISORS {
            let counted = snapshot.iter().filter(|(_, value)| *value % divisor == 0);
            let found = BTreeMap::from_iter(
                snapshot
                    .lookup(&self.by_divisor, &divisor)
                    .map(|(node, value)| (node.path(), value)),
            );
            let is_correct = found == counted.map(|(node, value)| (node.path(), value)).collect();
            self.context.assert_invariant(is_correct, "an index disagrees with its snapshot");
        }
    }
}

async fn run_writer(context: Arc<RunContext>, stop: StopSignal) -> Result<()> {
    while !stop.is_set() {
        context.budget_operations(2 * context.members.len());
        // A write may fail during an election.
        let _ = write_once(&context.admin, fastrand::usize(..=context.plan.size)).await;
        sleep_with_jitter(INTERVAL).await;
    }
    Ok(())
}

async fn write_once(client: &Client, app: usize) -> zk_recipes::Result<()> {
    let parent = format!("/apps/{app}");
    let value = fastrand::u32(..100).to_string();
    let spec = format!("{parent}/spec");
    let (path, data) = match fastrand::u8(..10) {
        0 if app > 0 => return client.delete(&parent).recursive().await,
        1 if app > 0 => {
            let ops = [
                Op::delete(&spec),
                Op::delete(&parent),
                Op::create(&parent, ""),
                Op::create(&spec, "typo"),
            ];
            return client.transaction(ops).await.map(drop);
        }
        2 => (spec, "typo"),
        3 => (spec, ""),
        4 => (parent, "no value"),
        5 => (format!("{parent}/log"), "no value"),
        _ => (spec, &*value),
    };
    client.create(path, data).with_parents().or_set().await.map(drop)
}
