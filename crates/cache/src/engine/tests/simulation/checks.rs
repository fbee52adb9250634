//! Compares the cache with the model server. "Line N" is that line of the cache contract.

use zk_recipes_core::ErrorKind;

use super::{Limits, MAX_BACKLOG_BYTES, Simulation};
use crate::engine::SyncRequests;
use crate::engine::tests::server::{Node, Nodes, UNREADABLE_NAME};
use crate::engine::tests::subscriber::to_model_nodes;
use crate::engine::tests::typed::{check_typed_snapshot, is_exclusion};
use crate::{CacheStatus, NodeState};

impl Simulation {
    /// Runs without writes until the cache is idle, and checks that it equals the server.
    pub(in crate::engine::tests) fn check_convergence(&mut self) {
        if !self.is_connected {
            self.connect();
        }
        self.run_until_idle();
        let expected = self.filter_visible(&self.server.nodes);
        if let Some(limits) = self.limits {
            return self.check_full_cache(&expected, limits);
        }
        assert_eq!(
            to_model_nodes(&self.publisher.snapshot()),
            expected,
            "line 1: the cache equals the server"
        );
        assert_eq!(
            to_model_nodes(&self.publisher.consistent_snapshot().unwrap()),
            expected,
            "line 13"
        );
        assert_eq!(self.publisher.consistent_snapshot().unwrap().status(), CacheStatus::Live);
        assert!(self.tickets.is_empty(), "line 12: a sync never returns");
        self.subscribers
            .iter_mut()
            .for_each(|subscriber| subscriber.read(usize::MAX, &self.publisher));

        self.engine.handle_sync_requests(SyncRequests { ticket: self.ticket, refresh: true });
        self.run_until_idle();
        let snapshot = self.publisher.snapshot();
        let is_unreadable = |path: &&String| {
            path.strip_suffix(UNREADABLE_NAME).is_some_and(|p| self.reaches(&format!("{p}a")))
                && (!self.scope.has_patterns
                    || path.len() == "/r/s".len()
                    || path.starts_with("/r/a/"))
        };
        let problems =
            snapshot.problems().filter(is_exclusion).map(|problem| problem.path().as_str());
        assert!(
            problems.eq(self.server.nodes.keys().filter(is_unreadable)),
            "line 10: {snapshot:?}"
        );
        assert_eq!(to_model_nodes(&snapshot), expected);
    }

    fn check_full_cache(&mut self, expected: &Nodes, limits: Limits) {
        let Limits { max_nodes, max_bytes } = limits;
        let snapshot = self.publisher.snapshot();
        let cached = to_model_nodes(&snapshot);
        let bytes = self.engine.byte_count();
        assert!(cached.len() <= max_nodes && bytes <= max_bytes, "the cache exceeds its limits");
        assert!(
            cached.iter().all(|(path, node)| expected.get(path) == Some(node)),
            "a node is wrong"
        );
        let reports_overflow = snapshot.problems().any(|p| p.error().kind() == ErrorKind::TooLarge);
        assert!(reports_overflow || cached == *expected, "a node is excluded without a problem");
        // Unreadable nodes count towards `max_nodes` as problems, and their deletion causes no
        // notification.
        self.engine.handle_sync_requests(SyncRequests { ticket: self.ticket, refresh: true });
        self.run_until_idle();
        let size = |(path, node): (&String, &Node)| path.len() + node.data().len();
        let all = &self.server.nodes;
        if all.len() <= max_nodes && all.iter().map(size).sum::<usize>() <= max_bytes {
            assert_eq!(to_model_nodes(&self.publisher.snapshot()), *expected, "all would fit");
            assert!(
                self.publisher
                    .snapshot()
                    .problems()
                    .filter(is_exclusion)
                    .all(|p| p.error().kind() == ErrorKind::NoAuth)
            );
        }
        self.subscribers.iter_mut().for_each(|s| s.read(usize::MAX, &self.publisher));
    }

    /// Checks the invariants after each published update.
    pub(super) fn check_update(&mut self) {
        if let Some(consistent) =
            self.publisher.consistent_snapshot().filter(|_| self.limits.is_none())
        {
            let nodes = to_model_nodes(&consistent);
            let mut committed = self.server.history.iter().rev().filter(|entry| entry.is_committed);
            assert!(
                committed.any(|entry| self.filter_visible(&entry.nodes) == nodes),
                "line 13: the snapshot is inconsistent"
            );
            if nodes != to_model_nodes(&self.publisher.snapshot()) {
                assert_eq!(
                    consistent.status(),
                    CacheStatus::Stale,
                    "line 13: it lags but is not Stale"
                );
                self.counts.trailing += 1;
            }
        }
        self.check_gone();
        let queues = self.publisher.stats().subscribers;
        assert!(
            queues.iter().all(|queue| queue.backlog_bytes <= MAX_BACKLOG_BYTES),
            "line 9: unbounded"
        );
    }

    /// A node that has been in the cache is never `Gone` while it exists, even if the cache is
    /// full.
    fn check_gone(&mut self) {
        let snapshot = self.publisher.snapshot();
        for (path, node) in &self.server.nodes {
            let is_known = self.known_nodes.get(path) == Some(&node.meta.ctime);
            assert!(
                !(is_known && snapshot.state(path) == NodeState::Gone),
                "{path} exists but is Gone"
            );
        }
        self.known_nodes
            .extend(snapshot.iter().map(|node| (node.path().to_string(), node.ctime())));
    }

    /// Checks the decoded values, and that the snapshot from the previous call has not changed.
    pub(super) fn check_snapshot(&mut self) {
        let snapshot = self.publisher.snapshot();
        if self.setup.is_typed {
            check_typed_snapshot(&snapshot);
            // A full cache excludes nodes, and reads them again when they fit.
            assert!(
                self.limits.is_some() || !self.decoded.has_repeats(),
                "a version is decoded twice"
            );
        }
        if let Some((old, nodes)) =
            self.previous_snapshot.replace((snapshot.clone(), to_model_nodes(&snapshot)))
        {
            assert_eq!(to_model_nodes(&old), nodes, "line 5: a snapshot has changed");
        }
    }

    /// Checks that each path is cached in a state that it had at history index `since` or later.
    pub(super) fn check_not_older_than(&self, since: usize, claim: &str) {
        if self.limits.is_some() {
            return;
        }
        let cached = to_model_nodes(&self.publisher.snapshot());
        let history = &self.server.history[since..];
        for path in cached.keys().chain(history[0].nodes.keys()).filter(|path| self.covers(path)) {
            assert!(
                history.iter().any(|entry| entry.nodes.get(path) == cached.get(path)),
                "{claim}: {path}"
            );
        }
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        let names = Vec::from_iter(path.split('/').skip(2));
        !self.scope.has_patterns || matches!(names[..], ["a"] | [_, "b"] | ["a", .., "a", "a"])
    }

    fn covers(&self, path: &str) -> bool {
        self.matches(path) && self.reaches(path)
    }

    fn reaches(&self, path: &str) -> bool {
        let names = || path.split('/').skip(2);
        (self.scope.min_depth..=self.scope.max_depth).contains(&names().count())
            && names()
                .all(|name| name != UNREADABLE_NAME && !(self.scope.excludes_c && name == "c"))
    }

    fn filter_visible(&self, nodes: &Nodes) -> Nodes {
        nodes.iter().filter(|(path, _)| self.covers(path)).map(|(p, n)| (p.clone(), *n)).collect()
    }
}
