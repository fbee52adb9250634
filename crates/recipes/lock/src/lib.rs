//! Fair locks and semaphores that report their loss, carry a fencing token, and interoperate with
//! Curator's.
//!
//! ```no_run
//! use zk_recipes_core::Op;
//! use zk_recipes_lock::Lock;
//!
//! # async fn report() -> String { String::new() }
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let guard = Lock::new(&client, "/locks/report")?.acquire().await?;
//! tokio::select! {
//!     () = guard.lost() => eprintln!("the lock is lost"),
//!     report = report() => drop(guard.transaction([Op::set("/report", report)]).await?),
//! }
//! guard.release().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Admit one holder | [`Lock`] |
//! | Admit many readers or one writer | [`ReadWriteLock`] |
//! | Admit a limited number of holders | [`Semaphore`] |
//! | Hold several locks without deadlock | [`MultiLock`] |
//! | Ask a holder to release the lock | [`Lock::revoke`], [`LockGuard::revoked`] |
//!
//! # Guarantees
//!
//! - Contenders acquire the lock in request order. Each watches only the node that it waits for. A
//!   lock is not re-entrant.
//! - Ownership is a [lease](zk_recipes_core::Lease). [`is_held`](LockGuard::is_held) becomes false
//!   before the server can grant the lock to another contender, unless someone deletes the holder's
//!   node.
//! - Dropping an acquiring future, at any point, leaves no node.
//! - A lock waits for the contenders of Curator, kazoo and go-zookeeper, and ignores other
//!   children. kazoo waits for this crate's contenders only with `extra_lock_patterns=["-lock-",
//!   "__READ__", "__WRIT__", "-latch-"]`, or `["__WRIT__"]` for its `ReadLock`.
//!
//! # What the token is for
//!
//! A process can be paused, for longer than any lease, between checking `is_held` and acting. No
//! lock can prevent that. So the protected resource should reject a [`token`](LockGuard::token)
//! lower than the highest that it has seen. For data in ZooKeeper,
//! [`transaction`](LockGuard::transaction) provides the same fencing.

mod context;
mod guard;
mod lock;
mod multi_lock;
mod permit;
mod permit_nodes;
mod revocation;
mod semaphore;

#[doc(inline)]
pub use zk_recipes_toolkit::{GuardedTransaction, Participant};

pub use crate::context::LockTurn;
pub use crate::guard::LockGuard;
pub use crate::lock::{Lock, ReadWriteLock};
pub use crate::multi_lock::{MultiLock, MultiLockGuard};
pub use crate::permit::Permit;
pub use crate::semaphore::Semaphore;
