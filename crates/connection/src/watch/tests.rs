//! Property tests: the watches and reads against a model of a server before 3.9, in any interleaving.
//!
//! Each subscription reads its node after each notification, so a lost one leaves it with an old stat.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use tokio::sync::oneshot::{self, error::TryRecvError};
use zk_recipes_types::__private::StatFields;
use zk_recipes_types::{Error, ErrorKind, Stat, WatchMode, ZPath};

use super::reads::{Batch, SubscriptionReads};
use super::registry::Registry;
use super::server_watches::LINGER;
use super::server_watches::ServerWatches;
use crate::proto::{AddWatchMode, ChangeKind, Read, ReadKind, ReadResult, WatchEvent, WatchStep};
use crate::scheduler::Window;
use crate::transport::{BatchReply, Interruption};
use crate::watch::subscription::{Message, SubscriptionQueue, SubscriptionRequest, WatchScope};

const PATHS: [&str; 3] = ["/a", "/a/b", "/c"];
const REACHES: [WatchScope; 3] = [WatchScope::Node, WatchScope::ChildList, WatchScope::Subtree(9)];

enum Sent {
    Step(ZPath, WatchStep),
    Batch(Batch),
}

enum Received {
    Event(WatchEvent),
    Reply(BatchReply),
}

#[derive(Default)]
struct Server {
    nodes: BTreeMap<ZPath, StatFields>,
    zxid: i64,
    /// One for each path, where `None` is a one-shot watch. Each returns whether it still reports.
    watches: BTreeMap<ZPath, (Option<AddWatchMode>, bool)>,
    /// A persistent watch that has replaced one of these fires it too.
    one_shots: BTreeSet<ZPath>,
    inbox: VecDeque<Sent>,
    outbox: VecDeque<Received>,
}

impl Server {
    fn write(&mut self, path: ZPath, deletes: bool) {
        self.zxid += 1;
        let old = self.nodes.remove(&path);
        let zxid = self.zxid;
        let (kind, new) = match old {
            None => {
                (ChangeKind::Created, Some(StatFields { czxid: zxid, ..StatFields::default() }))
            }
            Some(_) if deletes => (ChangeKind::Deleted, None),
            Some(old) => (ChangeKind::Data, Some(StatFields { version: old.version + 1, ..old })),
        };
        self.nodes.extend(new.map(|new| (path.clone(), new)));
        for (watched, &(mode, announces)) in &self.watches {
            let covers = *watched == path
                || (mode == Some(AddWatchMode::PersistentRecursive) && path.starts_with(watched));
            let event =
                WatchEvent::Changed { watched: watched.clone(), kind, path: path.to_string() };
            self.outbox
                .extend((covers && announces && mode.is_some()).then_some(Received::Event(event)));
        }
        self.watches.retain(|watched, (mode, _)| mode.is_some() || *watched != path);
        if self.one_shots.remove(&path) {
            self.outbox.push_back(Received::Event(WatchEvent::Fired { owner: None, kind, path }));
        }
    }

    fn stat(&self, path: &ZPath) -> Option<Stat> {
        self.nodes.get(path).map(|fields| fields.into_stat())
    }

    fn serve(&mut self, throttles: bool) {
        let server_error = |kind| Error::new(kind, "send", "refused");
        let throttling = throttles.then(|| server_error(ErrorKind::Throttled));
        let (path, step) = match self.inbox.pop_front() {
            Some(Sent::Step(path, step)) => (path, step),
            Some(Sent::Batch(Batch::Reads(_, reads, _))) => {
                let answer = |read: &Read| {
                    self.stat(&read.path).map_or(ReadResult::Missing, ReadResult::Stat)
                };
                let answers = reads.iter().filter(|_| !throttles).map(answer).collect();
                return self.outbox.push_back(Received::Reply(BatchReply {
                    answers,
                    interruption: throttling.map(Interruption::Throttled),
                    is_atomic: true,
                    barrier_error: None,
                }));
            }
            _ => return,
        };
        let mut outcome = throttling.map_or(Ok(()), Err);
        let mut stat = None;
        self.one_shots.retain(|other| step != WatchStep::Remove || *other != path);
        match step {
            WatchStep::Remove if throttles => {
                self.watches.get_mut(&path).into_iter().for_each(|w| w.1 = false)
            }
            WatchStep::Stat => {
                stat = Some(std::mem::replace(&mut outcome, Ok(())).map(|()| self.stat(&path)))
            }
            _ if throttles => {}
            WatchStep::Remove => drop(self.watches.remove(&path)),
            WatchStep::AddOneShot if self.stat(&path).is_none() => {
                outcome = Err(server_error(ErrorKind::NoNode))
            }
            WatchStep::AddOneShot => {
                assert_eq!(self.watches.insert(path.clone(), (None, true)), None);
                self.one_shots.insert(path.clone());
            }
            WatchStep::Add { mode, with_stat } => {
                self.watches.insert(path.clone(), (Some(mode), true));
                stat = with_stat.then(|| Ok(self.stat(&path)));
            }
        }
        self.outbox.push_back(Received::Event(WatchEvent::Answered { path, outcome, stat }));
    }
}

