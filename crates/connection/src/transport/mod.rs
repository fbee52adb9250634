//! One TCP connection to one server: connecting, sending, watching and closing.
//!
//! `traits` is the interface. [`zookeeper_client`] implements it for real servers, and the testkit for
//! simulated ones. `compat` and `batch_read` send each request in the form that the server supports.

mod batch_read;
mod compat;
mod connect_string;
mod pipeline;
mod traits;
pub mod zookeeper_client;

pub(crate) use self::batch_read::{BatchReply, Interruption};
pub use self::compat::retry_while_throttled;
pub(crate) use self::compat::{Server, barrier, check_barrier_reply, send_until_not_throttled};
pub use self::connect_string::{ConnectString, Host};
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::traits::THROTTLE_RETRY_DELAY;
pub use self::traits::{
    Address, ConnectRequest, Disconnect, Endpoint, Requests, ServerConnection, SessionInfo,
    SessionRequest, Transport, no_session_error,
};
