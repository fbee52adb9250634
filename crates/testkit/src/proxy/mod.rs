//! A proxy with faults, on loopback or in a simulation.

mod backend;
mod frames;
mod handle;
mod relay;
mod sockets;
mod state;
mod traffic;

#[cfg(feature = "simulator")]
pub(crate) use self::backend::{ProxyBackend, SimulatedClients};
pub use self::handle::Proxy;
#[cfg(feature = "simulator")]
pub(crate) use self::state::{Faults, Shared};
pub use self::traffic::Traffic;
