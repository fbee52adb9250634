//! A cache, a connection and a model server, which advance one random step at a time.

mod checks;
mod scenarios;

use std::collections::{HashMap, VecDeque};
use std::io::Cursor;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use fastrand::Rng;
use futures_util::FutureExt;
use zk_recipes_connection::subscription::{ChangeKind, ReadKind};
use zk_recipes_core::ZPath;
use zk_recipes_testkit::model::Step;

use super::server::{Nodes, Server};
use super::subscriber::Subscriber;
use super::typed::{BY_DIVISOR, DecodedVersions, TypedSubscriber};
use super::watches::{WatchKind, Watches};
use crate::engine::{Engine, ReadOutcome, Request, SyncRequests, WatchAdapter};
use crate::options::Options;
use crate::publisher::Publisher;
use crate::snapshot_file::{SnapshotFile, Timestamps, read, write};
use crate::{CacheStatus, Problem, Snapshot, StartMode, Subscription, selector_fn};

const MAX_BACKLOG_BYTES: usize = 3000;

enum Message {
    Changed(ChangeKind, ZPath),
    /// The outcomes, and whether they are atomic.
    ReadResults(Vec<ReadOutcome>, bool),
    Synced,
}

/// Counts the difficult cases, to show that the runs reach them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CaseCounts {
    pub(super) lags: usize,
    pub(super) syncs: usize,
    pub(super) trailing: usize,
    pub(super) resyncs: usize,
    /// Reads of a stat in place of data.
    pub(super) stats: usize,
    /// Loads that a disconnect has interrupted.
    pub(super) interruptions: usize,
    /// Starts from a snapshot file that had nodes.
    pub(super) restores: usize,
}

/// The configuration that all seeds of a test share.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    /// The kinds of watch from which each new connection picks one.
    pub(super) kinds: &'static [WatchKind],
    /// Whether `max_nodes` or `max_bytes` may be too small for the tree.
    pub(super) is_limited: bool,
    pub(super) is_typed: bool,
    /// Whether the cache is occasionally restarted from a snapshot file.
    pub(super) restarts: bool,
}

#[derive(Clone, Copy)]
struct Limits {
    max_nodes: usize,
    max_bytes: usize,
}

/// Which nodes are cached. The root has depth 0.
#[derive(Clone, Copy)]
struct CacheScope {
    min_depth: usize,
    max_depth: usize,
    /// Whether a selector leaves out the nodes named `c`.
    excludes_c: bool,
    /// Whether it has the [`PATTERNS`].
    has_patterns: bool,
}

/// These produce intermediate nodes above and between matches. `checks.rs` has the expected
/// matches.
const PATTERNS: [&str; 3] = ["a", "*/b", "a/**/a/a"];

fn options(
    scope: CacheScope,
    cache_data: bool,
    limits: Option<Limits>,
    decoded: Option<&DecodedVersions>,
) -> Options {
    let mut options = Options::new(scope.min_depth == 0, scope.max_depth);
    options.cache_data = cache_data;
    options.snapshot_file = Some("in memory".into());
    if let Some(limits) = limits {
        options.max_nodes = limits.max_nodes;
        options.max_bytes = limits.max_bytes;
    }
    if scope.excludes_c {
        options.selector = Some(Box::new(selector_fn(|path| path.name() != "c")));
    }
    if scope.has_patterns {
        options.patterns = PATTERNS.map(String::from).into();
    }
    if let Some(decoded) = decoded {
        options.decode(decoded.decoder());
        options.index(&BY_DIVISOR);
    }
    options
}

