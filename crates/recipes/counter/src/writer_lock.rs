//! A fair lock among the writers of one node.
//!
//! The lock provides only fairness. The node's version provides safety, so a writer may always proceed
//! without the lock.

use std::time::Duration;

use zk_recipes_core::{Client, ErrorKind, Result, Session, ZPath};
use zk_recipes_toolkit::__private::without_waiting_for_writes;
use zk_recipes_toolkit::{Contender, Place, WaitingLine, timeout};

/// The lock is normally held for milliseconds. A writer that holds it for this long has crashed or is starved.
const STUCK_WRITER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct WriterLock {
    queue: WaitingLine,
}

impl WriterLock {
    pub(crate) fn new(client: &Client, node_path: &ZPath) -> Result<Self> {
        let queue = WaitingLine::new(client, format!("{node_path}.turns"), "lock-")?;
        Ok(Self { queue: without_waiting_for_writes(queue).recipe("counter") })
    }

    /// Returns true if any writer holds the lock or waits for it.
    pub(crate) async fn is_contended(&self, session: &Session) -> bool {
        let stat = session.exists(self.queue.path()).await.ok().flatten();
        stat.is_some_and(|stat| stat.num_children() > 0)
    }

    /// Deletes the stuck first node of `contenders`. Returns `None` if the server refuses.
    ///
    /// Writer failures are correlated, so the client that deletes that node deletes all other nodes too. Live writers
    /// see the deletion and enqueue again.
    async fn evict_contenders(&self, session: &Session, contenders: &[Contender]) -> Option<()> {
        let (holder, waiters) = contenders.split_first()?;
        match session.delete(self.queue.path().child(holder.name()).ok()?).await {
            Err(error) if error.kind() == ErrorKind::NoNode && !error.may_have_applied() => {}
            Err(error) if !error.is_transient() && !error.may_have_applied() => return None,
            _ => {
                for waiter in waiters.iter().rev() {
                    if let Ok(path) = self.queue.path().child(waiter.name()) {
                        session.delete(path).idempotent().if_exists().detach();
                    }
                }
            }
        }
        Some(())
    }

    /// Acquires the lock, which is held until the returned entry is dropped. Returns `None` if the server refuses, or
    /// the session has ended.
    pub(crate) async fn acquire(&self, session: &Session) -> Option<Place> {
        let mut entry = self.queue.place();
        let mut holder = None;
        let acquire = async {
            loop {
                let round_trip = self.queue.client().stats().round_trip().unwrap_or_default();
                let base_timeout =
                    if holder.is_some() { STUCK_WRITER_TIMEOUT } else { STUCK_WRITER_TIMEOUT / 2 };
                if let Some(result) =
                    timeout(base_timeout + 10 * round_trip, entry.wait_for_turn()).await
                {
                    return result.ok();
                }
                // A holder that is first in two consecutive listings is stuck.
                let contenders = self.queue.contenders().await.ok()?;
                let previous_holder = std::mem::replace(&mut holder, contenders.first().cloned());
                if holder.is_some() && holder == previous_holder {
                    self.evict_contenders(session, &contenders).await?;
                }
            }
        };
        let hold = tokio::select! {
            biased;
            hold = acquire => hold,
            () = session.ended() => None,
        };
        hold.map(|_| entry)
    }
}
