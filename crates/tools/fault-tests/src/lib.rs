//! Randomized fault-injection tests: clients use the recipes under faults, and invariants are checked.
//!
//! A [`Plan`] configures a run. `faults` owns the servers and the clients, and injects the faults.
//! Each of the `workloads` uses one recipe and checks it, with the shared state in `context`.
//! [`run_plan`] runs a plan on real or simulated servers, and [`simulate`] generates one from a seed.

mod context;
mod faults;
mod plan;
mod recovery;
mod runner;
mod simulation;
mod trace;
mod workers;
mod workloads;

pub use crate::context::VIOLATION;
pub use crate::faults::Servers;
pub use crate::plan::Plan;
pub use crate::runner::{Totals, run_plan};
pub use crate::simulation::simulate;
pub use crate::trace::{capture_trace, summarize_trace};
