//! Scripted runs, for cases that random steps do not reach.

use std::time::Instant;

use zk_recipes_core::{Error, ErrorKind};

use super::Simulation;

impl Simulation {
    /// Sets one of three nodes several times in each round trip, and occasionally two others in one
    /// transaction.
    pub(in crate::engine::tests) fn check_hot_nodes(&mut self) {
        self.byte_budget = 8 << 20;
        let hot = if self.scope.max_depth == 0 { ["/r"; 3] } else { ["/r/a", "/r/b", "/r/d"] };
        let mut revisions = Vec::new();
        let together = ["/r/e", "/r/f"];
        for round in 0..120 {
            let paths = if round % 30 == 0 { &together[..] } else { &[hot[self.rng.usize(..3)]] };
            let changes = self.server.set_all(paths);
            self.send_notifications(changes);
            if round % 2 == 1 {
                // The writes happen while the read is in flight, so some path is always dirty.
                self.serve_all_requests();
                let changes = self.server.set_all(&[hot[self.rng.usize(..3)]]);
                self.send_notifications(changes);
                while !self.messages.is_empty() {
                    self.deliver_message();
                }
                self.run_driver_iteration();
                revisions.push(self.publisher.consistent_snapshot().unwrap().revision());
            }
        }
        revisions.dedup();
        assert!(
            revisions.len() > 20,
            "line 13: the consistent snapshot has stopped: {revisions:?}"
        );
    }

    fn serve_all_requests(&mut self) {
        while !self.requests.is_empty() {
            self.serve_request();
        }
    }

    pub(in crate::engine::tests) fn close(&mut self) {
        (0..30).for_each(|_| self.step());
        self.publisher.close(Error::new(ErrorKind::Closed, "test", ""), Instant::now());
        for subscriber in &mut self.subscribers {
            subscriber.read(usize::MAX, &self.publisher);
            assert!(subscriber.ended, "line 14: subscriptions drain and end");
            self.counts.lags += subscriber.lags;
        }
    }

    pub(in crate::engine::tests) fn check_sync_under_churn(&mut self) {
        for round in 0.. {
            if round == 5 {
                self.request_sync();
            } else if round > 5 && self.tickets.is_empty() {
                return;
            }
            assert!(round < 200, "line 12: the sync is starved");
            for _ in 0..self.rng.usize(1..4) {
                let changes = self.server.recreate_tree();
                self.send_notifications(changes);
                self.serve_request();
            }
            while !self.messages.is_empty() {
                self.deliver_message();
            }
            self.run_driver_iteration();
        }
    }
}
