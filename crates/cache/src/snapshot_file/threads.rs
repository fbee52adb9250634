//! Limits the file I/O of one client's caches to `MAX_THREADS` blocking threads.
//!
//! Calling `spawn_blocking` for each job would start up to 512 threads when many caches save at
//! once. An async semaphore could limit that, but a job that waits for a permit is dropped when the
//! runtime shuts down, and a cache's last save must still run then.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use zk_recipes_connection::Spawner;
use zk_recipes_types::__private::catch_panic;

const MAX_THREADS: usize = 4;

#[derive(Default)]
pub(super) struct FileThreads(Mutex<Jobs>);

#[derive(Default)]
struct Jobs {
    /// At most one for each cache.
    queue: VecDeque<Box<dyn FnOnce() + Send>>,
    thread_count: usize,
}

impl FileThreads {
    /// Runs `work`, whether or not its result is awaited. The receiver returns an error if `work`
    /// panics.
    pub(super) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        spawner: &Spawner,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        let mut jobs = self.0.lock();
        jobs.queue.push_back(Box::new(move || drop(sender.send(work()))));
        if jobs.thread_count < MAX_THREADS {
            jobs.thread_count += 1;
            drop(jobs);
            let worker = Worker { pool: self.clone() };
            spawner.spawn_blocking(move || drop(worker));
        }
        receiver
    }
}

/// Runs the queued jobs in its `drop`, so that they also run if the runtime is shutting down.
struct Worker {
    pool: Arc<FileThreads>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        loop {
            let mut jobs = self.pool.0.lock();
            let Some(job) = jobs.queue.pop_front() else { return jobs.thread_count -= 1 };
            drop(jobs);
            let _ = catch_panic("use the snapshot file", "job", job);
        }
    }
}
