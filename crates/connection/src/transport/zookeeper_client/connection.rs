//! One TCP connection.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use zk_recipes_types::ZPath;
use zookeeper_client as zk;

use super::capabilities::lower_capability;
use super::requests::RawClient;
use super::task::Task;
use super::watchers::Watchers;
use crate::proto::Capability;
use crate::proto::{WatchEvent, WatchStep};
use crate::transport::{Disconnect, Requests, ServerConnection, SessionInfo};

pub(super) struct RawConnection {
    client: Arc<RawClient>,
    grant: SessionInfo,
    capability: Capability,
    watchers: Watchers,
    task: Task,
}

impl RawConnection {
    pub(super) fn new((client, task): (zk::Client, Task), capability: Capability) -> Self {
        let grant = SessionInfo {
            id: client.session_id().0.into(),
            timeout: client.session_timeout(),
            is_read_only: client.session().is_readonly(),
            ticket: Arc::new(client.session().clone()),
        };
        let client = Arc::new(RawClient { client, one_shots: Default::default() });
        Self { client, grant, capability, watchers: Watchers::default(), task }
    }
}

impl ServerConnection for RawConnection {
    fn session_info(&self) -> &SessionInfo {
        &self.grant
    }

    fn lower_capability(&mut self) -> BoxFuture<'_, Result<Option<Capability>, Disconnect>> {
        let client = self.client.client.clone();
        let capability = self.capability;
        let wake_flag = self.task.wake_flag();
        lower_capability(self, client, wake_flag, capability).boxed()
    }

    fn requests(&self) -> Arc<dyn Requests> {
        self.client.clone()
    }

    fn watch(&mut self, path: ZPath, step: WatchStep) {
        self.watchers.start(path, step, &self.client);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Disconnect> {
        self.task.poll(cx).map(|state| match state {
            zk::SessionState::AuthFailed => Disconnect::AuthFailed,
            // `Expired` also stands for "session moved" here. The next resume will tell.
            _ => Disconnect::Broken,
        })
    }

    fn take_events(&mut self) -> Vec<WatchEvent> {
        let mut events = self.client.one_shots.lock().take_events();
        self.watchers.receive(&self.client, &mut events);
        events
    }

    fn watch_count(&self) -> usize {
        self.watchers.count() + self.client.one_shots.lock().count()
    }

    /// The raw client has no `close`: it ends the session when its last clone is dropped.
    fn close(self: Box<Self>) -> BoxFuture<'static, bool> {
        let Self { client, mut watchers, mut task, .. } = *self;
        watchers.forget_requests();
        // Watchers that outlive that clone do not ask for their removal.
        let watchers = (watchers, std::mem::take(&mut *client.one_shots.lock()));
        drop((client, watchers));
        poll_fn(move |cx| task.poll(cx).map(|state| state == zk::SessionState::Closed)).boxed()
    }
}
