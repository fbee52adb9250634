//! How much memory a cache takes.

use anyhow::{Result, ensure};
use zk_recipes::Op;

use crate::harness::{Harness, Process, measure_load};
use crate::report::Unit::Bytes;
use crate::report::{Table, report_at_most};
use crate::shape::Shape;
use crate::subjects::Kind;

/// In a process of its own, since counting the heap slows it down.
pub(super) async fn measure_heap_per_node(
    harness: &Harness,
    kind: Kind,
    shape: &Shape,
) -> Result<f64> {
    let mut process = harness.start_subject(kind).await?;
    let [heap_before] = process.send_command("heap").await?;
    measure_load(&mut process, shape).await?;
    process.send_command::<0>("sync").await?;
    let [heap_after] = process.send_command("heap").await?;
    process.send_command::<0>("close").await?;
    Ok((heap_after - heap_before) / shape.node_count() as f64)
}

pub(super) async fn run_large_nodes(harness: &mut Harness) -> Result<()> {
    let shape = harness.create_tree(Shape::new("/heavy", &[harness.scaled(200)], 900_000)).await?;
    let mut table = Table::default();
    let row = "Peak resident memory";
    for _ in 0..harness.scaled(3) {
        for mut process in Process::start_all(&[Kind::ZkRecipes], harness.hosts()).await? {
            measure_load(&mut process, &shape).await?;
            table.add(row, Bytes, process.kind, process.peak_memory()?);
        }
    }
    table.print("200 nodes of 900 KB");
    report_at_most(
        "peak memory over the data",
        table.own_median(row) / (shape.leaves().len() * shape.leaf_size) as f64,
        1.5,
    );
    Ok(())
}

pub(super) async fn run_blocked_listener(harness: &mut Harness) -> Result<()> {
    let shape = harness.create_tree(Shape::new("/blocked", &[1000], 2048)).await?;
    let mut table = Table::default();
    let row = "Growth of peak resident memory";
    for kind in Kind::ZkRecipes.builds() {
        table.add(row, Bytes, kind, measure_growth_while_blocked(harness, kind, &shape).await?);
    }
    table.print("A listener blocked through 1,000,000 writes of 2 KB");
    report_at_most("megabytes of growth", table.own_median(row) / 1e6, 32.0);
    Ok(())
}

async fn measure_growth_while_blocked(harness: &Harness, kind: Kind, shape: &Shape) -> Result<f64> {
    let mut process = harness.start_subject(kind).await?;
    measure_load(&mut process, shape).await?;
    let before = process.peak_memory()?;
    let leaves = shape.leaves();
    process.send_command::<0>("block").await?;
    for round in 0..harness.scaled(1000) {
        process.send_command::<0>(&format!("expect {}", leaves.len())).await?;
        for paths in leaves.chunks(100) {
            harness.writer.transaction(paths.iter().map(|path| Op::set(path, [0; 2048]))).await?;
        }
        // The other listener stays current: it receives every write of each round.
        process.send_command::<3>("await").await?;
        if round % 100 == 99 {
            eprintln!("  {} writes", (round + 1) * leaves.len());
        }
    }
    let lags: [f64; 2] = process.send_command("unblock").await?;
    ensure!(lags == [0.0, 1.0], "expected the two listeners to lag [0, 1] times, found {lags:?}");
    Ok(process.peak_memory()? - before)
}
