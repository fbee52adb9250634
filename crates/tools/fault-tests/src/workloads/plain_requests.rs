//! Plain requests from several clients on a few shared nodes, and one writer with a node of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use porcupine_rs::Operation;
use tokio::time::{Instant, sleep};
use zk_recipes::retry::Forever;
use zk_recipes::{Client, ErrorKind, Stat};

use super::history::{self, NodeModel, Outcome, Request};
use super::workload::Workload;
use crate::context::RunContext;
use crate::workers::{StopSignal, Workers};

const NODE_COUNT: usize = 3;
/// The maximum number of requests that a caller cancels in a round. Each lengthens the search.
const MAX_CANCELLATIONS: usize = 2;
/// The maximum delay between two requests of one caller, in a plan of size 1.
const MAX_DELAY_MS: u64 = 480;

/// The requests on each shared node.
type Histories = [Vec<Operation<NodeModel>>; NODE_COUNT];

#[derive(Default)]
struct Counts {
    shared_writes: usize,
    in_doubt_count: usize,
    /// The writes during which their client lost its connection.
    interrupted: usize,
    own_sets: usize,
    own_interrupted: usize,
}

pub(super) struct PlainRequests {
    context: Arc<RunContext>,
    round: u32,
    callers: Workers<(Histories, Counts)>,
    counts: Counts,
    rng: Rng,
}

impl PlainRequests {
    pub(super) fn new(context: Arc<RunContext>, rng: Rng) -> Self {
        Self { context, round: 0, callers: Workers::default(), counts: Counts::default(), rng }
    }
}

#[async_trait(?Send)]
impl Workload for PlainRequests {
    /// Each round has nodes of its own, so that its history starts from nothing.
    async fn start_round(&mut self) -> Result<()> {
        self.round += 1;
        let started_at = Instant::now();
        let namespace = format!("plain/{}", self.round);
        for (id, member) in (0..).zip(&self.context.members) {
            self.context.admin.ensure_path(format!("/{namespace}/own-{id}")).await?;
            let client = member.client.namespaced(&namespace)?;
            let mut caller = |stop: StopSignal| Caller {
                context: self.context.clone(),
                client: client.clone(),
                id,
                started_at,
                stop,
                rng: self.rng.fork(),
            };
            self.callers.spawn(member, |stop| caller(stop).use_shared_nodes());
            self.callers.spawn(member, |stop| caller(stop).set_own_node());
        }
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        let mut histories = Histories::default();
        for (own, counts) in self.callers.stop().await? {
            histories.iter_mut().zip(own).for_each(|(all, own)| all.extend(own));
            self.counts.add(&counts);
        }
        for (node, history) in histories.into_iter().enumerate() {
            history::check_linearizable(&format!("/plain/{}/{node}", self.round), &history)?;
        }
        let Counts { shared_writes, in_doubt_count, interrupted, own_sets, own_interrupted } =
            self.counts;
        Ok(format!(
            "{shared_writes} writes to shared nodes, {interrupted} met a disconnect, {in_doubt_count} in doubt; \
             {own_sets} sets by only writers, {own_interrupted} met a disconnect"
        ))
    }
}

struct Caller {
    context: Arc<RunContext>,
    client: Client,
    id: u32,
    started_at: Instant,
    stop: StopSignal,
    rng: Rng,
}

impl Caller {
    /// Sleeps for a random delay, and returns whether the round continues.
    async fn wait_for_next_request(&mut self) -> bool {
        sleep(Duration::from_millis(self.rng.u64(..MAX_DELAY_MS / self.context.plan.size as u64)))
            .await;
        self.context.budget_requests(3);
        !self.stop.is_set()
    }

    fn elapsed_nanos(&self) -> i64 {
        self.started_at.elapsed().as_nanos() as i64
    }

