//! Leader election that interoperates with Curator's.
//!
//! ```no_run
//! use zk_recipes_leader::LeaderLatch;
//!
//! # async fn compact(token: i64) {}
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! LeaderLatch::builder(&client, "/leaders/compactor")
//!     .id("w1")
//!     .run_while_leader(async |term| {
//!         loop {
//!             compact(term.token()).await;
//!         }
//!     })
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! A [`LeaderLatch`] can also participate in the background, and a [`LeaderObserver`] tracks the
//! leader without participating.
//!
//! # Guarantees
//!
//! - Leadership is a [lease](zk_recipes_core::Lease). [`is_leader`](LeaderLatch::is_leader) becomes
//!   false before another participant can be elected, unless someone deletes the leader's node.
//! - A participant that loses its term, its node or its session joins the queue again, at the back.
//!   It never leads through a node of an earlier session.
//! - Each term has a higher [`token`](Term::token). A paused process can outlive any lease, so a
//!   resource that the leader writes to should reject a token lower than the highest that it has
//!   seen.

mod latch;
mod observer;
mod term;

#[doc(inline)]
pub use zk_recipes_toolkit::{GuardedTransaction, Participant};

pub use crate::latch::{LeaderChanges, LeaderEvent, LeaderLatch, LeaderLatchBuilder};
pub use crate::observer::LeaderObserver;
pub use crate::term::Term;
