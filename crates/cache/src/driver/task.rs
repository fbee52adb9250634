//! The driver's loop: it passes messages to the engine, sends its reads, and publishes its updates.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, error};
use zk_recipes_connection::subscription::Message;
use zk_recipes_connection::time;
use zk_recipes_connection::transport::retry_while_throttled;
use zk_recipes_connection::{WatchSubscription, watch_channel};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::retry::Never;
use zk_recipes_core::{Client, ConnectionState, Error, ErrorKind, Result, WatchMode, ZPath};

use super::lag_tracker::LagTracker;
use super::read_results::convert_read_results;
use super::time_slice::TimeSlice;
use crate::engine::{Engine, Request, SavedContents, SyncRequests, WatchAdapter};
use crate::filter::PathFilter;
use crate::options::Options;
use crate::publisher::{BarrierError, Publisher};

/// The maximum random delay before a resync, for each cached node. It spreads the resyncs of many
/// clients' large caches over time, and is negligible for a small cache.
const JITTER_PER_NODE: Duration = Duration::from_nanos(100);
/// The delay before a full cache scans the tree for untracked excluded nodes is this base, plus
/// `RESCAN_DELAY_PER_NODE` for each cached node.
const RESCAN_BASE_DELAY: Duration = Duration::from_millis(500);
const RESCAN_DELAY_PER_NODE: Duration = Duration::from_micros(20);

/// The requests from the cache's handles to the driver.
#[derive(Clone, Copy, Default)]
pub(crate) struct DriverCommands {
    /// Incremented by each call of `sync` or `refresh`.
    pub(crate) ticket: u64,
    /// The ticket of the latest call of `refresh`.
    pub(crate) refresh_ticket: u64,
    pub(crate) close: bool,
}

pub(crate) struct Driver {
    client: Client,
    path: ZPath,
    publisher: Arc<Publisher>,
    subscription: WatchSubscription,
    adapter: WatchAdapter,
    engine: Engine,
    commands: watch_channel::Receiver<DriverCommands>,
    /// The highest ticket that has been passed to the engine.
    ticket: u64,
    /// The highest ticket that the latest read barrier was sent for.
    barrier_ticket: u64,
    create_parents: bool,
    /// The limit on one node's decompressed size. It is `None` unless compressed data is cached.
    max_inflated_size: Option<usize>,
    refresh_every: Option<Duration>,
    refresh_at: Option<Instant>,
    /// No request is sent before this time. See `JITTER_PER_NODE`.
    delay_requests_until: Option<Instant>,
    time_slice: TimeSlice,
    lag_tracker: LagTracker,
    /// The error with which the cache closes when the driver is dropped.
    close_error: Error,
}

impl Driver {
    pub(crate) fn new(
        client: Client,
        filter: Arc<PathFilter>,
        subscription: WatchSubscription,
        options: Options,
        publisher: Arc<Publisher>,
        commands: watch_channel::Receiver<DriverCommands>,
    ) -> Self {
        let path = filter.root.clone();
        Self {
            subscription,
            create_parents: options.create_parents,
            max_inflated_size: (options.compressed && options.cache_data)
                .then_some(options.max_inflated_size),
            refresh_every: options.refresh_every,
            adapter: WatchAdapter::new(&path, WatchMode::Persistent),
            engine: Engine::new(filter, options),
            close_error: Error::new(ErrorKind::Closed, "use the cache of", "the cache is closed")
                .with_path(&path),
            client,
            path,
            publisher,
            commands,
            ticket: 0,
            barrier_ticket: 0,
            refresh_at: None,
            delay_requests_until: None,
            time_slice: TimeSlice::start(),
            lag_tracker: LagTracker::default(),
        }
    }

    /// Publishes the contents of a snapshot file, which were last known to be current at `time`.
    /// Decoding them can be slow, so call this on a blocking thread.
    pub(crate) fn restore(&mut self, saved: SavedContents, time: Instant) -> Result<(), String> {
        self.engine.handle_saved_contents(saved).map(|()| self.publish(time))
    }

    pub(crate) async fn run(mut self) {
        let mut commands = self.commands.clone();
        let close = async { drop(commands.wait_for(|commands| commands.close).await) };
        let failure = tokio::select! {
            biased;
            () = close => return,
            Err(failure) = self.run_loop() => failure,
        };
        if failure.kind() != ErrorKind::Closed {
            error!(path = %self.path, %failure, "the cache has stopped");
        }
        self.close_error = failure;
    }

    async fn run_loop(&mut self) -> Result<std::convert::Infallible> {
        loop {
            let timer = time::Timer::at(self.delay_requests_until.or(self.refresh_at));
            let messages = tokio::select! {
                biased;
                messages = self.subscription.recv() => messages,
                Ok(()) = self.commands.changed() => Default::default(),
                () = timer => Default::default(),
            };
            self.time_slice = TimeSlice::start();
            for (index, message) in messages.into_iter().enumerate() {
                // Reading the clock for each notification would cost more than handling it.
                let may_be_slow =
                    index % 1024 == 1023 || matches!(message, Message::ReadResults { .. });
                self.handle_message(message).await?;
                if may_be_slow {
                    self.time_slice.yield_if_expired().await;
                }
            }
            let now = time::now();
            self.apply_commands(now);
            self.send_requests(now);
            self.publish(now);
            tokio::task::consume_budget().await;
        }
    }

