//! An atomic counter, and small values with a watched local copy. They share their znodes with Curator's.
//!
//! ```no_run
//! use zk_recipes_counter::{Counter, SharedCount};
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let order_number = Counter::new(&client, "/orders/next")?.add(1).await?;
//!
//! let mut limit = SharedCount::start(&client, "/limit", 10).await?;
//! println!("order {order_number}, limit {}", limit.get()?);
//! println!("the limit is now {}", limit.changed().await?);
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - A change applies exactly once, also if its reply is lost. It fails, and says
//!   [`may_have_applied`](zk_recipes_core::Error::may_have_applied), if the session ends before that is
//!   resolved, or if the server refuses the receipt (an idempotency token) that resolves it. It never applies twice.
//! - Writers that conflict queue for a fair lock. Java's do not
//!   use that lock, but no write of either side is lost.
//! - Calls that overlap on one handle and its clones are written together, in the order of the calls.
//! - A node that holds no number of the right length is an error, and is left unchanged.
//!
//! Receipts are kept in `<path>.receipts`, and the lock's nodes in `<path>.turns`. Without permissions on those,
//! writers retry after a random backoff instead.

mod counter;
mod number;
mod shared;
mod writer;
mod writer_lock;

pub use crate::counter::Counter;
pub use crate::shared::{SharedCount, SharedNode, SharedValue};
