//! Running the raw client's task.
//!
//! The raw client's own reconnection loses persistent watches, loses sessions with many watches,
//! backs off without a cap, and sends requests whose callers have given up. So its task is never
//! given to a runtime: it is captured here, polled with its connection, and dropped at the first
//! change of state, before it can reconnect.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use zk_recipes_types::__private::catch_panic_in;
use zookeeper_client as zk;

use super::assumptions::take_only_task;
use crate::runtime::{PollOnWake, WakeFlag};
use crate::telemetry::without_logging;
use crate::transport::Disconnect;

const PANIC_CAUSE: &str = "`zookeeper-client` panicked while connecting: the server's reply is \
    malformed, or this release of the crate spawns its task in an incompatible way";

#[derive(Default)]
struct TaskCapture(Mutex<Vec<BoxFuture<'static, ()>>>);

impl spawns_core::Spawn for TaskCapture {
    fn spawn(&self, task: spawns_core::Task) {
        self.0.lock().push(Pin::from(task.future));
    }
}

/// The task of one raw client.
pub(super) struct Task {
    future: PollOnWake<BoxFuture<'static, ()>>,
    states: zk::StateWatcher,
}

impl Task {
    /// Takes over the raw client that `connect` gives. `relay` carries its bytes, if anything does,
    /// and resolves only if it refuses the raw client's connection.
    pub(super) async fn capture(
        connect: impl Future<Output = Result<zk::Client, zk::Error>>,
        mut relay: BoxFuture<'static, Disconnect>,
    ) -> Result<(zk::Client, Self), Disconnect> {
        let capture = TaskCapture::default();
        let mut connect = pin!(catch_raw_client_panic(connect));
        let connected = poll_fn(|cx| {
            if let Poll::Ready(cause) = relay.poll_unpin(cx) {
                return Poll::Ready(Err(cause));
            }
            let _entered = spawns_core::enter(&capture);
            connect.as_mut().poll(cx).map(Ok)
        });
        let client = match connected.await? {
            Some(Ok(client)) => client,
            Some(Err(zk::Error::SessionExpired)) => return Err(Disconnect::Expired),
            Some(Err(zk::Error::AuthFailed)) => return Err(Disconnect::AuthFailed),
            Some(Err(_)) => return Err(Disconnect::Broken),
            None => return Err(Disconnect::LocalFailure(PANIC_CAUSE)),
        };
        let io_task = catch_raw_client_panic(take_only_task(capture.0.into_inner())?).boxed();
        let mut io_and_relay = futures_util::future::select(io_task, relay);
        let states = client.state_watcher();
        // One more poll after a disconnect could let the raw client reconnect.
        let until_disconnected = poll_fn(move |cx| match io_and_relay.poll_unpin(cx) {
            Poll::Pending if is_connected(&states) => Poll::Pending,
            _ => Poll::Ready(()),
        });
        let future = PollOnWake::new(until_disconnected.boxed());
        let task = Self { future, states: client.state_watcher() };
        Ok((client, task))
    }

    /// Lets the raw client write and read, until it is no longer connected.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<zk::SessionState> {
        if is_connected(&self.states) && self.future.poll_unpin(cx).is_pending() {
            return Poll::Pending;
        }
        Poll::Ready(self.states.peek_state())
    }

    /// The flag that is set when the task is woken.
    pub(super) fn wake_flag(&self) -> Arc<WakeFlag> {
        self.future.wake_flag()
    }
}

fn is_connected(states: &zk::StateWatcher) -> bool {
    use zk::SessionState::{ConnectedReadOnly, SyncConnected};
    matches!(states.peek_state(), SyncConnected | ConnectedReadOnly)
}

/// A reply that makes the raw client panic costs one TCP connection, and not the supervisor.
async fn catch_raw_client_panic<T>(work: impl Future<Output = T>) -> Option<T> {
    catch_panic_in("connect", "raw client", without_logging(work)).await.ok()
}
