//! The standard tree, against all peers.

use std::time::Instant;

use anyhow::Result;

use super::memory::measure_heap_per_node;
use crate::harness::{Harness, Process, measure_load};
use crate::report::Unit::{Bytes, Seconds};
use crate::report::{Table, report_at_least, report_at_most, report_ratio};
use crate::shape::Shape;
use crate::subjects::Kind;

const LOAD: &str = "First load";
const WATCHED: &str = "Until every leaf is watched for children";
const UPDATES: &str = "50,000 updates received";
const CPU: &str = "CPU time for those";
const P50: &str = "Write to listener, p50";
const P99: &str = "Write to listener, p99";
const HEAP: &str = "Heap per node";
const LOOKUP: &str = "Random lookup";
const LOOKUP_IN_ONE_SNAPSHOT: &str = "The same, all in one snapshot";
const LOOKUP_ON_TWO_THREADS: &str = "The same, on each of two threads";

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let tree = harness.create_standard_tree().await?;
    let warm_up =
        harness.create_tree(Shape::new("/warm", &[harness.scaled(10), 1000], 100)).await?;
    let mut table = Table::default();
    let mut fast_subjects =
        Process::start_all(&[Kind::ZkRecipes, Kind::Baseline], harness.hosts()).await?;
    for process in &mut fast_subjects {
        for _ in 0..3 {
            measure_subject(harness, process, &tree, &mut Table::default()).await?;
        }
    }
    for round in 1..=harness.scaled(3) {
        eprintln!("round {round}");
        for peer in Kind::OneShot.builds().into_iter().chain(Kind::PEERS) {
            if harness.with_peers || peer.role() == Kind::OneShot {
                // A new process for each run: one that has closed a cache may still keep the server busy.
                let mut process = harness.start_subject(peer).await?;
                let has_jit = matches!(peer, Kind::TreeCache | Kind::CuratorCache);
                for _ in 0..if has_jit { 3 } else { 0 } {
                    measure_load(&mut process, &warm_up).await?;
                    harness.measure_updates(&mut process, &warm_up, warm_up.leaves().len()).await?;
                }
                process.send_command::<0>("close").await?;
                measure_subject(harness, &mut process, &tree, &mut table).await?;
                drop(process);
                harness.wait_until_unwatched().await?;
            }
            fast_subjects.rotate_left(1);
            for process in &mut fast_subjects {
                measure_subject(harness, process, &tree, &mut table).await?;
            }
        }
    }
    for kind in [Kind::ZkRecipes.builds(), Kind::OneShot.builds()].concat() {
        table.add(HEAP, Bytes, kind, measure_heap_per_node(harness, kind, &tree).await?);
    }
    harness.wait_until_unwatched().await?;

    table.print("100,000 nodes");
    let speedup = |row| table.min_peer_median(row) / table.own_median(row);
    report_at_least("first load, speed over the fastest peer's", speedup(LOAD), 50.0);
    report_at_most(
        "first load, time over the floor's",
        table.paired_ratio_to(LOAD, Kind::Baseline),
        1.25,
    );
    let one_shot_speedup = table.median(LOAD, Kind::TreeCache) / table.median(LOAD, Kind::OneShot);
    report_at_least(
        "first load with one-shot watches, speed over TreeCache's",
        one_shot_speedup,
        2.0,
    );
    report_at_least("updates, speed over the fastest peer's", speedup(UPDATES), 5.0);
    report_at_least("updates, the thriftiest peer's CPU time over ours", speedup(CPU), 6.0);
    report_at_most(
        "updates, CPU time over the floor's",
        table.paired_ratio_to(CPU, Kind::Baseline),
        1.5,
    );
    report_at_most("p99 over the floor's", table.paired_ratio_to(P99, Kind::Baseline), 1.0);
    report_at_most("p50 over the floor's", table.paired_ratio_to(P50, Kind::Baseline), 1.25);
    report_at_least("the best peer's p99 over ours", speedup(P99), 1.0);
    report_at_most("bytes of heap per node", table.own_median(HEAP), 300.0);
    report_at_most(
        "heap per node, over CuratorCache's",
        table.median_ratio_to(HEAP, Kind::CuratorCache),
        0.8,
    );
    report_at_least(
        "lookups of two threads over one",
        2.0 * table.own_median(LOOKUP) / table.own_median(LOOKUP_ON_TWO_THREADS),
        1.7,
    );

    if harness.with_peers {
        let file = if harness.quick { "target/benchmark.svg" } else { "docs/benchmark.svg" };
        let svg = crate::report::chart::render_svg(
            &table,
            &[(LOAD, Seconds), (UPDATES, Seconds), (HEAP, Bytes)],
        )?;
        std::fs::write(format!("{}/../../../{file}", env!("CARGO_MANIFEST_DIR")), svg)?;
        println!("The chart is in {file}.");
    }
    Ok(())
}

