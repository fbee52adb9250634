//! Real and simulated ZooKeeper servers, and a proxy that breaks one client's connection, for tests.
//!
//! ```
//! use zk_recipes_testkit::{Proxy, TestServer};
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! let server = TestServer::start().await?;
//! let proxy = Proxy::start(server.connect_string()).await?;
//! // Connect the client under test to `proxy.connect_string()`, and then:
//! proxy.cut();
//! proxy.heal();
//! assert_eq!(server.command("ruok").await?, "imok");
//! # Ok(()) }
//! ```
//!
//! With the feature `simulator`, `Simulator` stands in for the servers. It needs no Java, and a
//! session timeout passes in a millisecond.
//!
//! # Guarantees
//!
//! - Everything listens on 127.0.0.1 alone, on free ports, with its data in a temporary directory.
//! - No server outlives the test process, even if that is killed.
//! - A missing server is an error that says how to get one. See [`find_classpath`].
//!
//! Real servers need Java and a Unix `sh`. All grant session timeouts from 0.4 to 60 seconds.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "simulator")]
mod backend;
mod classpath;
mod cluster;
mod jvm;
mod ports;
mod proxy;
#[cfg(feature = "simulator")]
mod request_probe;
mod server;
#[cfg(feature = "simulator")]
mod simulator;
mod startup_diagnostics;

#[cfg(feature = "simulator")]
pub use crate::backend::ZooKeeper;
pub use crate::classpath::find_classpath;
pub use crate::cluster::TestCluster;
pub use crate::proxy::{Proxy, Traffic};
#[cfg(feature = "simulator")]
#[doc(hidden)]
pub use crate::request_probe::RequestProbe;
pub use crate::server::{TestServer, TestServerBuilder};
#[cfg(feature = "simulator")]
#[doc(hidden)]
pub use crate::simulator::model;
#[cfg(feature = "simulator")]
pub use crate::simulator::{Simulator, SimulatorBuilder, Version};
