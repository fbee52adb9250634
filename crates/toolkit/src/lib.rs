//! The parts that our recipes are made of, for writing your own.
//!
//! | To | Use |
//! |---|---|
//! | Run work for as long as a handle exists | [`BackgroundTask`] |
//! | Retry through outages and expired sessions | [`retry_until_connected`] |
//! | Queue for a lock with other clients, and detect its loss | [`WaitingLine`], [`Hold`] |
//! | Delete a node on drop | [`DeleteGuard`] |
//! | Write exactly once, also if a reply is lost | [`ExactlyOnce`] |
//! | Update a node that other clients also write | [`CompareAndSet`] |
//! | Wait, on any runtime | [`sleep`], [`timeout`] |
//!
//! A semaphore is a lock queue that admits its first few entries:
//!
//! ```no_run
//! use zk_recipes_toolkit::{Admission, WaitingLine};
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let line = WaitingLine::new(&client, "/downloads", "slot-")?
//!     .admission(|ahead| if ahead.len() < 3 { Admission::Now } else { Admission::AfterAny });
//! let mut place = line.place();
//! let hold = place.wait_for_turn().await?;
//! assert!(hold.is_held());
//! place.leave().await?;
//! # Ok(()) }
//! ```

#[doc(hidden)]
pub mod __private;
mod identity;
mod lock_queue;
mod ownership;
mod retry;
mod task;
mod write;

#[doc(inline)]
pub use zk_recipes_connection::time::{sleep, timeout};

pub use crate::lock_queue::{Admission, Contender, Participant, Place, WaitingLine};
pub use crate::ownership::{DeleteGuard, GuardedTransaction, Hold};
pub use crate::retry::{retry_until_connected, retrying_session};
pub use crate::task::{BackgroundTask, CloseSignal, Running, RunningTask};
pub use crate::write::{CompareAndSet, ExactlyOnce};
