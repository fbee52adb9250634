//! Lookups in the small caches that applications read for each of their requests.

use std::time::Duration;

use anyhow::Result;

use crate::harness::{Harness, Process, measure_load};
use crate::report::Unit::Seconds;
use crate::report::{Table, report_at_least};
use crate::shape::Shape;
use crate::subjects::Kind::{CuratorCache, ZkRecipes};

/// The first rounds warm the JIT, and do not count.
const WARM_UP_ROUNDS: usize = 3;
/// The writer and the server share the cores with the two threads, so they must take little.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);

/// Each command, with its rows for one thread and for two.
const CASES: [(&str, [&str; 2]); 2] = [
    ("lookup-small", ["A lookup among 100 nodes", "The same, on each of two threads"]),
    ("lookup-node", ["A node cache's value", "The same value, on each of two threads"]),
];

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let shape = harness.create_tree(Shape::small()).await?;
    let mut table = Table::default();
    let mut processes =
        [harness.start_subject(ZkRecipes).await?, harness.start_subject(CuratorCache).await?];
    for process in &mut processes {
        measure_load(process, &shape).await?;
    }
    let leaves = shape.leaves();
    tokio::select! {
        failed = write_periodically(harness, &leaves[0]) => failed?,
        measured = measure(&mut processes, harness.scaled(21), &mut table) => measured?,
    }
    table.print("While updates arrive");
    for (_, [one, two]) in CASES {
        let speedup = table.paired_ratio((one, CuratorCache), (one, ZkRecipes));
        report_at_least(&format!("{one}, speed over CuratorCache's"), speedup, 1.0);
        report_at_least(
            &format!("{one}, rate of two threads over one"),
            2.0 * table.own_median(one) / table.own_median(two),
            1.8,
        );
    }
    for process in &mut processes {
        process.send_command::<0>("close").await?;
    }
    Ok(())
}

async fn write_periodically(harness: &Harness, path: &str) -> Result<()> {
    loop {
        harness.writer.set(path, [0; 100]).await?;
        tokio::time::sleep(WRITE_INTERVAL).await;
    }
}

async fn measure(processes: &mut [Process], rounds: usize, table: &mut Table) -> Result<()> {
    for round in 0..WARM_UP_ROUNDS + rounds {
        for (command, rows) in CASES {
            for (row, threads) in rows.into_iter().zip(1..) {
                for process in processes.iter_mut() {
                    let [seconds] = process.send_command(&format!("{command} {threads}")).await?;
                    if round >= WARM_UP_ROUNDS {
                        table.add(row, Seconds, process.kind, seconds);
                    }
                }
            }
        }
    }
    Ok(())
}
