//! A task that starts with the first request and ends when none is pending.
//!
//! The requests and the flag that a task is running share one lock. A request is therefore either seen by the running
//! task or starts a new one, and at most one task serves requests at a time.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;

/// The shared state of a worker whose task starts on demand.
pub trait OnDemandWorker {
    /// The pending requests.
    type Requests;

    /// Returns the lock around the requests.
    fn worker_state(&self) -> &Mutex<WorkerState<Self::Requests>>;

    /// Fails `requests`, because the task was dropped before it finished, as when its runtime shuts down. It runs under
    /// the lock.
    fn on_task_dropped(&self, requests: &mut Self::Requests);
}

/// The pending requests, to which it dereferences, and whether a task serves them.
#[derive(Debug)]
pub struct WorkerState<R> {
    requests: R,
    is_running: bool,
}

impl<R> WorkerState<R> {
    /// Creates the state of a worker that has no task.
    pub fn new(requests: R) -> Self {
        Self { requests, is_running: false }
    }

    /// Returns true while a [`WorkerGuard`] exists that has not finished.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Returns the guard for a new task of `worker`, or `None` if one is running. Release the lock before the guard is
    /// moved into a task, because dropping the guard takes the lock.
    pub fn start_if_idle<W: OnDemandWorker<Requests = R>>(
        &mut self,
        worker: &Arc<W>,
    ) -> Option<WorkerGuard<W>> {
        let was_running = std::mem::replace(&mut self.is_running, true);
        (!was_running).then(|| WorkerGuard { worker: worker.clone(), is_finished: false })
    }
}

impl<R> Deref for WorkerState<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.requests
    }
}

impl<R> DerefMut for WorkerState<R> {
    fn deref_mut(&mut self) -> &mut R {
        &mut self.requests
    }
}

/// Owned by the running task. Dropping it before [`finish`](Self::finish) calls
/// [`on_task_dropped`](OnDemandWorker::on_task_dropped).
#[derive(Debug)]
pub struct WorkerGuard<W: OnDemandWorker> {
    worker: Arc<W>,
    is_finished: bool,
}

impl<W: OnDemandWorker> WorkerGuard<W> {
    /// Returns the worker that this task serves.
    pub fn worker(&self) -> &Arc<W> {
        &self.worker
    }

    /// Marks the task as finished, so that the next request starts another. Call it under the same lock on `state` that
    /// has shown that no request is pending.
    pub fn finish(&mut self, state: &mut WorkerState<W::Requests>) {
        self.is_finished = true;
        state.is_running = false;
    }
}

impl<W: OnDemandWorker> Drop for WorkerGuard<W> {
    fn drop(&mut self) {
        if !self.is_finished {
            let mut state = self.worker.worker_state().lock();
            state.is_running = false;
            self.worker.on_task_dropped(&mut state.requests);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct TestWorker(Mutex<WorkerState<Vec<u32>>>);

    impl OnDemandWorker for TestWorker {
        type Requests = Vec<u32>;

        fn worker_state(&self) -> &Mutex<WorkerState<Vec<u32>>> {
            &self.0
        }

        fn on_task_dropped(&self, requests: &mut Vec<u32>) {
            requests.clear();
        }
    }

    fn submit_request(worker: &Arc<TestWorker>, request: u32) -> Option<WorkerGuard<TestWorker>> {
        let mut state = worker.0.lock();
        state.push(request);
        state.start_if_idle(worker)
    }

    #[test]
    fn a_dropped_task_fails_its_requests_and_the_next_request_starts_another() {
        let worker = Arc::new(TestWorker(Mutex::new(WorkerState::new(Vec::new()))));
        let guard = submit_request(&worker, 1).unwrap();
        assert!(submit_request(&worker, 2).is_none());
        drop(guard);
        assert!(worker.0.lock().is_empty());
        assert!(submit_request(&worker, 3).is_some());
    }

    #[test]
    fn dropping_a_finished_task_does_not_affect_its_successor() {
        let worker = Arc::new(TestWorker(Mutex::new(WorkerState::new(Vec::new()))));
        let mut first_guard = submit_request(&worker, 1).unwrap();
        first_guard.finish(&mut worker.0.lock());
        let _second_guard = submit_request(&worker, 2).unwrap();
        drop(first_guard);
        assert!(worker.0.lock().is_running());
        assert_eq!(**worker.0.lock(), [1, 2]);
    }
}
