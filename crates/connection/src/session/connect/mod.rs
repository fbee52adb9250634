//! Finding a server that accepts the session.
//!
//! The `connector` decides which address of the `hosts` to try when, and `dns` resolves their names. In
//! each of the `attempts`, `handshake` opens the connection and detects the server's capability.

mod attempts;
mod connector;
mod dns;
mod handshake;
mod hosts;

pub(super) use self::attempts::is_auth_failure;
pub(super) use self::connector::Connector;
pub(super) use self::handshake::{Established, Handshake};
pub(crate) use self::hosts::Hosts;
