//! A simulated ensemble behind the client's transport traits.
//!
//! A client's `connection` sends over a `link`, which has the faults of its proxy, to the `model` of the
//! servers. One task in `simulation` advances them all.

mod connection;

mod handle;
mod link;
pub mod model;
mod route;
mod simulation;
mod transport;

pub use self::handle::{Simulator, SimulatorBuilder};
pub use self::model::Version;
