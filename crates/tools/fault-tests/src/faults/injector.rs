//! Injecting faults, and recovering from them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use tracing::info;
use zk_recipes::retry::FixedDelay;

use super::client_under_test::ClientUnderTest;
use super::load::LoadGenerator;
use super::servers::{SERVER_COUNT, Servers};
use crate::context::{RunContext, SESSION_TIMEOUT};
use crate::plan::{Fault, FaultProfile, Plan, Severity};
use crate::recovery::{RECOVERY_TIMEOUT, wait_for_recovery};

/// A server that is stopped or partitioned.
struct FaultedServer {
    number: usize,
    fault: Fault,
}

pub(crate) struct FaultInjector {
    pub(crate) context: Arc<RunContext>,
    servers: Servers,
    clients: Vec<ClientUnderTest>,
    load: LoadGenerator,
    /// There is at most one, so that a quorum remains.
    faulted_server: Option<FaultedServer>,
    /// The follower whose connection to the leader is slow.
    lagging_follower: Option<usize>,
    /// Whether this round has only faults that a session must survive.
    is_mild_round: bool,
    fault_counts: BTreeMap<Fault, usize>,
    /// The number of times that a client has completed a round in which its session had to survive.
    surviving_session_count: usize,
    rng: Rng,
}

impl FaultInjector {
    pub(crate) async fn start(servers: Servers, plan: Plan, rng: Rng) -> Result<Self> {
        let zookeeper = servers.zookeeper();
        let retry_policy = FixedDelay::new(Duration::from_millis(100), 100);
        let admin =
            zookeeper.client().session_timeout(Duration::from_secs(30)).retry_policy(retry_policy);
        let admin = admin.connect().await?;
        let clients = try_join_all(
            (0..plan.member_count).map(|_| ClientUnderTest::connect(zookeeper, &plan)),
        )
        .await?;
        let members = clients.iter().map(|client| client.member.clone()).collect();
        let is_mild_round = plan.starts_mild;
        let context = Arc::new(RunContext::new(plan, admin, members));
        let load = LoadGenerator::new(&context).await?;

        Ok(Self {
            context,
            servers,
            clients,
            load,
            faulted_server: None,
            lagging_follower: None,
            is_mild_round,
            fault_counts: BTreeMap::new(),
            surviving_session_count: 0,
            rng,
        })
    }

    pub(crate) fn fault_count(&self) -> usize {
        self.fault_counts.values().sum()
    }

    /// Injects one random fault for a random duration. Outside a mild round, one fault in four stays
    /// active and overlaps with the next.
    pub(crate) async fn inject_fault(&mut self) -> Result<()> {
        let max_severity = match self.faulted_server {
            _ if self.is_mild_round => Severity::Mild,
            Some(_) => Severity::EndsSession,
            None => Severity::StopsServer,
        };
        let is_possible = |fault: &Fault| {
            fault.severity() <= max_severity && self.context.plan.faults.contains(fault)
        };
        let possible = Fault::PROFILES.iter().filter(|profile| is_possible(&profile.fault));
        let weighted: Vec<_> =
            possible.flat_map(|profile| std::iter::repeat_n(profile, profile.weight)).collect();
        let FaultProfile { fault, max_duration_ms, .. } =
            *weighted[self.rng.usize(..weighted.len())];
        self.start_fault(fault).await?;
        *self.fault_counts.entry(fault).or_default() += 1;
        sleep(Duration::from_millis(self.rng.u64(..max_duration_ms))).await;
        if self.is_mild_round || self.rng.u8(..4) > 0 {
            self.clear_network_faults().await;
            sleep(Duration::from_millis(self.rng.u64(..200))).await;
        }
        Ok(())
    }