struct Run {
    server: Server,
    registry: Registry,
    watches: ServerWatches,
    reads: SubscriptionReads,
    now: Instant,
    /// Each with what it has last read.
    subscriptions: Vec<(Arc<SubscriptionQueue>, Option<Option<Stat>>)>,
    /// Each with the node that the client knew to be there when it began.
    waiters: Vec<(ZPath, Option<Stat>, oneshot::Receiver<()>)>,
}

impl Run {
    fn act(&mut self, action: u8, choice: usize) {
        let path = ZPath::new(PATHS[choice % 3]).unwrap();
        let registry = &mut self.registry;
        match action {
            0 => {
                let subscription = Arc::new(SubscriptionQueue::new(
                    &ZPath::root(),
                    &path,
                    REACHES[choice / 3 % 3],
                ));
                registry.open(subscription.clone());
                self.subscriptions.push((subscription, None));
            }
            1 if !self.subscriptions.is_empty() => registry
                .close(&self.subscriptions.remove(choice % self.subscriptions.len()).0, true),
            2 => {
                let (waiter, deleted) = oneshot::channel();
                let known = self.server.stat(&path).filter(|_| self.server.outbox.is_empty());
                self.waiters.push((path.clone(), known, deleted));
                self.watches.handle_waiter(path, Some(waiter), registry);
            }
            3 if !self.waiters.is_empty() => {
                let path = self.waiters.remove(choice % self.waiters.len()).0;
                self.watches.handle_waiter(path, None, registry);
            }
            4 => self.now += 5 * LINGER,
            5 | 6 => self.server.write(path, choice >= 6),
            7..=9 => self.server.serve(choice == 0),
            _ => match self.server.outbox.pop_front() {
                Some(Received::Event(event)) => {
                    self.watches.handle_event(self.now, event, registry).unwrap()
                }
                Some(Received::Reply(reply)) => self.reads.handle_reply(self.now, reply, registry),
                None => {}
            },
        }
        self.take_messages();
        while let Some((path, step)) = self.watches.poll_step(self.now, &mut self.registry) {
            self.server.inbox.push_back(Sent::Step(path, step));
        }
        let batches = std::iter::from_fn(|| self.reads.poll_batch(self.now, &self.watches));
        self.server.inbox.extend(batches.map(Sent::Batch));
    }

    fn take_messages(&mut self) {
        for (subscription, seen) in &mut self.subscriptions {
            let Poll::Ready((messages, epoch)) =
                subscription.poll_take(&mut Context::from_waker(Waker::noop()))
            else {
                continue;
            };
            for message in messages {
                match message {
                    Message::ReadResults { answers, .. } => {
                        *seen = Some(answers[0].stat().copied())
                    }
                    Message::Changed(_, path) if path != subscription.watched => {}
                    _ => {
                        let reads = Some(
                            [Read { path: subscription.watched.clone(), kind: ReadKind::Data }]
                                .into(),
                        );
                        self.reads.handle_request(
                            SubscriptionRequest {
                                subscription: subscription.clone(),
                                epoch,
                                reads,
                            },
                            &mut self.registry,
                        );
                    }
                }
            }
        }
    }

    /// Lets everything arrive, and checks what each user and the server are left with.
    fn run_until_idle(&mut self) {
        for _ in 0..400 {
            [4, 7, 10].into_iter().for_each(|action| self.act(action, 1));
        }
        let mut needed = BTreeMap::new();
        self.waiters.retain_mut(|(path, first, deleted)| {
            let is_same =
                self.server.stat(path).zip(*first).is_some_and(|(a, b)| a.is_same_node(&b));
            let answer = deleted.try_recv();
            assert!(answer != Ok(()) || !is_same, "{path} was said to be gone");
            let waits = answer == Err(TryRecvError::Empty);
            assert!(!waits || self.server.stat(path).is_some(), "{path} has gone unnoticed");
            needed.extend(waits.then(|| (path.clone(), (None, true))));
            waits
        });
        for (subscription, seen) in &self.subscriptions {
            assert_eq!(
                *seen,
                Some(self.server.stat(&subscription.watched)),
                "{}",
                subscription.watched
            );
            needed.insert(
                subscription.watched.clone(),
                (self.registry.needed_mode(&subscription.watched), true),
            );
        }
        assert_eq!(self.server.watches, needed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(3000)
    })]

    #[test]
    fn no_change_is_missed_and_each_path_has_the_narrowest_watch(
        actions in prop::collection::vec((0..13_u8, 0..9_usize), 0..200),
    ) {
let now = crate::runtime::time::now();
let mode = WatchMode::Persistent;
let timeout = Duration::from_secs(9);
        let window = |max| Window::new(now, max, timeout, Duration::ZERO, &Arc::default());
let watches = ServerWatches::new(mode, window);
let reads = SubscriptionReads::new(mode, window);
        let (server, registry, subscriptions, waiters) = Default::default();
        let mut run = Run { server, registry, watches, reads, now, subscriptions, waiters };
        actions.into_iter().for_each(|(action, choice)| run.act(action, choice));
        run.run_until_idle();
    }
}
