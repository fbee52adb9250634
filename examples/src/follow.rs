//! What the three cache binaries do with their cache.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::sleep;
use zk_recipes::{
    Cache, CacheEvent, CacheListener, CacheStatus, Client, Error, ListenerContext, Snapshot,
    SnapshotFileStats, Znode, async_trait,
};

use crate::stats::print_stats;
use crate::{CacheFlags, CommonFlags, Input, Output, complain, escaped, run};

/// A listener that prints each event.
#[derive(Debug)]
pub struct Printer {
    output: Output,
    /// It closes with the listener, which is when the last event has been printed.
    _running: oneshot::Sender<()>,
}

#[derive(Serialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(flatten)]
    node: Option<NodeFields<'a>>,
}

#[derive(Serialize)]
struct NodeFields<'a> {
    path: &'a str,
    data: Option<Cow<'a, str>>,
    version: i32,
}

fn data(node: &Znode) -> Option<Cow<'_, str>> {
    node.data().map(String::from_utf8_lossy)
}

fn describe(node: &Znode) -> String {
    let data = node.data().map(|data| format!(" = {}", escaped(data)));
    escaped(node.path().as_str()) + data.as_deref().unwrap_or_default()
}

#[async_trait]
impl CacheListener for Printer {
    async fn on_event(&mut self, event: CacheEvent, _: &ListenerContext) {
        let node = event.node();
        let fields = node.map(|n| NodeFields {
            path: n.path().as_str(),
            data: data(n),
            version: n.version(),
        });
        let text = || match node {
            Some(node) => format!("{:<14}{}", event.name(), describe(node)),
            None => event.name().to_owned(),
        };
        self.output.print(Line { r#type: event.name(), node: fields }, text).await;
    }
}

/// All that a cache binary does, given how to start its cache.
pub fn run_cache<C: Into<Cache>>(
    common: CommonFlags,
    flags: &CacheFlags,
    start: impl AsyncFnOnce(&Client, Printer) -> zk_recipes::Result<C>,
) -> ExitCode {
    run(
        &CommonFlags { starts_offline: flags.snapshot_file.is_some(), ..common },
        async |client, output| {
            let start = async |printer| start(client, printer).await;
            if flags.once {
                let unused = Printer { output: output.clone(), _running: oneshot::channel().0 };
                print_once(start(unused).await?.into(), client, output).await
            } else {
                follow(start, client, output).await
            }
        },
    )
}

/// Waits for the first load. It fails if there is no connection for the connection timeout.
async fn first_load(cache: &Cache, client: &Client) -> zk_recipes::Result<Snapshot> {
    let unreachable = async {
        let mut states = client.state_changes();
        while states.next().await.is_some() {
            client.session().await?;
        }
        std::future::pending().await
    };
    let loaded = cache.wait_until(Snapshot::is_initialized);
    tokio::select! { biased; loaded = loaded => loaded, failed = unreachable => failed }
}

/// Prints what the server holds.
async fn print_once(cache: Cache, client: &Client, output: &Output) -> Result<()> {
    warn_of_file(&cache, SnapshotFileStats::read_error);
    let snapshot = with_progress(first_load(&cache, client), || progress(&cache)).await?;
    snapshot.problems().for_each(|problem| complain(&format!("warning: left out: {problem}")));
    print_view(&snapshot, output).await;
    cache.close().await;
    warn_of_file(&cache, SnapshotFileStats::save_error);
    Ok(())
}

/// Starts a cache with a [`Printer`], and answers `view` and `stats` until it is time to stop. By then
/// the first load has been printed, or else the contents of a snapshot file.
///
/// # Errors
/// If the cache does not start, or stops.
pub async fn follow<C: Into<Cache>>(
    start: impl AsyncFnOnce(Printer) -> zk_recipes::Result<C>,
    client: &Client,
    output: &Output,
) -> Result<()> {
    let (running, all_printed) = oneshot::channel();
    let start = start(Printer { output: output.clone(), _running: running });
    let cache: Cache = with_progress(start, || "loading".to_owned()).await?.into();
    warn_of_file(&cache, SnapshotFileStats::read_error);
    let started = || format!("following {}", escaped(cache.path().as_str()));
    output.print(json!({ "type": "STARTED" }), started).await;

    let answer = async {
        let mut input = Input::new(output);
        while let Some(line) = input.next().await {
            match line.as_str() {
                "view" => print_view(&cache.snapshot(), output).await,
                "stats" => print_stats(client, &cache, output).await,
                "" => {}
                other => complain(&format!("{other:?} is no command; try \"view\" or \"stats\"")),
            }
        }
        match first_load(&cache, client).await {
            Err(error) if cache.snapshot().status() == CacheStatus::Stale => {
                complain(&format!("warning: only the snapshot file was printed: {error}"));
                Ok(())
            }
            loaded => loaded.map(drop),
        }
    };
    tokio::select! {
        biased;
        stopped = report_problems(&cache) => stopped?,
        () = report_failed_saves(&cache), if cache.stats().snapshot_file().is_some() => {}
        ended = answer => ended?,
    }
    cache.close().await;
    let _ = all_printed.await;
    Ok(())
}

async fn print_view(snapshot: &Snapshot, output: &Output) {
    let nodes: BTreeMap<_, _> = snapshot.iter().map(|n| (n.path().as_str(), data(n))).collect();
    let status = snapshot.status().to_string().to_uppercase();
    let text = || {
        let lines = snapshot.iter().map(|node| format!("\n  {}", describe(node)));
        format!("{} nodes, {status}{}", snapshot.len(), lines.collect::<String>())
    };
    output.print(json!({ "type": "VIEW", "nodes": nodes, "status": status }), text).await;
}

/// Warns of each node that is left out, for as long as the cache runs.
async fn report_problems(cache: &Cache) -> Result<()> {
    with_progress(cache.ready(), || progress(cache)).await?;
    let paths = |snapshot: &Snapshot| snapshot.problems().map(|p| p.path().clone()).collect();
    let mut known = BTreeSet::new();
    loop {
        let snapshot = cache.wait_until(|snapshot| known != paths(snapshot)).await?;
        for problem in snapshot.problems().filter(|problem| !known.contains(problem.path())) {
            complain(&format!("warning: left out: {problem}"));
        }
        known = paths(&snapshot);
    }
}

/// Warns each time that saving the snapshot file begins to fail.
async fn report_failed_saves(cache: &Cache) {
    let mut has_warned = false;
    loop {
        sleep(Duration::from_millis(200)).await;
        let is_failing =
            cache.stats().snapshot_file().is_some_and(|file| file.save_error().is_some());
        if is_failing && !has_warned {
            warn_of_file(cache, SnapshotFileStats::save_error);
        }
        has_warned = is_failing;
    }
}

fn warn_of_file(cache: &Cache, error: fn(&SnapshotFileStats) -> Option<&Error>) {
    if let Some(error) = cache.stats().snapshot_file().and_then(error) {
        complain(&format!("warning: {error}"));
    }
}

fn progress(cache: &Cache) -> String {
    format!("loading: {} nodes", cache.stats().nodes())
}

/// Shows a line of progress on a terminal if `work` takes long.
async fn with_progress<T>(work: impl Future<Output = T>, message: impl Fn() -> String) -> T {
    let spinner = ProgressBar::new_spinner();
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            done = &mut work => return { spinner.finish_and_clear(); done },
            () = sleep(Duration::from_millis(200)) => spinner.set_message(message()),
        }
        spinner.tick();
    }
}
