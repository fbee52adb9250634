//! The public handle, its builder, and the error of a start without a valid value.

mod builder;
mod handle;
mod start_error;

pub use self::builder::LiveConfigBuilder;
pub use self::handle::LiveConfig;
pub use self::start_error::ConfigStartError;