    async fn use_shared_nodes(mut self) -> Result<(Histories, Counts)> {
        let mut histories = Histories::default();
        let mut counts = Counts::default();
        let mut versions = [0; NODE_COUNT];
        let mut cancellation_count = 0;
        for data in (u64::from(self.id)..).step_by(self.context.members.len()) {
            if !self.wait_for_next_request().await {
                break;
            }
            let node = self.rng.usize(..NODE_COUNT);
            let request = match self.rng.u8(..10) {
                0..2 => Request::Get,
                2..4 => Request::Create(data),
                4..7 => Request::Set(data, None),
                7..9 => Request::Set(data, Some(versions[node])),
                _ => Request::Delete,
            };
            let before = self.client.stats();
            let call_time = self.elapsed_nanos();
            let send = self.send(node, request);
            let reply = if cancellation_count < MAX_CANCELLATIONS {
                self.context.run_or_cancel(send).await
            } else {
                Some(send.await)
            };
            let was_cancelled = reply.is_none();
            cancellation_count += usize::from(was_cancelled);
            let after = self.client.stats();
            let return_time = self.elapsed_nanos();
            let outcome = match reply {
                None => Some(Outcome::InDoubt),
                Some(Ok(node)) => Some(Outcome::Done(node)),
                Some(Err(error)) if error.may_have_applied() => Some(Outcome::InDoubt),
                // The error guarantees no effect, so the history must be linearizable without it.
                Some(Err(error)) if error.is_transient() => None,
                Some(Err(error)) => Some(Outcome::Refused(error.kind())),
            };
            if !matches!(request, Request::Get) {
                counts.shared_writes += 1;
                counts.in_doubt_count += usize::from(outcome == Some(Outcome::InDoubt));
                counts.interrupted += usize::from(after.state_since() != before.state_since());
            }
            let Some(outcome) = outcome else { continue };
            if let Outcome::Done(Some((_, version))) = outcome {
                versions[node] = version;
            }
            // Only a read-back, which needs the same session, shows that a write will not apply later.
            let is_open = outcome == Outcome::InDoubt
                && (was_cancelled
                    || after.session() != before.session()
                    || !after.state().is_connected());
            let return_time = if is_open { i64::MAX } else { return_time };
            let client_id = Some(self.id);
            let op = (request, outcome);
            histories[node].push(Operation {
                client_id,
                call_time,
                return_time,
                op,
                metadata: None,
            });
        }
        Ok((histories, counts))
    }

    /// Returns the node's data and version from the reply.
    async fn send(&self, node: usize, request: Request) -> zk_recipes::Result<Option<(u64, i32)>> {
        let client = &self.client;
        let path = &format!("/{node}");
        let (data, stat): (u64, Stat) = match request {
            Request::Get => {
                // A read is linearizable only after a `sync`.
                client.sync().await?;
                client.get(path).json().await?
            }
            Request::Create(data) => (data, *client.create_json(path, &data).await?.stat()),
            Request::Set(data, None) => (data, client.set_json(path, &data).await?),
            Request::Set(data, Some(version)) => {
                (data, client.set_json(path, &data).version(version).await?)
            }
            Request::Delete => return client.delete(path).await.map(|()| None),
        };
        Ok(Some((data, stat.version())))
    }

    /// Checks that a node's only writer has no in-doubt set within a session, and that each set
    /// applies exactly once.
    async fn set_own_node(mut self) -> Result<(Histories, Counts)> {
        let path = format!("/own-{}", self.id);
        let retry_policy = Forever::new(Duration::from_millis(20));
        let mut counts = Counts::default();
        'sessions: while self.wait_for_next_request().await {
            let Ok(session) = self.client.session().await else { continue };
            let read = async {
                session.sync().await?;
                session.get(&path).await
            };
            let Ok((_, mut last)) = read.await else { continue };
            while self.wait_for_next_request().await {
                // The data repeats, so that it alone does not identify a set.
                let data = self.rng.u8(..2);
                let before = self.client.stats().state_since();
                match session.set(&path, [data]).retry_policy(retry_policy.clone()).await {
                    Ok(stat) => {
                        ensure!(
                            stat.version() == last.version() + 1,
                            "expected one set to raise the version of {path} by 1, but the stat went from {last:?} to {stat:?}"
                        );
                        last = stat;
                    }
                    Err(error) if error.kind() == ErrorKind::SessionExpired => continue 'sessions,
                    Err(error) => bail!("the only writer failed within its session: {error}"),
                }
                counts.own_sets += 1;
                counts.own_interrupted += usize::from(self.client.stats().state_since() != before);
            }
        }
        Ok((Histories::default(), counts))
    }
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.shared_writes += other.shared_writes;
        self.in_doubt_count += other.in_doubt_count;
        self.interrupted += other.interrupted;
        self.own_sets += other.own_sets;
        self.own_interrupted += other.own_interrupted;
    }
}
