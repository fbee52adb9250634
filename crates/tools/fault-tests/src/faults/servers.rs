//! Three servers, real or simulated.

use std::io;

use zk_recipes_testkit::{Proxy, Simulator, TestCluster, ZooKeeper};

pub(super) const SERVER_COUNT: usize = 3;

/// The ensemble of a run.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Servers {
    Real(TestCluster),
    Simulated(Simulator),
}

/// Calls a method that both variants have.
macro_rules! dispatch {
    ($servers:expr, $name:ident => $call:expr) => {
        match $servers {
            Servers::Real($name) => $call,
            Servers::Simulated($name) => $call,
        }
    };
}

impl Servers {
    pub(super) fn zookeeper(&self) -> &dyn ZooKeeper {
        dispatch!(self, servers => servers)
    }

    pub(super) fn uplink(&self, number: usize) -> &Proxy {
        dispatch!(self, servers => servers.uplink(number))
    }

    pub(super) async fn leader(&self) -> io::Result<usize> {
        dispatch!(self, servers => servers.leader().await)
    }

    pub(super) fn stop(&mut self, number: usize) {
        dispatch!(self, servers => servers.stop(number));
    }

    pub(super) fn restart(&mut self, number: usize) -> io::Result<()> {
        match self {
            Self::Real(cluster) => cluster.restart(number)?,
            Self::Simulated(simulator) => simulator.restart(number),
        }
        Ok(())
    }

    pub(super) async fn wait_until_serving(&mut self) -> io::Result<()> {
        dispatch!(self, servers => servers.wait_until_serving().await)
    }
}
