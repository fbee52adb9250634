//! Writing a test once, for real servers and for simulated ones.

use std::io;

use zk_recipes_core::{Client, ClientBuilder};

use crate::{Proxy, Simulator, TestCluster, TestServer};

/// Real or simulated servers. A test body that takes this runs on both.
///
/// ```
/// use zk_recipes_testkit::{Simulator, ZooKeeper};
///
/// async fn a_node_ends_with_its_session(zookeeper: &dyn ZooKeeper) -> Result<(), Box<dyn std::error::Error>> {
///     let link = zookeeper.start_proxy()?;
///     let (owner, other) = (link.client().connect().await?, zookeeper.client().connect().await?);
///     owner.create("/mine", "").ephemeral().await?;
///     link.expire().await?;
///     other.wait_until_absent("/mine").await?;
///     Ok(())
/// }
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// a_node_ends_with_its_session(&Simulator::new(1)).await
/// # }
/// ```
pub trait ZooKeeper: Send + Sync {
    /// Returns a builder for a client on a direct connection.
    fn client(&self) -> ClientBuilder;

    /// A new proxy in front of all servers. [`Proxy::client`] connects through it.
    ///
    /// # Errors
    /// Those of [`Proxy::start`].
    fn start_proxy(&self) -> io::Result<Proxy>;
}

impl ZooKeeper for Simulator {
    fn client(&self) -> ClientBuilder {
        Self::client(self)
    }

    fn start_proxy(&self) -> io::Result<Proxy> {
        Ok(self.proxy())
    }
}

impl ZooKeeper for TestServer {
    fn client(&self) -> ClientBuilder {
        Client::builder(self.connect_string())
    }

    fn start_proxy(&self) -> io::Result<Proxy> {
        Proxy::listen(self.connect_string())
    }
}

impl ZooKeeper for TestCluster {
    fn client(&self) -> ClientBuilder {
        Client::builder(self.connect_string())
    }

    fn start_proxy(&self) -> io::Result<Proxy> {
        Proxy::listen(&self.connect_string())
    }
}
