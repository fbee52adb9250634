//! Plain requests, against the raw client.

use std::time::Instant;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use zk_recipes::request::Reply;
use zk_recipes::{Client, Op};
use zk_recipes_testkit::Proxy;

use crate::harness::Harness;
use crate::heap;
use crate::report::Unit::{Bytes, PerSecond};
use crate::report::{Table, report_at_least, report_at_most};
use crate::subjects::Kind;

const IN_FLIGHT: usize = 500;
/// The requests in one measurement.
const BATCH_SIZE: usize = 4000;
/// The first rounds warm the server's JIT, and do not count.
const WARM_UP_ROUNDS: usize = 12;
const ROWS: [&str; 4] = ["Gets", "Sets", "Gets of one node", "Sets of one node"];
const DATA: [u8; 100] = [0; 100];

/// The requests per second, with one for each path.
pub(super) async fn measure_rate<'a, F, T, E>(
    paths: &'a [String],
    request: impl Fn(&'a String) -> F,
) -> Result<f64, E>
where
    F: Future<Output = Result<T, E>>,
{
    let started_at = Instant::now();
    stream::iter(paths).map(request).buffered(IN_FLIGHT).try_for_each(async |_| Ok(())).await?;
    Ok(paths.len() as f64 / started_at.elapsed().as_secs_f64())
}

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let leaves = harness.create_standard_tree().await?.leaves();
    let client = &harness.writer;
    let raw_client = zookeeper_client::Client::connect(harness.hosts()).await?;
    let mut table = Table::default();
    let mut kinds = [Kind::ZkRecipes, Kind::Raw];
    // The server's rate drifts by half within seconds, so batches are short, many, and in both orders.
    for (round, paths) in
        leaves.chunks(BATCH_SIZE).cycle().take(WARM_UP_ROUNDS + harness.scaled(151)).enumerate()
    {
        kinds.reverse();
        for (row, kind) in ROWS.into_iter().flat_map(|row| kinds.map(|k| (row, k))) {
            let one_node = vec![paths[0].clone(); paths.len()];
            let paths = if row.ends_with("one node") { &one_node } else { paths };
            let rate = match (&row[..4], kind) {
                ("Gets", Kind::ZkRecipes) => {
                    measure_rate(paths, |path| client.get(path).into_future()).await?
                }
                ("Gets", _) => measure_rate(paths, |path| raw_client.get_data(path)).await?,
                (_, Kind::ZkRecipes) => {
                    measure_rate(paths, |path| client.set(path, DATA).into_future()).await?
                }
                _ => measure_rate(paths, |path| raw_client.set_data(path, &DATA, None)).await?,
            };
            if round >= WARM_UP_ROUNDS {
                table.add(row, PerSecond, kind, rate);
            }
        }
    }
    table.print("500 requests in flight");
    for row in ROWS {
        report_at_least(
            &format!("{row}, rate over the raw client's"),
            table.paired_ratio_to(row, Kind::Raw),
            0.9,
        );
    }
    Ok(())
}

/// The heap that each request takes while it waits behind a full window, its future included.
pub(super) async fn run_waiting(harness: &mut Harness) -> Result<()> {
    let proxy = Proxy::start(harness.hosts()).await?;
    let client = Client::builder(proxy.connect_string()).connect().await?;
    proxy.hold_replies();
    let count = harness.scaled(1_000_000);
    let path = "/waiting/request";
    let samples = [
        ("get", measure_heap_per_request(count, || client.get(path))),
        ("children", measure_heap_per_request(count, || client.children(path))),
        ("set", measure_heap_per_request(count, || client.set(path, ""))),
        ("create", measure_heap_per_request(count, || client.create(path, ""))),
        ("delete", measure_heap_per_request(count, || client.delete(path))),
        ("transaction", measure_heap_per_request(count, || client.transaction([Op::check(path)]))),
    ];
    let mut table = Table::default();
    samples.iter().for_each(|&(row, bytes)| table.add(row, Bytes, Kind::ZkRecipes, bytes));
    table.print("Heap of each of 1,000,000 waiting requests");
    for (row, bytes) in samples {
        report_at_most(&format!("bytes of a waiting {row}"), bytes, 1000.0);
    }
    Ok(())
}

fn measure_heap_per_request<R, T>(count: usize, request: impl Fn() -> R) -> f64
where
    R: IntoFuture<IntoFuture = Reply<T>>,
{
    let before = heap::get_allocated_bytes();
    let mut replies: Vec<_> = (0..count).map(|_| request().into_future()).collect();
    replies.retain_mut(|reply| reply.now_or_never().is_none());
    (heap::get_allocated_bytes() - before) / replies.len() as f64
}
