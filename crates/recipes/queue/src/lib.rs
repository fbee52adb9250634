//! A distributed queue: first in, first out, or ordered by priority or time. It can share its znode
//! with [any of Curator's queues](QueueLayout).
//!
//! ```no_run
//! use zk_recipes_queue::{Delivery, Queue};
//!
//! # async fn resize(job: &[u8]) -> std::io::Result<()> { Ok(()) }
//! # async fn example(client: zk_recipes_core::Client, shutdown: impl Future) -> zk_recipes_core::Result<()> {
//! let jobs = Queue::builder(&client, "/jobs").dead_letter("/failed-jobs", 5).build()?;
//! jobs.put("resize 17").await?;
//!
//! // Eight workers. `Ok` acknowledges a job, and an error retries it later.
//! jobs.consume(8, async |job: &Delivery| resize(job.data()).await).until(shutdown).await?;
//! # Ok(()) }
//! ```
//!
//! **ZooKeeper suits only small queues.** Every server keeps every item in memory, and a Java
//! client cannot list more names than fit its `jute.maxbuffer`. For throughput, use a message broker.
//!
//! # Guarantees
//!
//! | | Delivery | If the consumer dies |
//! |---|---|---|
//! | [`take`](Queue::take), [`poll`](Queue::poll), [`take_many`](Queue::take_many) | At most once | The item is lost |
//! | [`consume`](Queue::consume), or [`receive`](Queue::receive) and [`ack`](Delivery::ack) | At least once | It is delivered again |
//!
//! None of them returns an item that is claimed, delayed or quarantined.
//!
//! A call that overlaps no other receives the oldest available item. Calls that overlap on one `Queue` and its
//! clones are served together, with the oldest items. After consumers have conflicted,
//! each selects at random among the oldest items, up to 256 for each of its calls.
//!
//! A put or a take whose reply is lost happens exactly once, by a receipt that is written in the
//! same transaction. It fails, and says
//! [`may_have_applied`](zk_recipes_core::Error::may_have_applied), if the session ends before that is
//! resolved. It also does so if there is no receipt: when an ACL or a quota prevents its
//! creation, and for a put on ZooKeeper 3.4.
//!
//! Children that are not named as items are ignored.
//!
//! # The other layouts
//!
//! ```no_run
//! use std::time::Duration;
//! use zk_recipes_queue::{Queue, QueueLayout};
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let reminders = Queue::builder(&client, "/reminders").layout(QueueLayout::Delay).build()?;
//! reminders.put_after("call back", Duration::from_secs(60)).await?;
//! assert_eq!(reminders.take().await?, b"call back");
//! # Ok(()) }
//! ```
//!
//! - `take` works beside Java consumers that have no `lockPath`. `receive` works beside those that have
//!   one, if [`claims_at`](QueueBuilder::claims_at) names it.
//! - The items that Java's `putMulti` puts into one node are delivered one at a time. Those not yet
//!   delivered stay in the node.
//! - A node with malformed framing is [quarantined](DeadLetter::is_set_aside) unchanged, and logged once.
//! - An item that is requeued or becomes a dead letter keeps its priority, time or id.

mod builder;
mod consumer;
mod dead_letter;
mod delivery;
mod format;
mod handler;
mod in_flight;
mod index;
mod producer;
mod queue;
mod settings;
mod stats;
mod worker_pool;

pub use crate::builder::QueueBuilder;
pub use crate::dead_letter::DeadLetter;
pub use crate::delivery::Delivery;
pub use crate::format::QueueLayout;
pub use crate::handler::JobHandler;
pub use crate::queue::Queue;
pub use crate::stats::QueueStats;