    async fn start_fault(&mut self, fault: Fault) -> Result<()> {
        let member_index = self.rng.usize(..self.clients.len());
        let throttle_one_in = self.rng.u64(1..6);
        let member = self.clients[member_index].member.clone();
        let proxy = &member.proxy;
        info!("fault: {fault:?}, for member {member_index} unless it concerns a server");
        match fault {
            Fault::Disconnect => proxy.cut(),
            Fault::LostReply => drop(proxy.lose_next_reply()),
            Fault::Blackhole | Fault::LongBlackhole => proxy.silence(),
            Fault::HeldRequests => proxy.hold_requests(),
            Fault::OneWayBlackhole if self.rng.bool() => proxy.hold_requests(),
            Fault::OneWayBlackhole => proxy.hold_replies(),
            Fault::Pause | Fault::LongPause => proxy.pause()?,
            Fault::Throttling => {
                proxy.throttle(throttle_one_in);
                // A connection that is opened while every request is throttled never becomes ready.
                if throttle_one_in > 1 {
                    return Ok(());
                }
            }
            Fault::Expiry => {
                // A server waits a whole session timeout before an expiry, and a lease relies on
                // half of that. This is the earliest expiry that a lease must tolerate.
                proxy.cut();
                sleep(SESSION_TIMEOUT / 2).await;
                proxy.expire().await?;
                self.clients[member_index].allow_session_loss();
            }
            Fault::SlowConnection
            | Fault::Burst
            | Fault::UnpolledFutures
            | Fault::BlockedRuntime => {
                self.load.inject_fault(fault, &member);
                return Ok(());
            }
            Fault::FollowerLag
            | Fault::LeaderKill
            | Fault::FollowerPartition
            | Fault::FullRestart => {
                return self.start_server_fault(fault).await;
            }
        }
        self.clients[member_index].begin_outage();
        Ok(())
    }

    async fn start_server_fault(&mut self, fault: Fault) -> Result<()> {
        let leader = self.servers.leader().await?;
        let follower = (leader + self.rng.usize(1..SERVER_COUNT)) % SERVER_COUNT;
        match fault {
            Fault::FollowerLag => {
                let follower = *self.lagging_follower.get_or_insert(follower);
                self.servers.uplink(follower).delay(Duration::from_millis(self.rng.u64(..100)));
            }
            Fault::LeaderKill => {
                self.clients.iter_mut().for_each(ClientUnderTest::begin_outage);
                self.servers.stop(leader);
                self.faulted_server = Some(FaultedServer { number: leader, fault });
                self.servers.leader().await?;
            }
            Fault::FollowerPartition => {
                self.servers.uplink(follower).silence();
                self.faulted_server = Some(FaultedServer { number: follower, fault });
                // The follower serves for five more seconds, but the leader gets no heartbeats.
                self.clients.iter_mut().for_each(ClientUnderTest::allow_session_loss);
            }
            _ => {
                self.clients.iter_mut().for_each(ClientUnderTest::begin_outage);
                (0..SERVER_COUNT).for_each(|number| self.servers.stop(number));
                sleep(Duration::from_millis(self.rng.u64(..4000))).await;
                (0..SERVER_COUNT).try_for_each(|number| self.servers.restart(number))?;
                self.servers.leader().await?;
            }
        }
        Ok(())
    }

    /// Clears the faults of the members' connections, and a follower's lag.
    async fn clear_network_faults(&mut self) {
        while let Some(wait) =
            self.clients.iter_mut().map(ClientUnderTest::time_to_extend_outage).max()
            && !wait.is_zero()
        {
            sleep(wait).await;
        }
        info!("clearing the members' faults");
        self.clients.iter_mut().for_each(|client| client.heal(self.context.plan.delay));
        if let Some(number) = self.lagging_follower.take() {
            self.servers.uplink(number).delay(Duration::ZERO);
        }
    }

    /// Clears all faults, waits until every client is connected, and checks its session. Returns
    /// whether the round's faults permitted the loss of any session.
    pub(crate) async fn recover_all(&mut self) -> Result<bool> {
        self.clear_network_faults().await;
        match self.faulted_server.take() {
            Some(FaultedServer { number, fault: Fault::LeaderKill }) => {
                self.servers.restart(number)?
            }
            Some(FaultedServer { number, .. }) => self.servers.uplink(number).heal(),
            None => {}
        }
        self.servers.wait_until_serving().await?;
        wait_for_recovery(async || {
            for client in self.context.members.iter().map(|member| &member.client) {
                let synced = timeout(RECOVERY_TIMEOUT, client.sync()).await.with_context(|| {
                    format!("`sync` did not complete within {RECOVERY_TIMEOUT:?}")
                })?;
                ensure!(
                    synced.is_ok(),
                    "`sync` failed on a client in the state {:?}",
                    client.state()
                );
            }
            Ok(())
        })
        .await?;
        self.load.finish(RECOVERY_TIMEOUT).await?;
        sleep(Duration::from_millis(100)).await;
        let surviving_count: usize = self
            .clients
            .iter_mut()
            .map(|client| client.check_session().map(usize::from))
            .sum::<Result<_>>()?;
        self.surviving_session_count += surviving_count;
        self.is_mild_round = !self.is_mild_round;
        Ok(surviving_count < self.clients.len())
    }
}

impl fmt::Display for FaultInjector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} faults {:?}, {} sessions kept",
            self.fault_count(),
            self.fault_counts,
            self.surviving_session_count
        )
    }
}
