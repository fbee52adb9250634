//! The public handles, [`Client`] and [`Session`], their operations, and the client's builder.

mod builder;
mod handle;
mod operations;
mod session;

pub use self::builder::ClientBuilder;
pub(crate) use self::builder::SimulatedTransportFactory;
pub use self::handle::Client;
pub use self::session::Session;
