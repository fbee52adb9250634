//! Applies updates to one node: each exactly once, in batches, and fairly among clients.
//!
//! A worker task runs while updates are pending. It reads the node and then writes for one time slice, each time at
//! the version that its previous write produced. If it detects another writer, it acquires the writers' lock before
//! each time slice.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use zk_recipes_core::{Client, Error, ErrorKind, Op, Result, Session, ZPath};
use zk_recipes_toolkit::__private::{
    OnDemandWorker, PendingWrite, WorkerGuard, WorkerState, allowing_reordering, enqueue_commit,
    spawner, time,
};
use zk_recipes_toolkit::{ExactlyOnce, retrying_session, sleep, timeout};

use crate::writer_lock::WriterLock;

/// How long a worker writes before it releases the lock to other writers.
const TIME_SLICE: Duration = Duration::from_millis(20);
/// How long it waits for the next update within a time slice. That is enough for a caller in a loop.
const LINGER_TIMEOUT: Duration = Duration::from_millis(1);

/// Computes the node's new data from its current data.
type UpdateFn = dyn Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync;

pub(crate) struct PendingUpdate {
    apply: Box<UpdateFn>,
    /// Receives the data before the update.
    reply: oneshot::Sender<Result<Vec<u8>>>,
    _pending_write: PendingWrite,
}

/// The node as it was last read or written.
pub(crate) struct VersionedData {
    data: Vec<u8>,
    version: i32,
}

#[derive(PartialEq)]
enum BatchOutcome {
    /// Each update of the batch has received its result, which may be an error.
    Completed,
    /// The node has changed since it was read. The updates are pending again.
    Conflict,
}

pub(crate) struct Writer {
    pub(crate) client: Client,
    pub(crate) path: ZPath,
    /// The data with which a missing node is created.
    seed: Vec<u8>,
    exactly_once: ExactlyOnce,
    lock: WriterLock,
    updates: Mutex<WorkerState<Vec<PendingUpdate>>>,
    update_added: Notify,
}

