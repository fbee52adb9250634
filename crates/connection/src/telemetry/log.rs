//! Logging from the connection's thread.
//!
//! A `tracing` subscriber is user code, which may panic or block. So the connection's thread hands
//! its events to a second thread, and the raw client's own events are discarded.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::mpsc::{self, SyncSender};

use tokio::sync::oneshot;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};
use zk_recipes_types::__private::catch_panic;
use zk_recipes_types::Result;

use crate::runtime::spawn_thread;

/// How many events may wait for a slow subscriber. Further ones are dropped.
const CAPACITY: usize = 256;

#[derive(Clone)]
pub(crate) enum Log {
    Queued(SyncSender<Box<dyn FnOnce() + Send>>),
    /// For a supervisor that shares a runtime with user code anyway.
    Direct,
}

impl Log {
    /// Events go to the subscriber that is current now or, if there is none, to the global one.
    pub(crate) fn on_own_thread() -> Result<Self> {
        let (sender, events) = mpsc::sync_channel(CAPACITY);
        let log = Self::Queued(sender);
        let subscriber = current_subscriber();
        spawn_thread("zk-log", move || {
            let _guard = subscriber.as_ref().map(dispatcher::set_default);
            events.into_iter().for_each(|event| Self::Direct.emit(event));
        })?;
        Ok(log)
    }

    /// Runs `event`, which calls a `tracing` macro. It never blocks the connection's thread.
    pub(crate) fn emit(&self, event: impl FnOnce() + Send + 'static) {
        match self {
            Self::Queued(events) => drop(events.try_send(Box::new(event))),
            Self::Direct => drop(catch_panic("log", "subscriber", event)),
        }
    }

    /// Waits until the subscriber has handled the events so far. If the queue is full, it returns immediately.
    pub(crate) async fn flush(&self) {
        let (flushed_sender, flushed) = oneshot::channel::<()>();
        self.emit(move || drop(flushed_sender));
        let _ = flushed.await;
    }
}

/// Hides the subscriber from `work`. It acts only once one exists, because setting any subscriber
/// turns off `tracing`'s fallback to the `log` crate for the whole process.
pub(crate) async fn without_logging<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let _hidden = current_subscriber().map(|_| dispatcher::set_default(&Dispatch::none()));
        work.as_mut().poll(cx)
    })
    .await
}

fn current_subscriber() -> Option<Dispatch> {
    dispatcher::get_default(|current| (!current.is::<NoSubscriber>()).then(|| current.clone()))
}
