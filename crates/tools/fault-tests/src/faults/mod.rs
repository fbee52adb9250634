//! Fault injection into the servers, the members' connections and the members' own load.

mod client_under_test;
mod injector;
mod load;
mod servers;

pub(crate) use self::injector::FaultInjector;
pub use self::servers::Servers;
