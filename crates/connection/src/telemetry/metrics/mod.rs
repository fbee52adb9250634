//! Reporting through the `metrics` crate. Without the feature, all of this does nothing.
//!
//! A recorder is user code, so it is never called on the connection's thread. Durations are recorded by
//! whoever has waited. All else is read each second by the `sampler`.

mod recorder;
mod sampler;

pub use self::recorder::{Label, Reporter};
pub use self::sampler::Gauges;
