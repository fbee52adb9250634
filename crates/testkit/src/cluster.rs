//! An ensemble of real servers.

use std::io;
use std::time::{Duration, Instant};

use crate::ports::find_free_port;
use crate::server::TEST_TIMEOUT;
use crate::{Proxy, TestServer, TestServerBuilder};

const SERVER_COUNT: usize = 3;

/// Three real servers, numbered 0 to 2. Methods panic if given the number of no server.
///
/// A follower that receives nothing from its leader goes on serving for five seconds.
///
/// ```no_run
/// # use zk_recipes_testkit::TestCluster;
/// # async fn example() -> std::io::Result<()> {
/// let mut cluster = TestCluster::start().await?;
/// // Connect the client under test to `cluster.connect_string()`, and then:
/// let stopped = cluster.stop_leader().await?;
/// cluster.restart(stopped)?;
/// cluster.wait_until_serving().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "TestingCluster")]
pub struct TestCluster {
    servers: Vec<TestServer>,
    /// Each server connects to the current leader through its own proxy.
    uplinks: Vec<Proxy>,
    /// In a reconfigurable ensemble, the value of each `server.N` configuration key.
    server_specs: Vec<String>,
}

impl TestCluster {
    /// Starts the servers, and waits until all serve.
    ///
    /// # Errors
    /// Those of [`TestServerBuilder::start`].
    pub async fn start() -> io::Result<Self> {
        Self::start_with(TestServer::builder()).await
    }

    /// As [`start`](Self::start), with these settings for each server.
    ///
    /// # Errors
    /// Those of [`TestServerBuilder::start`].
    pub async fn start_with(settings: TestServerBuilder) -> io::Result<Self> {
        let address = |_| Ok(format!("127.0.0.1:{}", find_free_port()?));
        let quorum_addresses = (0..SERVER_COUNT).map(address).collect::<io::Result<Vec<_>>>()?;
        let election_ports =
            (0..SERVER_COUNT).map(|_| find_free_port()).collect::<io::Result<Vec<_>>>()?;
        let mut cluster =
            Self { servers: Vec::new(), uplinks: Vec::new(), server_specs: Vec::new() };
        for number in 0..SERVER_COUNT {
            let uplink = Proxy::start(quorum_addresses.join(",")).await?;
            let mut settings = settings.clone().config("initLimit", 50).config("syncLimit", 25);
            for (peer, proxied) in uplink.connect_string().split(',').enumerate() {
                let address = if peer == number { &quorum_addresses[number] } else { proxied };
                let key = format!("server.{}", peer + 1);
                settings = settings.config(&key, format!("{address}:{}", election_ports[peer]));
            }
            let mut server = settings.prepare(Some(number + 1))?;
            server.launch()?;
            cluster.servers.push(server);
            cluster.uplinks.push(uplink);
        }
        cluster.wait_until_serving().await?;
        Ok(cluster)
    }

    /// Starts three servers whose ensemble any client may change with `reconfig`. They have no
    /// [`uplink`](Self::uplink). It needs ZooKeeper 3.5 or later.
    ///
    /// # Errors
    /// Those of [`TestServerBuilder::start`].
    pub async fn start_reconfigurable() -> io::Result<Self> {
        let mut cluster =
            Self { servers: Vec::new(), uplinks: Vec::new(), server_specs: Vec::new() };
        (0..SERVER_COUNT).try_for_each(|_| cluster.prepare_member())?;
        (0..SERVER_COUNT).try_for_each(|number| cluster.launch_member(number))?;
        cluster.wait_until_serving().await?;
        Ok(cluster)
    }

    /// Starts one more server beside a [reconfigurable](Self::start_reconfigurable) ensemble, and returns the
    /// line with which `reconfig` adds it. A server's id is one more than its number.
    ///
    /// ```no_run
    /// # use zk_recipes_testkit::TestCluster;
    /// # async fn example() -> std::io::Result<()> {
    /// let mut cluster = TestCluster::start_reconfigurable().await?;
    /// let line = cluster.add_server().await?;
    /// // Then: client.reconfig().add_server(line).await
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`TestServerBuilder::start`], and if the ensemble is not reconfigurable.
    pub async fn add_server(&mut self) -> io::Result<String> {
        let number = self.servers.len();
        if self.server_specs.is_empty() {
            return Err(io::Error::other(
                "cannot add a server: the cluster was not started with `start_reconfigurable`",
            ));
        }
        self.prepare_member()?;
        self.launch_member(number)?;
        self.servers[number].wait_until_serving().await?;
        Ok(format!("server.{}={}", number + 1, self.server_specs[number]))
    }

    fn prepare_member(&mut self) -> io::Result<()> {
        let settings = TestServer::builder().config("initLimit", 50).config("syncLimit", 25);
        let settings = settings.config("reconfigEnabled", true).config("skipACL", "yes");
        let server = settings.prepare(Some(self.servers.len() + 1))?;
        self.server_specs.push(format!(
            "127.0.0.1:{}:{};{}",
            find_free_port()?,
            find_free_port()?,
            server.connect_string()
        ));
        self.servers.push(server);
        Ok(())
    }

    /// Starts the server `number`, configured with the three initial servers and itself.
    fn launch_member(&mut self, number: usize) -> io::Result<()> {
        for peer in (0..SERVER_COUNT).chain((number >= SERVER_COUNT).then_some(number)) {
            self.servers[number]
                .set_config(&format!("server.{}", peer + 1), &self.server_specs[peer])?;
        }
        self.servers[number].launch()
    }

    /// The `host:port` of all servers, separated by commas.
    pub fn connect_string(&self) -> String {
        self.servers.iter().map(TestServer::connect_string).collect::<Vec<_>>().join(",")
    }

    /// One of the servers.
    pub fn server(&self, number: usize) -> &TestServer {
        &self.servers[number]
    }

    /// Waits until a server leads, and returns its number.
    ///
    /// # Errors
    /// If none does within 90 seconds.
    pub async fn leader(&self) -> io::Result<usize> {
        let started_at = Instant::now();
        while started_at.elapsed() < TEST_TIMEOUT {
            for (number, server) in self.servers.iter().enumerate() {
                if server.query_field("srvr", "Mode:").await.is_ok_and(|mode| mode == "leader") {
                    return Ok(number);
                }
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        let message =
            format!("the ensemble has elected no leader within {:.1?}", started_at.elapsed());
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    }

    /// Kills a server, and keeps its data.
    pub fn stop(&mut self, number: usize) {
        self.servers[number].stop();
    }

    /// Kills the leader, and returns its number.
    ///
    /// # Errors
    /// Those of [`leader`](Self::leader).
    pub async fn stop_leader(&mut self) -> io::Result<usize> {
        self.leader().await.inspect(|&leader| self.stop(leader))
    }

    /// Starts a server again. It serves once it has found a majority.
    ///
    /// # Errors
    /// If Java cannot be run.
    pub fn restart(&mut self, number: usize) -> io::Result<()> {
        self.servers[number].launch()
    }

    /// Waits until all serve.
    ///
    /// # Errors
    /// If one is stopped, or does not serve within 90 seconds.
    pub async fn wait_until_serving(&mut self) -> io::Result<()> {
        for server in &mut self.servers {
            server.wait_until_serving().await?;
        }
        Ok(())
    }

    /// The proxy on the quorum connection from a follower to its leader. Hold it to make the follower lag.
    pub fn uplink(&self, number: usize) -> &Proxy {
        &self.uplinks[number]
    }
}
