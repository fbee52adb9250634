//! Reports a cache's stats as metrics. A path label would create too many series, so the caches of
//! a client are aggregated.

use std::sync::Arc;

use zk_recipes_connection::metrics::Reporter;

use super::publisher::Publisher;
use crate::CacheStatus::{Closed, Live, Loading, Stale};

pub(crate) fn register_metrics(reporter: &Reporter, publisher: &Arc<Publisher>) {
    let publisher = Arc::downgrade(publisher);
    reporter.sample(move |gauges| {
        let Some(publisher) = publisher.upgrade() else { return false };
        let snapshot = publisher.snapshot();
        let stats = publisher.stats();
        if snapshot.status() == Closed {
            return false;
        }
        for (status, name) in [(Loading, "loading"), (Live, "live"), (Stale, "stale")] {
            gauges.add(
                "zk_recipes_caches",
                Some(("status", name)),
                u8::from(snapshot.status() == status).into(),
            );
        }
        let fails_to_save = stats.snapshot_file().is_some_and(|file| file.save_error().is_some());
        gauges.add("zk_recipes_cache_nodes", None, stats.nodes() as f64);
        gauges.add("zk_recipes_cache_bytes", None, stats.bytes() as f64);
        gauges.add(
            "zk_recipes_cache_problems",
            None,
            snapshot.0.state.contents.problem_count() as f64,
        );
        gauges.add("zk_recipes_failing_snapshot_files", None, u8::from(fails_to_save).into());
        gauges.max("zk_recipes_cache_behind_seconds", stats.behind().as_secs_f64());
        true
    });
}
