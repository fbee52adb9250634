//! Barriers that use the same znodes as Curator's.
//!
//! A [`Barrier`] blocks all waiters until someone lowers it. A [`DoubleBarrier`] makes a fixed
//! number of members start a piece of work together, and finish it together:
//!
//! ```no_run
//! use zk_recipes_barrier::DoubleBarrier;
//!
//! # async fn compute(step: u32) {}
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let barrier = DoubleBarrier::new(&client, "/steps", 3)?;
//! for step in 0..10 {
//!     let round = barrier.enter().await?;
//!     compute(step).await;
//!     round.leave().await?;
//! }
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - A round has exactly the barrier's number of members. Further members wait for the next round.
//! - Rounds do not overlap, and nodes that remain from one round never start another.
//! - A member that is cancelled or dies before a round begins no longer counts. The others wait for
//!   a replacement, and log every 30 seconds how many have arrived.
//! - If a member is cancelled or dies during a round, [`leave`](Round::leave) returns an error to
//!   the others.
//! - Children whose names are not member names are ignored.
//!
//! # Interoperability with Java
//!
//! Curator's members follow their own protocol. They count every child, join a round that is full,
//! and can hang if the next round begins before they have all left. So use a separate path for each
//! round. The death of a Java member is indistinguishable from its leaving, and a Java member may
//! end a round before this crate's members have detected a lost member.

mod barrier;
mod double_barrier;
mod nodes;
mod round;

pub use crate::barrier::Barrier;
pub use crate::double_barrier::DoubleBarrier;
pub use crate::round::Round;
