//! Which address is tried when.
//!
//! Attempts overlap, so that no bad address holds up a good one: the next starts as soon as one
//! fails, or has had a short time.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::attempts::{Attempts, CONNECTION_ATTEMPT_DELAY, is_auth_failure};
use super::dns::resolve_host;
use super::handshake::{Established, Handshake};
use crate::runtime::time::{self, Timer};
use crate::transport::{Address, Disconnect, Host, SessionRequest};

/// The first pause between two rounds of attempts.
const INITIAL_BACKOFF: Duration = Duration::from_millis(5);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Job {
    Resolve(Host),
    Try(Address),
}

enum Progress {
    Resolved(Vec<Address>),
    Failed,
    Finished(Result<Established, Disconnect>),
}

pub(crate) struct Connector {
    handshake: Handshake,
    /// Counts the hosts that have been tried, so that a reconnect starts with another.
    hosts_tried: AtomicUsize,
}

impl Connector {
    pub(crate) fn new(handshake: Handshake) -> Self {
        Self { handshake, hosts_tried: 0.into() }
    }

    /// Tries until there is a connection or a final answer, so never `Broken`. `failures` says how
    /// far the backoff has already grown. `on_failed_round` is called after each round of attempts.
    pub(crate) async fn dial(
        &self,
        session_request: SessionRequest,
        mut failures: u32,
        on_failed_round: impl Fn(),
    ) -> Result<Established, Disconnect> {
        let is_new_session = matches!(session_request, SessionRequest::New { .. });
        let hosts = &self.handshake.hosts;
        let attempts = Attempts::new(&self.handshake, session_request);
        let max_backoff = (attempts.session_timeout / 10).min(Duration::from_secs(1));
        let mut running = FuturesUnordered::new();
        let mut unfinished = HashSet::new();
        let mut due = VecDeque::new();
        let mut known = HashSet::<Address>::new();
        let mut is_in_backoff = true;
        let pause = |failures: u32| match failures.checked_sub(1) {
            Some(doublings) => {
                Timer::after(time::compute_backoff(INITIAL_BACKOFF, doublings, max_backoff))
            }
            None => Timer::after(Duration::ZERO),
        };
        let mut next_start = pause(failures);
        let mut finished = HashSet::new();
        loop {
            tokio::select! {
                biased;
                Some((job, progress)) = running.next() => {
                    unfinished.remove(&job);
                    finished.insert(job);
                    match progress {
                        Progress::Finished(outcome) => return outcome,
                        Progress::Failed if !hosts.transport.renews_credentials() && hosts.have_all_failed(is_auth_failure) => {
                            return Err(Disconnect::AuthFailed);
                        }
                        Progress::Failed => {}
                        Progress::Resolved(addresses) => {
                            known.extend(addresses.iter().cloned());
                            attempts.has_multiple_addresses.fetch_or(known.len() > 1, Relaxed);
                            addresses.into_iter().for_each(|a| due.push_front(Job::Try(a)));
                        }
                    }
                    if is_in_backoff {
                        continue;
                    }
                }
                _ = &mut next_start => {}
            }
            if std::mem::take(&mut is_in_backoff) {
                let [mut list, others] = hosts.list(is_new_session, self.hosts_tried.load(Relaxed));
                let was_tried = |host: &Host| {
                    let mut addresses = known.iter().filter(|address| address.host == *host);
                    finished.contains(&Job::Resolve(host.clone()))
                        && addresses.all(|address| finished.contains(&Job::Try(address.clone())))
                };
                if !is_new_session || list.iter().all(was_tried) {
                    list.extend(others);
                }
                attempts.has_multiple_addresses.fetch_or(list.len() > 1, Relaxed);
                due.extend(list.into_iter().map(Job::Resolve));
            }
            match std::iter::from_fn(|| due.pop_front()).find(|job| !unfinished.contains(job)) {
                Some(job) => {
                    let is_new_host = usize::from(matches!(job, Job::Resolve(_)));
                    self.hosts_tried.fetch_add(is_new_host, Relaxed);
                    unfinished.insert(job.clone());
                    running.push(self.run(&attempts, job));
                    next_start = Timer::after(CONNECTION_ATTEMPT_DELAY);
                }
                None => {
                    on_failed_round();
                    failures = failures.saturating_add(1);
                    next_start = pause(failures);
                    is_in_backoff = true;
                }
            }
        }
    }

    async fn run(&self, attempts: &Attempts<'_>, job: Job) -> (Job, Progress) {
        let progress = match &job {
            Job::Resolve(host) => {
                let Handshake { hosts, settings, .. } = &self.handshake;
                let on_delay = |error| drop(hosts.record_lookup(host, Err(error)));
                let endpoints = resolve_host(&*hosts.transport, host, settings, on_delay).await;
                Progress::Resolved(hosts.record_lookup(host, endpoints))
            }
            Job::Try(address) => {
                attempts.run(address).await.map_or(Progress::Failed, Progress::Finished)
            }
        };
        (job, progress)
    }
}