async fn measure_subject(
    harness: &Harness,
    process: &mut Process,
    tree: &Shape,
    table: &mut Table,
) -> Result<()> {
    let kind = process.kind;
    let is_peer = Kind::PEERS.contains(&process.kind);
    let [heap_before] = if is_peer { process.send_command("heap").await? } else { [0.0] };
    let load_seconds = measure_load(process, tree).await?;
    let loaded_at = Instant::now();
    table.add(LOAD, Seconds, kind, load_seconds);
    if kind.role() == Kind::OneShot {
        process.send_command::<0>("sync").await?;
        table.add(WATCHED, Seconds, kind, load_seconds + loaded_at.elapsed().as_secs_f64());
    }
    let [heap_after] = if is_peer { process.send_command("heap").await? } else { [0.0] };

    let [seconds, cpu] = harness.measure_updates(process, tree, harness.scaled(50_000)).await?;
    table.add(UPDATES, Seconds, kind, seconds);
    table.add(CPU, Seconds, kind, cpu);
    let [p50, p99] = harness.measure_latency(process, tree, harness.scaled(1000)).await?;
    table.add(P50, Seconds, kind, p50);
    table.add(P99, Seconds, kind, p99);
    if is_peer {
        table.add(HEAP, Bytes, kind, (heap_after - heap_before) / tree.node_count() as f64);
    }
    if !matches!(kind.role(), Kind::Baseline | Kind::ZookeeperCache | Kind::OneShot) {
        for (row, threads) in [(LOOKUP, 1), (LOOKUP_ON_TWO_THREADS, 2)] {
            let command = format!("lookup {threads} {}", tree.fan_outs[0]);
            if is_peer {
                // Warm up the JIT.
                process.send_command::<1>(&command).await?;
            }
            table.add(row, Seconds, kind, process.send_command::<1>(&command).await?[0]);
        }
    }
    process.send_command::<0>("close").await.map(drop)
}

/// Lookups alone, so that many rounds can be interleaved.
pub(super) async fn run_lookups(harness: &mut Harness) -> Result<()> {
    let tree = harness.create_standard_tree().await?;
    let mut table = Table::default();
    let mut processes =
        Process::start_all(&[Kind::ZkRecipes, Kind::CuratorCache, Kind::Baseline], harness.hosts())
            .await?;
    let command = format!("lookup 1 {}", tree.fan_outs[0]);
    for process in &mut processes {
        measure_load(process, &tree).await?;
        // This compacts Java's heap, and warms its JIT.
        process.send_command::<1>("heap").await?;
        process.send_command::<1>(&command).await?;
    }
    for _ in 0..harness.scaled(15) {
        for process in &mut processes {
            table.add(LOOKUP, Seconds, process.kind, process.send_command::<1>(&command).await?[0]);
        }
        for process in processes.iter_mut().filter(|process| process.kind.role() == Kind::ZkRecipes)
        {
            let [seconds] = process
                .send_command(&format!("lookup-in-one-snapshot {}", tree.fan_outs[0]))
                .await?;
            table.add(LOOKUP_IN_ONE_SNAPSHOT, Seconds, process.kind, seconds);
        }
    }
    table.print("100,000 nodes");
    let speedup = |row, kind| table.paired_ratio((LOOKUP, Kind::CuratorCache), (row, kind));
    report_at_least("lookup, speed over CuratorCache's", speedup(LOOKUP, Kind::ZkRecipes), 1.5);
    report_ratio("the same in one snapshot", speedup(LOOKUP_IN_ONE_SNAPSHOT, Kind::ZkRecipes));
    report_ratio("the same for the floor", speedup(LOOKUP, Kind::Baseline));
    for process in &mut processes {
        process.send_command::<0>("close").await?;
    }
    harness.wait_until_unwatched().await
}
