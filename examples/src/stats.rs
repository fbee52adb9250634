//! The line `stats` on a cache binary's input.

use std::time::Duration;

use serde_json::{Value, json};
use zk_recipes::{Cache, Client};

use crate::{Output, printable};

pub(crate) async fn print_stats(client: &Client, cache: &Cache, output: &Output) {
    let millis = |time: Duration| time.as_micros() as f64 / 1e3;
    let stats = client.stats();
    let cached = cache.stats();
    let client = json!({
        "state": stats.state().to_string().to_uppercase(),
        "state_age_ms": millis(stats.state_since().elapsed()),
        "server": stats.server(),
        "session": stats.session().map(|id| id.to_string()),
        "session_timeout_ms": stats.session_timeout().map(|timeout| timeout.as_millis() as u64),
        "round_trip_ms": stats.round_trip().map(millis),
        "requests_in_flight": stats.requests_in_flight(),
        "requests_waiting": stats.requests_waiting(),
        "watches": stats.watches(),
        "reconnects": stats.reconnects(),
        "lost_sessions": stats.lost_sessions(),
        "retries": stats.retries(),
        "throttled_requests": stats.throttled_requests(),
        "last_error": stats.last_error().map(ToString::to_string),
    });
    let cache = json!({
        "status": cache.snapshot().status().to_string().to_uppercase(),
        "nodes": cached.nodes(),
        "bytes": cached.bytes(),
        "resyncs": cached.resyncs(),
        "pending_reads": cached.pending_reads(),
        "behind_ms": millis(cached.behind()),
        "watch_mode": cached.watch_mode().map(|mode| mode.to_string()),
        "snapshot_file_error": cached.snapshot_file().and_then(|file| file.save_error()).map(ToString::to_string),
    });
    let text = || format!("client{}\ncache{}", as_lines(&client), as_lines(&cache));
    output.print(json!({ "type": "STATS", "client": client, "cache": cache }), text).await;
}

fn as_lines(object: &Value) -> String {
    let line = |(key, value): (&String, &Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), printable);
        format!("\n  {key:<20}{text}")
    };
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(line)
        .collect()
}