pub(super) struct Simulation {
    rng: Rng,
    server: Server,
    setup: Setup,
    cache_data: bool,
    decoded: DecodedVersions,
    watches: Watches,
    adapter: WatchAdapter,
    engine: Engine,
    publisher: Arc<Publisher>,
    subscribers: Vec<Subscriber>,
    scope: CacheScope,
    /// `max_nodes` and `max_bytes`, if they may be too small for the tree.
    limits: Option<Limits>,
    /// The bytes that may be in flight.
    byte_budget: usize,
    is_connected: bool,
    /// Each request with its outcomes so far, since the reads of a batch need not be atomic.
    requests: VecDeque<(Request, Vec<ReadOutcome>)>,
    messages: VecDeque<Message>,
    /// The history index at which the watch was last established, until that reload has been
    /// checked.
    watched_at: Option<usize>,
    /// The outstanding sync tickets, each with the history index at which it was issued.
    tickets: VecDeque<(u64, usize)>,
    ticket: u64,
    previous_snapshot: Option<(Snapshot, Nodes)>,
    /// The `ctime` of the latest node that the cache has had at each path.
    known_nodes: HashMap<String, i64>,
    pub(super) counts: CaseCounts,
}

impl Simulation {
    pub(super) fn new(seed: u64, setup: Setup, counts: CaseCounts) -> Self {
        let Setup { kinds, is_limited, .. } = setup;
        // The engine shuffles its reads with this thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let scopes = [(0, 0, false), (1, 1, false), (0, 2, false), (0, 9, true), (0, 9, false)];
        let (min_depth, max_depth, excludes_c) = scopes[rng.usize(..8).min(4)];
        let scope = CacheScope {
            min_depth,
            max_depth,
            excludes_c,
            has_patterns: max_depth == 9 && seed.is_multiple_of(3),
        };
        let cache_data = rng.u8(..4) > 0;
        let limits = is_limited.then(|| {
            if rng.bool() {
                Limits { max_nodes: rng.usize(..8), max_bytes: 9999 }
            } else {
                Limits { max_nodes: 99, max_bytes: rng.usize(..120) }
            }
        });
        let byte_budget = [100, 1000, 8 << 20][rng.usize(..3)];
        let decoded = DecodedVersions::default();
        let mut options = options(scope, cache_data, limits, setup.is_typed.then_some(&decoded));
        let root = ZPath::new("/r").unwrap();
        let filter = options.take_path_filter(&root).unwrap();
        let server = Server::new();
        let watches = Watches::new(kinds[0], &server.reader());
        let mut simulation = Self {
            rng,
            server,
            setup,
            cache_data,
            decoded,
            adapter: WatchAdapter::new(&root, watches.mode()),
            watches,
            engine: Engine::new(filter.clone(), options),
            publisher: Arc::new(Publisher::new(filter, MAX_BACKLOG_BYTES)),
            subscribers: Vec::new(),
            scope,
            limits,
            byte_budget,
            is_connected: false,
            requests: VecDeque::new(),
            messages: VecDeque::new(),
            watched_at: None,
            tickets: VecDeque::new(),
            ticket: 0,
            previous_snapshot: None,
            known_nodes: HashMap::new(),
            counts,
        };
        simulation.subscribe();
        simulation
    }

    pub(super) fn step(&mut self) {
        match self.rng.u8(..100) {
            0..16 => {
                let changes = self.server.write(&mut self.rng);
                self.send_notifications(changes);
            }
            16..40 => self.serve_request(),
            40..66 => (0..self.rng.usize(1..12)).for_each(|_| self.deliver_message()),
            66..84 => self.run_driver_iteration(),
            84..90 => {
                // The first subscriber reads more often than the others.
                let index = self.rng.usize(..self.subscribers.len()) * self.rng.usize(..2);
                self.subscribers[index].read(self.rng.usize(1..30), &self.publisher);
            }
            90..92 => self.request_sync(),
            92 if self.subscribers.len() < 5 => self.subscribe(),
            93 if self.setup.restarts && self.rng.bool() => self.restart(),
            93 => self.disconnect(),
            // While connected, this simulates an overflow of the subscription.
            94.. if !self.is_connected || self.rng.u8(..16) == 0 => self.connect(),
            _ => {}
        }
    }

    fn run_until_idle(&mut self) {
        for _ in 0..10_000 {
            self.run_driver_iteration();
            if self.requests.is_empty() && self.messages.is_empty() {
                return;
            }
            self.serve_request();
            self.deliver_message();
        }
        panic!("line 11: the cache does not become idle");
    }

