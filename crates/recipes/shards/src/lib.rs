//! Distributes a number of shards over the live members of a group. Each shard has at most one
//! owner.
//!
//! ```no_run
//! use zk_recipes_shards::Shards;
//!
//! # async fn consume(partition: usize, token: i64) {}
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! Shards::builder(&client, "/job", 64)
//!     .id("w1")
//!     .run(async |shard| consume(shard.index(), shard.token()).await)
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - Owning a shard is a [lease](zk_recipes_core::Lease) with a fencing [`token`](Shard::token), as
//!   holding a lock is. The old owner's task is dropped before its node is deleted, and the new owner's
//!   starts only after that. A paused process can outlive any lease, so fence with the token.
//! - Once the membership is stable, every shard has an owner, and the members' numbers of shards
//!   differ by at most one.
//! - A member that joins takes only its own share from the others. Whether that is one of the
//!   larger shares is random, so that many small jobs are distributed over their members. When a
//!   member leaves, only its shards move. A member whose session has ended joins again as a new
//!   member.
//! - A task that ends while its shard is still assigned is restarted, after a backoff.
//! - A member whose number of shards differs from that of the current members gets an error. To
//!   change the number, stop all members first.

#![cfg_attr(test, expect(clippy::disallowed_methods, reason = "unit tests seed their generators"))]

mod builder;
mod member;
mod membership;
mod plan;
mod shard;
mod stats;

#[doc(inline)]
pub use zk_recipes_toolkit::GuardedTransaction;

pub use crate::builder::{Shards, ShardsBuilder};
pub use crate::shard::Shard;
pub use crate::stats::ShardStats;
