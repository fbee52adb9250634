//! The handle on the connection's thread.

use std::any::TypeId;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tracing::info;
use zk_recipes_types::__private::debug_fields;
use zk_recipes_types::{ConnectionState, Error, ErrorKind, Result, SessionId, ZPath};

use super::session::{self};
use crate::config::{CLOSE_TIMEOUT, ConnectionConfig};
use crate::limits::TxnSizeLimits;
use crate::ordering::{WriteClass, WriteSequence};
use crate::runtime::Spawner;
use crate::runtime::time;
use crate::scheduler::PendingWriteGuard;
use crate::session::{Command, EnsembleConfig, Shared, StateChanges, Status};
use crate::telemetry::ClientStats;
use crate::transport::{Host, Transport};

/// How long `close` waits for a slow `tracing` subscriber.
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A session that is resumed after a disconnect, and replaced after an expiry.
///
/// Dropping the last clone closes it in the background.
#[derive(Clone)]
pub struct Connection {
    pub(crate) shared: Arc<Shared>,
    /// Each command stands for an object or a call of the application, so that bounds the channel.
    commands: UnboundedSender<Command>,
    _owner: Option<Arc<CloseOnDrop>>,
}

struct CloseOnDrop(UnboundedSender<Command>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Command::Close);
    }
}

/// Dropping it before its answer gives up its watch.
struct DeletionWait<'a> {
    connection: &'a Connection,
    path: ZPath,
    deleted: oneshot::Receiver<()>,
}

impl Drop for DeletionWait<'_> {
    fn drop(&mut self) {
        if !self.deleted.is_terminated() {
            self.deleted.close();
            self.connection.command(Command::WatchDeletion(self.path.clone(), None));
        }
    }
}

impl Connection {
    /// Starts to connect in the background: in a task of `spawner`, or else on a thread of its own.
    ///
    /// # Errors
    /// If the transport does not suit the hosts, or no thread can be started.
    pub fn start(
        settings: ConnectionConfig,
        transport: Arc<dyn Transport>,
        hosts: Vec<Host>,
        spawner: Option<Spawner>,
    ) -> Result<Self> {
        let (shared, commands) = session::start(settings, transport, hosts, spawner)?;
        Ok(Self { shared, _owner: Some(Arc::new(CloseOnDrop(commands.clone()))), commands })
    }

    /// A handle that does not keep the connection open.
    pub fn without_ownership(&self) -> Self {
        Self { _owner: None, ..self.clone() }
    }

    /// What it was started with.
    pub fn settings(&self) -> &ConnectionConfig {
        &self.shared.settings
    }

    /// The hosts that were given, and those of the configuration that is followed.
    pub fn hosts(&self) -> Vec<Host> {
        self.shared.hosts.list(false, 0).concat()
    }

    /// Replaces the hosts, and leaves the current server unless it is among them.
    ///
    /// # Errors
    /// If the credentials do not suit the hosts.
    pub fn set_hosts(&self, hosts: Vec<Host>) -> Result<()> {
        self.shared.hosts.replace(hosts).map(|()| self.command(Command::HostsChanged))
    }

    /// Adds the servers of this configuration to the hosts that were given. The connection stays.
    pub(crate) fn set_ensemble(&self, config: &EnsembleConfig) {
        if let Some(hosts) = self.shared.hosts.set_ensemble(config) {
            self.shared.log.emit(move || info!(hosts, "following the ensemble's configuration"));
        }
    }

    /// Begins a write that has no request yet: now, or at a `reserved` that was marked for it alone.
    pub fn begin_write(
        &self,
        class: WriteClass,
        reserved: Option<WriteSequence>,
    ) -> PendingWriteGuard {
        PendingWriteGuard::begin(&self.shared.requests, class, reserved)
    }

    /// The point after all writes that have begun so far.
    pub fn next_write_sequence(&self) -> WriteSequence {
        self.shared.requests.next_write_sequence()
    }

    /// How many bytes of replies to ask for at once: what the connection delivers in a short time.
    pub fn byte_budget(&self) -> usize {
        self.shared.byte_budget.get()
    }

    /// What the server of the latest connection can log.
    pub fn txn_size_limits(&self) -> TxnSizeLimits {
        **self.shared.txn_size_limits.load()
    }

    /// The current state.
    pub fn state(&self) -> ConnectionState {
        self.shared.status.state()
    }

    /// The current figures. It takes no lock.
    pub fn stats(&self) -> ClientStats {
        self.shared.counters.read()
    }

