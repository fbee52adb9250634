//! TLS, which we do ourselves because the raw client's cannot be adapted.
//!
//! The user's `options` are read from `stores`. A `connector` shakes hands: it checks the server against
//! `trust`, and presents an `identity`. The raw client then reaches that connection through a `relay`.

mod connector;
mod identity;
mod options;
mod relay;
mod stores;
mod trust;

pub(super) use self::connector::Connector;
pub use self::options::Tls;
pub(super) use self::relay::Relay;
