//! Loads of other trees and over other connections.

use std::time::Duration;

use anyhow::Result;
use zk_recipes_testkit::Proxy;

use super::memory::measure_heap_per_node;
use crate::harness::{Harness, Process, measure_load};
use crate::report::Unit::{Bytes, Seconds};
use crate::report::{Table, report_at_most};
use crate::shape::Shape;
use crate::subjects::Kind;

/// The first rounds warm the server's JIT, and do not count.
const WARM_UP_ROUNDS: usize = 3;

pub(super) async fn run_resync(harness: &mut Harness) -> Result<()> {
    let tree = harness.create_standard_tree().await?;
    let proxy = Proxy::start(harness.hosts()).await?;
    let mut builds = Process::start_all(&[Kind::ZkRecipes], proxy.connect_string()).await?;
    let mut table = Table::default();
    for round in 0..WARM_UP_ROUNDS + harness.scaled(15) {
        builds.rotate_left(1);
        for process in &mut builds {
            let load_seconds = measure_load(process, &tree).await?;
            proxy.cut();
            proxy.heal();
            let [resync_seconds] = process.send_command("resync").await?;
            process.send_command::<0>("close").await?;
            if round >= WARM_UP_ROUNDS {
                table.add("First load", Seconds, process.kind, load_seconds);
                table.add("Resync", Seconds, process.kind, resync_seconds);
            }
        }
    }
    table.print("Through a proxy");
    report_at_most(
        "resync over first load",
        table.own_median("Resync") / table.own_median("First load"),
        1.0,
    );
    Ok(())
}

pub(super) async fn run_shapes(harness: &mut Harness) -> Result<()> {
    let slow_proxy = Proxy::start(harness.hosts()).await?;
    slow_proxy.delay(Duration::from_millis(20));
    let wide = harness.create_tree(Shape::new("/wide", &[harness.scaled(100_000)], 100)).await?;
    let bushy = harness
        .create_tree(Shape::new("/bushy", &[4; 8][usize::from(harness.quick) * 2..], 100))
        .await?;
    let cases = [
        (
            "20 ms of network delay",
            harness.create_standard_tree().await?,
            slow_proxy.connect_string(),
        ),
        ("100,000 children of one parent", wide, harness.hosts()),
        ("A fan-out of 4, 87,381 nodes", bushy, harness.hosts()),
    ];
    let mut table = Table::default();
    for (row, shape, hosts) in &cases {
        let mut processes = Process::start_all(&[Kind::ZkRecipes, Kind::Baseline], hosts).await?;
        for round in 0..WARM_UP_ROUNDS + harness.scaled(21) {
            processes.rotate_left(1);
            for process in &mut processes {
                let seconds = measure_load(process, shape).await?;
                if round >= WARM_UP_ROUNDS {
                    table.add(row, Seconds, process.kind, seconds);
                }
            }
        }
    }
    table.print("First load");
    for (row, ..) in cases {
        report_at_most(
            &format!("{row}, time over the floor's"),
            table.paired_ratio_to(row, Kind::Baseline),
            1.25,
        );
    }
    Ok(())
}

pub(super) async fn run_scale(harness: &mut Harness) -> Result<()> {
    let small = [
        "Load per node, of 100,000",
        "CPU time per update, of 100,000",
        "Heap per node, of 100,000",
    ];
    let large = [
        "Load per node, of 1,000,000",
        "CPU time per update, of 1,000,000",
        "Heap per node, of 1,000,000",
    ];
    let million =
        harness.create_tree(Shape::new("/large", &[harness.scaled(1000), 1000], 100)).await?;
    let cases = [(small, harness.create_standard_tree().await?), (large, million)];
    let mut table = Table::default();
    let updates = harness.scaled(50_000);
    for _ in 0..harness.scaled(7) {
        for ([load_row, update_row, _], shape) in &cases {
            for mut process in Process::start_all(&[Kind::ZkRecipes], harness.hosts()).await? {
                let seconds = measure_load(&mut process, shape).await?;
                table.add(load_row, Seconds, process.kind, seconds / shape.node_count() as f64);
                let [_, cpu] = harness.measure_updates(&mut process, shape, updates).await?;
                table.add(update_row, Seconds, process.kind, cpu / updates as f64);
                process.send_command::<0>("close").await?;
            }
        }
    }
    for ([.., heap_row], shape) in &cases {
        for kind in Kind::ZkRecipes.builds() {
            table.add(heap_row, Bytes, kind, measure_heap_per_node(harness, kind, shape).await?);
        }
    }
    table.print("Scale");
    for (index, target) in [1.3, 1.3, 1.3].into_iter().enumerate() {
        let label = format!("{}, over that of 100,000", large[index]);
        report_at_most(
            &label,
            table.paired_ratio((large[index], Kind::ZkRecipes), (small[index], Kind::ZkRecipes)),
            target,
        );
    }
    Ok(())
}