    /// The [epoch](crate::ConnectionSnapshot::epoch), which changes at each disconnect. It takes no lock.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.shared.counters.epoch.load(Relaxed)
    }

    /// The one `T` that all handles on this connection share, for as long as any keeps it.
    pub fn extension<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut extensions = self.shared.extensions.lock();
        let known =
            extensions.get(&TypeId::of::<T>()).and_then(|known| known.upgrade()?.downcast().ok());
        known.unwrap_or_else(|| {
            let new = Arc::<T>::default();
            extensions.insert(TypeId::of::<T>(), Arc::downgrade(&new) as _);
            new
        })
    }

    /// Since when the supervisor has not been run. It can then pass on no change, and no disconnect.
    #[inline]
    pub fn stalled_since(&self) -> Option<Instant> {
        self.shared.monitor.stalled_since().or_else(|| self.shared.counters.silent_since())
    }

    /// The current state, then each change.
    pub fn state_changes(&self) -> StateChanges {
        self.shared.status.state_changes()
    }

    /// The current status. It holds a lock that the thread needs, so drop it at once.
    pub fn status(&self) -> impl Deref<Target = Status> {
        self.shared.status.get()
    }

    /// Waits until `check` gives a value. It is called now, and after each change of the status.
    pub async fn wait_for<T>(&self, mut check: impl FnMut(&Status) -> Option<T>) -> T {
        let mut status = self.shared.status.subscribe();
        loop {
            if let Some(found) = check(&status.borrow_and_update()) {
                return found;
            }
            // This cannot fail: `self` holds the sender.
            let _ = status.changed().await;
        }
    }

    /// Waits until `session`, or else any, is connected. Returns its id and its timeout.
    ///
    /// # Errors
    /// If the connection timeout passes, the session ends, or the client stops.
    pub async fn wait_until_connected(
        &self,
        operation_name: &'static str,
        session: Option<SessionId>,
    ) -> Result<(SessionId, Duration)> {
        let connected =
            self.wait_for(|status| match status.terminal_error(operation_name, session) {
                Some(error) => Some(Err(error)),
                None => status.session.filter(|_| status.state.is_connected()).map(Ok),
            });
        let started_at = time::now();
        let outcome = time::timeout(self.settings().connection_timeout, connected).await;
        outcome.unwrap_or_else(|| Err(self.unreachable(operation_name, started_at)))
    }

    /// The error for work that found no connection since `started_at`.
    pub fn unreachable(&self, operation_name: &'static str, started_at: Instant) -> Error {
        self.shared.hosts.unreachable(operation_name, time::elapsed_since(started_at))
    }

    /// Runs `work` on the connection's thread, so it must hold no user code. A failure is logged,
    /// and [`close`](Self::close) waits for it. If the client has stopped, `work` is dropped.
    pub fn clean_up(&self, work: impl Future<Output = Result<()>> + Send + 'static) {
        self.command(Command::CleanUp(Box::pin(work)));
    }

    /// Runs `work` on the connection's thread, so it must hold no user code, and must not keep the
    /// client open. It is dropped when the client stops.
    pub fn run(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.command(Command::Run(Box::pin(work)));
    }

    /// See [`ClientContext::try_wait_for_deletion`](crate::operation::ClientContext::try_wait_for_deletion).
    pub(crate) async fn try_wait_for_deletion(&self, path: ZPath) -> bool {
        let (waiter, deleted) = oneshot::channel();
        self.command(Command::WatchDeletion(path.clone(), Some(waiter)));
        let mut wait = DeletionWait { connection: self, path, deleted };
        (&mut wait.deleted).await.is_ok()
    }

    /// Makes a later [`close`](Self::close) keep the client open until `closed` has resolved.
    pub fn await_before_closing(&self, closed: impl Future<Output = Result<()>> + Send + 'static) {
        self.command(Command::AwaitRecipe(Box::pin(closed)));
    }

    /// Finishes the clean-up, and ends the session.
    ///
    /// # Errors
    /// If either could not be done in time.
    pub async fn close(&self) -> Result<()> {
        self.command(Command::Close);
        let started_at = time::now();
        let deadline = time::deadline_after(CLOSE_TIMEOUT + Duration::from_millis(250));
        let closed =
            time::timeout_at(deadline, self.wait_for(|status| status.closed.clone())).await;
        // The process may exit next, which would lose the events that wait for the subscriber.
        let flush = time::timeout(LOG_FLUSH_TIMEOUT, self.shared.log.flush());
        time::timeout_at(deadline, flush).await;
        closed.unwrap_or_else(|| {
            let elapsed = time::elapsed_since(started_at);
            let cause = format!("the `zk-connection` thread did not respond within {elapsed:.1?}");
            Err(Error::new(ErrorKind::Timeout, "close the session", cause))
        })
    }

    /// Once the thread has ended, the command is dropped.
    pub(crate) fn command(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

debug_fields!(Connection, |this| state: this.state());