    fn subscribe(&mut self) {
        let replays = self.rng.bool();
        let (snapshot, events) = Subscription::start(
            &self.publisher,
            replays.then_some(StartMode::PostInitializedEvent),
        );
        let mut subscriber = Subscriber::new(
            events,
            &snapshot,
            replays,
            if self.scope.has_patterns { 9 } else { self.scope.min_depth },
        );
        subscriber.typed = self.setup.is_typed.then(|| TypedSubscriber::new(&snapshot, replays));
        subscriber.allows_repeated_state = self.limits.is_some();
        self.subscribers.push(subscriber);
    }

    fn request_sync(&mut self) {
        self.ticket += 1;
        self.tickets.push_back((self.ticket, self.server.history.len() - 1));
        self.engine.handle_sync_requests(SyncRequests {
            ticket: self.ticket,
            refresh: self.rng.u8(..4) == 0,
        });
    }

    /// Saves the current snapshot, and starts a new cache from the file.
    fn restart(&mut self) {
        let snapshot = self.publisher.snapshot();
        let root = ZPath::new("/r").unwrap();
        if snapshot.status() == CacheStatus::Loading {
            return;
        }
        self.disconnect();
        self.decoded = DecodedVersions::default();
        self.known_nodes.clear();
        let decoded = self.setup.is_typed.then_some(&self.decoded);
        let mut options = options(self.scope, self.cache_data, self.limits, decoded);
        let filter = options.take_path_filter(&root).unwrap();
        let mut bytes = Cursor::new(Vec::new());
        let file = SnapshotFile::new(&ZPath::root(), &filter, &options)
            .unwrap()
            .with_ensemble_name("model");
        let times = Timestamps { current: SystemTime::now(), confirmed: SystemTime::now() };
        write(&mut bytes, &file, &snapshot, times).unwrap();

        self.engine = Engine::new(filter.clone(), options);
        self.publisher = Arc::new(Publisher::new(filter, MAX_BACKLOG_BYTES));
        self.subscribers.clear();
        self.tickets.clear();
        self.ticket = 0;
        self.watched_at = None;
        self.engine.handle_saved_contents(read(bytes, &file).unwrap().0).unwrap();
        self.publish();
        self.subscribe();
        let restored = self.publisher.snapshot();
        assert_eq!((restored.status(), restored.is_initialized()), (CacheStatus::Stale, false));
        let saved = snapshot.iter().map(|node| node.usable_state().unwrap_or(node));
        assert!(
            restored.iter().eq(saved),
            "the file holds the snapshot, with its last good values"
        );
        assert!(restored.problems().map(Problem::path).eq(snapshot.problems().map(Problem::path)));
        self.counts.restores += usize::from(!restored.is_empty());
    }

    fn connect(&mut self) {
        self.requests.clear();
        self.messages.clear();
        if !std::mem::replace(&mut self.is_connected, true) {
            let kind = self.setup.kinds[self.rng.usize(..self.setup.kinds.len())];
            self.watches = Watches::new(kind, &self.server.reader());
        }
        self.adapter = WatchAdapter::new(&ZPath::new("/r").unwrap(), self.watches.mode());
        self.engine.handle_watch_established(self.watches.mode());
        self.publish();
        self.watched_at = Some(self.server.history.len() - 1);
    }

    fn disconnect(&mut self) {
        self.requests.clear();
        self.messages.clear();
        self.is_connected = false;
        self.counts.interruptions +=
            usize::from(self.watched_at.is_some() && self.engine.node_count() > 0);
        self.engine.handle_suspended();
        if self.rng.bool() {
            self.engine.handle_session_lost();
            if self.rng.u8(..4) == 0 {
                self.server.wipe();
            }
        }
    }

