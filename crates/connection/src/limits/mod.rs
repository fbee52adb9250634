//! What a server accepts, and can log and read back. It does no I/O.

mod multi_read_limits;
mod txn_overhead;
mod txn_size_limiter;
mod txn_size_limits;
mod validation;

pub(crate) use self::multi_read_limits::MultiReadLimits;
pub(crate) use self::txn_size_limiter::{Admission, TxnSizeLimiter};
pub use self::txn_size_limits::TxnSizeLimits;