    async fn handle_message(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Changed(kind, path) => self.engine.handle_notification(kind, path),
            Message::ReadResults { answers, is_atomic } => {
                let spawner = self.client.context().spawner()?;
                let outcomes =
                    convert_read_results(answers, &self.engine, self.max_inflated_size, &spawner)
                        .await;
                let (outcomes, is_atomic) =
                    self.adapter.merge_outcomes(outcomes, is_atomic, &mut self.engine);
                let time_slice = &mut self.time_slice;
                self.engine
                    .handle_read_results(outcomes, is_atomic, || time_slice.yield_if_expired())
                    .await;
            }
            Message::Synced(outcome) => {
                if let Err(error) = outcome {
                    let ticket = self.barrier_ticket;
                    self.publisher.lock().barrier_error = Some(BarrierError { ticket, error });
                }
                self.engine.handle_synced();
            }
            Message::Suspended => self.engine.handle_suspended(),
            Message::Lost => self.engine.handle_session_lost(),
            Message::WatchEstablished(mode) => {
                debug!(path = %self.path, watches = ?mode, "loading the cache");
                self.adapter = WatchAdapter::new(&self.path, mode);
                self.publisher.record_watch_established(mode);
                self.lag_tracker = LagTracker::default();
                if self.create_parents && !self.engine.is_initialized() {
                    let create = || self.client.ensure_path(&self.path).retry_policy(Never);
                    // After a connection loss the watch is established again, which repeats this.
                    if let Err(error) = retry_while_throttled(create).await
                        && error.kind() != ErrorKind::ConnectionLoss
                    {
                        return Err(error);
                    }
                }
                self.engine.handle_watch_established(mode);
                let jitter =
                    JITTER_PER_NODE.mul_f64(self.engine.node_count() as f64 * time::rng().f64());
                self.delay_requests_until = Some(time::now() + jitter);
            }
            Message::Ended(cause) => {
                self.publish(time::now());
                return Err(cause.with_path(&self.path));
            }
        }
        Ok(())
    }

    fn apply_commands(&mut self, now: Instant) {
        let commands = *self.commands.borrow_and_update();
        let is_due = self.refresh_at.take_if(|at| *at <= now).is_some();
        let refresh = is_due || commands.refresh_ticket > self.ticket;
        self.engine.handle_sync_requests(SyncRequests { ticket: commands.ticket, refresh });
        self.ticket = commands.ticket;
    }

    fn send_requests(&mut self, now: Instant) {
        if self.engine.has_too_many_dirty_paths() {
            return self.subscription.restart();
        }
        self.delay_requests_until.take_if(|until| *until <= now);
        while self.delay_requests_until.is_none()
            && let Some(request) = self.engine.poll_request(self.subscription.byte_budget())
        {
            match request {
                Request::Read { reads, prefers_atomic } => {
                    self.subscription.read(self.adapter.append_reads(reads, prefers_atomic))
                }
                Request::Sync => {
                    self.barrier_ticket = self.ticket;
                    self.subscription.sync();
                }
            }
        }
        let nodes = u32::try_from(self.engine.node_count()).unwrap_or(u32::MAX);
        let rescan_delay =
            self.engine.needs_refresh().then(|| RESCAN_BASE_DELAY + RESCAN_DELAY_PER_NODE * nodes);
        let delay = rescan_delay.into_iter().chain(self.refresh_every).min();
        let next = delay.and_then(|delay| now.checked_add(delay));
        self.refresh_at = self.refresh_at.into_iter().chain(next).min();
    }

    fn publish(&mut self, now: Instant) {
        let mut shared = self.publisher.lock();
        shared.stats.nodes = self.engine.visible_node_count();
        shared.stats.bytes = self.engine.byte_count();
        shared.stats.pending_reads = self.engine.pending_read_count();
        shared.behind_since = self.lag_tracker.update(&mut self.engine, now);
        let has_pending_sync = self.ticket > shared.synced_ticket.max(shared.failed_ticket);
        drop(shared);
        while let Some(update) = self.engine.poll_update() {
            self.publisher.publish(update, now);
        }
        if has_pending_sync {
            let state = self.client.state();
            let mut shared = self.publisher.lock();
            shared.synced_ticket = self.engine.synced_ticket();
            if !state.is_connected() || state == ConnectionState::ReadOnly {
                shared.failed_ticket = self.ticket;
            }
            drop(shared);
            self.publisher.notify_waiters();
        }
    }
}

/// Closes the cache however the task ends, including a runtime shutdown, so that readers never see
/// `Live` without a driver.
impl Drop for Driver {
    fn drop(&mut self) {
        self.publisher.close(self.close_error.clone(), time::now());
    }
}