    fn send_notifications(&mut self, changes: Vec<Step>) {
        let fired = changes.into_iter().flat_map(|step| self.watches.fire(step));
        for (kind, path) in fired {
            let depth = path.depth() + usize::from(kind == ChangeKind::Children);
            if self.is_connected
                && (1..=1 + self.scope.max_depth).contains(&path.depth())
                && depth <= 1 + self.scope.max_depth
            {
                // A notification may arrive before earlier replies, but never after a later reply.
                let replies =
                    self.messages.iter().rev().take_while(|m| !matches!(m, Message::Changed(..)));
                let at = self.messages.len() - self.rng.usize(..=replies.count());
                self.messages.insert(at, Message::Changed(kind, path));
            }
        }
    }

    fn serve_request(&mut self) {
        let Some((request, mut outcomes)) = self.requests.pop_front() else { return };
        let Request::Read { reads, .. } = &request else {
            return self.messages.push_back(Message::Synced);
        };
        let is_atomic = self.watches.kind != WatchKind::OneShot
            && reads.iter().all(|read| read.kind.fits_multi_read());
        let count = if is_atomic || self.rng.bool() { usize::MAX } else { 1 };
        let due: Vec<_> = reads[outcomes.len()..].iter().take(count).collect();
        for read in due {
            assert!(
                !(self.scope.excludes_c && read.path.as_str().contains("/c")),
                "an excluded node is read"
            );
            assert!(
                read.kind != ReadKind::Data || self.matches(read.path.as_str()),
                "the data of an intermediate node is read"
            );
            let outcome = self.server.read(read);
            self.watches.set(&self.server.reader(), read, &outcome);
            self.counts.stats += usize::from(read.kind == ReadKind::Exists && read.path != "/r");
            outcomes.push(outcome);
        }
        if outcomes.len() == reads.len() {
            self.messages.push_back(Message::ReadResults(outcomes, is_atomic));
        } else {
            self.requests.push_front((request, outcomes));
        }
    }

    fn deliver_message(&mut self) {
        match self.messages.pop_front() {
            Some(Message::Changed(kind, path)) => self.engine.handle_notification(kind, path),
            Some(Message::ReadResults(outcomes, is_atomic)) => {
                let (outcomes, is_atomic) =
                    self.adapter.merge_outcomes(outcomes, is_atomic, &mut self.engine);
                self.engine
                    .handle_read_results(outcomes, is_atomic, || async {})
                    .now_or_never()
                    .unwrap();
            }
            Some(Message::Synced) => self.engine.handle_synced(),
            None => {}
        }
    }

    /// Does what the driver does after it has handled messages.
    fn run_driver_iteration(&mut self) {
        let refresh = self.engine.needs_refresh();
        self.engine.handle_sync_requests(SyncRequests { ticket: self.ticket, refresh });
        let requests = std::iter::from_fn(|| self.engine.poll_request(self.byte_budget));
        self.requests.extend(requests.map(|request| match request {
            Request::Read { reads, prefers_atomic } => {
                let reads = self.adapter.append_reads(reads, prefers_atomic);
                (Request::Read { reads, prefers_atomic }, Vec::new())
            }
            sync => (sync, Vec::new()),
        }));
        self.publish();
        let synced_ticket = self.engine.synced_ticket();
        while let Some(&(_, since)) =
            self.tickets.front().filter(|(ticket, _)| *ticket <= synced_ticket)
        {
            self.tickets.pop_front();
            self.counts.syncs += 1;
            self.check_not_older_than(since, "line 12: a write is missing after sync");
        }
        let status = self.publisher.snapshot().status();
        assert!(
            self.is_connected || status != CacheStatus::Live,
            "line 7: live with the connection down"
        );
        if let Some(since) = self.watched_at.take_if(|_| status == CacheStatus::Live) {
            self.counts.resyncs += 1;
            self.check_not_older_than(since, "line 7: live before the differences are published");
        }
    }

    fn publish(&mut self) {
        while let Some(update) = self.engine.poll_update() {
            self.publisher.publish(update, Instant::now());
            self.check_update();
        }
        self.check_snapshot();
    }
}