impl Writer {
    pub(crate) fn new(client: &Client, path: &str, seed: Vec<u8>) -> Result<Arc<Self>> {
        let path = ZPath::new(path)?;
        if path.is_root() {
            let cause = "`path` must not be \"/\"";
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "create a counter or shared value at",
                cause,
            )
            .with_path(path));
        }
        Ok(Arc::new(Self {
            exactly_once: ExactlyOnce::new(ZPath::new(format!("{path}.receipts"))?),
            client: allowing_reordering(client),
            lock: WriterLock::new(client, &path)?,
            path,
            seed,
            updates: Mutex::new(WorkerState::new(Vec::new())),
            update_added: Notify::new(),
        }))
    }

    /// Replaces the node's data by the result of `apply`, and returns the previous data.
    pub(crate) async fn update_data(
        self: &Arc<Self>,
        apply: impl Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<Vec<u8>> {
        let spawner = spawner(&self.client)?;
        let (reply, receiver) = oneshot::channel();
        let _pending_write = PendingWrite::begin(&self.client);
        let guard = {
            let mut updates = self.updates.lock();
            // Remove cancelled updates before the vector grows, so that they do not accumulate during an outage.
            if updates.len() == updates.capacity() {
                updates.retain(|update| !update.reply.is_closed());
            }
            updates.push(PendingUpdate { apply: Box::new(apply), reply, _pending_write });
            updates.start_if_idle(self)
        };
        match guard {
            Some(guard) => drop(spawner.spawn(run_worker(guard))),
            None => self.update_added.notify_one(),
        }
        let result = receiver.await.unwrap_or_else(|_| {
            let cause = "the worker task was dropped, as when its runtime shuts down; \
                         see `ClientBuilder::runtime`";
            Err(Error::new(ErrorKind::Other, "update", cause).with_may_have_applied(true))
        });
        result.map_err(|error| error.with_path(&self.path))
    }

    /// Reads the node, and creates it with `seed` if it is missing.
    pub(crate) async fn read_or_create_node(&self, session: &Session) -> Result<VersionedData> {
        loop {
            match session.get(&self.path).await {
                Err(error) if error.kind() == ErrorKind::NoNode => {}
                result => {
                    return result
                        .map(|(data, stat)| VersionedData { data, version: stat.version() });
                }
            }
            match session.create(&self.path, &self.seed).with_parents().idempotent().await {
                // No update has applied, whether or not the create has.
                Err(error) if error.kind() != ErrorKind::NodeExists => {
                    return Err(error.with_may_have_applied(false));
                }
                _ => {}
            }
        }
    }

    /// Writes batches until the time slice ends or no further update arrives.
    async fn run_time_slice(&self) -> Result<()> {
        let session = retrying_session(&self.client).await?;
        let (node, is_contended) =
            tokio::join!(self.read_or_create_node(&session), self.lock.is_contended(&session));
        let mut node = node?;
        let mut lock_entry = None;
        let mut conflict_count = 0;
        if is_contended {
            lock_entry = self.lock.acquire(&session).await;
            node = self.read_or_create_node(&session).await?;
        }
        let mut started_at = time::now();
        loop {
            if self.write_batch(&session, &mut node).await == BatchOutcome::Conflict {
                conflict_count += 1;
                if lock_entry.is_none() {
                    lock_entry = self.lock.acquire(&session).await;
                    started_at = time::now();
                }
                // Only a writer that does not use the lock, such as Curator, can cause repeated conflicts.
                if conflict_count > 1 {
                    sleep(Duration::from_micros(time::rng().u64(..250 << conflict_count.min(8))))
                        .await;
                }
                node = self.read_or_create_node(&session).await?;
            } else if time::elapsed_since(started_at) > TIME_SLICE
                || !self.wait_for_next_update().await
            {
                return Ok(());
            }
        }
    }

    /// Returns true if an update is pending soon enough to be written at the last known version.
    async fn wait_for_next_update(&self) -> bool {
        let update_pending = async {
            while self.updates.lock().is_empty() {
                self.update_added.notified().await;
            }
        };
        let started_at = time::now();
        // After a longer delay, as on a busy runtime, the node may have been recreated and reached the same version.
        timeout(LINGER_TIMEOUT, update_pending).await.is_some()
            && time::elapsed_since(started_at) < TIME_SLICE
    }

    /// Applies all pending updates to `node` in one write, and sends their results.
    async fn write_batch(&self, session: &Session, node: &mut VersionedData) -> BatchOutcome {
        let mut batch = std::mem::take(&mut **self.updates.lock());
        batch.retain(|update| !update.reply.is_closed());
        if batch.is_empty() {
            return BatchOutcome::Completed;
        }
        let mut data = node.data.clone();
        let apply_update = |update: &PendingUpdate| {
            (update.apply)(&data).map(|new_data| std::mem::replace(&mut data, new_data))
        };
        let update_results: Vec<_> = batch.iter().map(apply_update).collect();
        // A batch that changes nothing must still return current data, so it checks the version. ZooKeeper treats
        // version -1 as "any", so at that version a write replaces the check.
        let needs_write = data != node.data || node.version == -1;
        let write_result = if needs_write {
            let set = Op::set(&self.path, &data).version(node.version);
            enqueue_commit(&self.exactly_once, session, vec![set]).await.map(drop)
        } else {
            session.transaction([Op::check(&self.path).version(node.version)]).await.map(drop)
        };
        match &write_result {
            Ok(()) => {
                *node =
                    VersionedData { data, version: node.version.wrapping_add(needs_write.into()) }
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::BadVersion | ErrorKind::NoNode)
                    && !error.may_have_applied() =>
            {
                self.updates.lock().splice(..0, batch);
                return BatchOutcome::Conflict;
            }
            Err(_) => {}
        }
        for (update, result) in batch.into_iter().zip(update_results) {
            let _ = update
                .reply
                .send(result.and_then(|old_data| write_result.clone().map(|()| old_data)));
        }
        BatchOutcome::Completed
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl OnDemandWorker for Writer {
    type Requests = Vec<PendingUpdate>;

    fn worker_state(&self) -> &Mutex<WorkerState<Self::Requests>> {
        &self.updates
    }

    fn on_task_dropped(&self, updates: &mut Self::Requests) {
        // Each caller sees that its reply channel has closed.
        updates.clear();
    }
}

async fn run_worker(mut guard: WorkerGuard<Writer>) {
    let writer = guard.worker().clone();
    loop {
        let result = writer.run_time_slice().await;
        let mut updates = writer.updates.lock();
        if let Err(error) = result {
            for update in updates.drain(..) {
                let _ = update.reply.send(Err(error.clone()));
            }
        }
        if updates.is_empty() {
            guard.finish(&mut updates);
            return;
        }
    }
}
