//! Starting a simulator, and stopping its servers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tracing::debug;
use zk_recipes_connection::time;
use zk_recipes_core::{Client, ClientBuilder};
use zk_recipes_types::__private::debug_fields;

use super::model::{Ensemble, Settings, Version};
use super::route::{Route, connect_string};
use super::simulation::{Simulation, TRACE_TARGET};
use crate::proxy::{Proxy, SimulatedClients};
use crate::server::TEST_TIMEOUT;

/// The settings of a [`Simulator`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is started"]
pub struct SimulatorBuilder {
    seed: u64,
    settings: Settings,
    jitter: Duration,
    wall_time: Option<SystemTime>,
}

impl SimulatorBuilder {
    /// How many servers there are, from 1 to 9. The default is 3.
    pub fn servers(mut self, count: usize) -> Self {
        self.settings.servers = count.clamp(1, 9);
        self
    }

    /// The release that they behave as. The default is 3.9.
    pub fn version(mut self, version: Version) -> Self {
        self.settings.version = version;
        self
    }

    /// A message between a client and a server takes one millisecond, and at random up to this much
    /// more. The default is one millisecond.
    pub fn jitter(mut self, longest: Duration) -> Self {
        self.jitter = longest.min(TEST_TIMEOUT);
        self
    }

    /// Each server applies each transaction up to this much later than it was committed. A client can
    /// then read an older state than another has written. The default is no lag.
    pub fn lag(mut self, longest: Duration) -> Self {
        self.settings.lag = longest.min(TEST_TIMEOUT);
        self
    }

    /// How often empty containers and expired TTL nodes are deleted. The default is a real server's,
    /// one minute.
    pub fn reap_interval(mut self, interval: Duration) -> Self {
        self.settings.reap_interval = interval;
        self
    }

    /// Where the wall clock of the clients starts. Queues put its time in the names of delayed items.
    /// The default is the present.
    pub fn wall_time(mut self, start: SystemTime) -> Self {
        self.wall_time = Some(start);
        self
    }

    /// Starts the servers, which serve at once.
    pub fn start(self) -> Simulator {
        let mut rng = Rng::with_seed(self.seed);
        let servers = self.settings.servers;
        let ensemble = Ensemble::new(self.settings, rng.fork());
        let clients_seed = rng.u64(..);
        let clock = || time::simulated::begin(clients_seed, self.wall_time);
        let simulation = Simulation::start(ensemble, self.jitter, rng, clock);
        let uplink = |server: usize| Route::new(&simulation, Some(server)).into_proxy([server]);
        let uplinks = (0..servers).map(uplink).collect();
        Simulator { seed: self.seed, direct: Route::new(&simulation, None), uplinks, simulation }
    }
}

/// A simulated ensemble. Its clients, with all their recipes, are the code that ships.
///
/// Create it on a Tokio runtime with one thread, or its clients fail to build. If that runtime's time is
/// paused, a minute's outage takes about a millisecond, and the seed fixes the whole run.
///
/// ```
/// # use zk_recipes_testkit::Simulator;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let zookeeper = Simulator::new(7);
/// let link = zookeeper.proxy();
/// let (owner, other) = (link.client().connect().await?, zookeeper.client().connect().await?);
/// owner.create("/mine", "").ephemeral().await?;
/// link.silence();
/// other.wait_until_absent("/mine").await?; // A session timeout later.
/// # Ok(()) }
/// ```
///
/// Its servers are numbered from 0, and methods panic if given the number of no server. They run for as
/// long as the simulator, one of its proxies or one of its clients exists. Meanwhile every client on this
/// thread goes by Tokio's clock, so test real servers in another test.
///
/// It logs each message through `tracing`, at the level `DEBUG` and with the target
/// `zk_recipes_testkit::simulator`.
pub struct Simulator {
    seed: u64,
    direct: Route,
    uplinks: Vec<Proxy>,
    simulation: Arc<Simulation>,
}

impl Simulator {
    /// Three servers of ZooKeeper 3.9. The seed chooses the delays, the leaders, and all that is random in
    /// the clients.
    pub fn new(seed: u64) -> Self {
        Self::builder(seed).start()
    }

    /// Returns a builder for a simulator.
    pub fn builder(seed: u64) -> SimulatorBuilder {
        let lag = Duration::ZERO;
        let reap_interval = Duration::from_secs(60);
        let settings = Settings { servers: 3, version: Version::V3_9, lag, reap_interval };
        SimulatorBuilder { seed, settings, jitter: Duration::from_millis(1), wall_time: None }
    }

    /// Returns a builder for a client on a direct connection.
    pub fn client(&self) -> ClientBuilder {
        self.direct.configure_builder(Client::builder(connect_string(0..self.uplinks.len())))
    }

    /// A new proxy in front of all servers. [`Proxy::client`] connects through it.
    pub fn proxy(&self) -> Proxy {
        Route::new(&self.simulation, None).into_proxy(0..self.uplinks.len())
    }

    /// A new proxy in front of one server.
    pub fn proxy_to(&self, number: usize) -> Proxy {
        assert!(
            number < self.uplinks.len(),
            "`number` is {number}, but the simulator has {} servers",
            self.uplinks.len()
        );
        Route::new(&self.simulation, None).into_proxy([number])
    }

    /// The proxy on the quorum connection from a follower to its leader. Hold or delay it to make the
    /// follower lag. If it forwards nothing, the follower keeps serving for five seconds. It can be cut,
    /// silenced, held and delayed. Other faults have no effect on it, nor has any while that server leads.
    pub fn uplink(&self, number: usize) -> &Proxy {
        &self.uplinks[number]
    }

    /// Waits until a server leads, and returns its number.
    ///
    /// # Errors
    /// If none does within 90 seconds.
    pub async fn leader(&self) -> io::Result<usize> {
        self.simulation
            .wait_for("the ensemble has elected no leader", |state, _| state.ensemble.leading())
            .await
    }

    /// Kills a server, and keeps its data.
    pub fn stop(&self, number: usize) {
        self.set_stopped(number, true);
    }

    /// Kills the leader, and returns its number.
    ///
    /// # Errors
    /// Those of [`leader`](Self::leader).
    pub async fn stop_leader(&self) -> io::Result<usize> {
        self.leader().await.inspect(|&leader| self.stop(leader))
    }

    /// Starts a server again. It serves once it has found a majority.
    pub fn restart(&self, number: usize) {
        self.set_stopped(number, false);
    }

    /// Waits until all serve.
    ///
    /// # Errors
    /// If one does not within 90 seconds.
    pub async fn wait_until_serving(&self) -> io::Result<()> {
        let all_serve =
            |ensemble: &Ensemble| (0..self.uplinks.len()).all(|n| ensemble.is_serving(n));
        self.simulation
            .wait_for("not all servers have started serving", |state, _| {
                all_serve(&state.ensemble).then_some(())
            })
            .await
    }

    fn set_stopped(&self, number: usize, is_stopped: bool) {
        self.simulation.update_state(|state, now| {
            let verb = if is_stopped { "stops" } else { "starts" };
            debug!(target: TRACE_TARGET, "{:>8.3} server {number} {verb}", now.as_secs_f64());
            state.ensemble.set_stopped(now, number, is_stopped);
        });
    }
}

debug_fields!(Simulator, |this| seed: this.seed);
