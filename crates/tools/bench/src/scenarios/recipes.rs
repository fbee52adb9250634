//! Locks, the semaphore, the counter and the queue, against Curator's.

use anyhow::Result;

use crate::harness::{Harness, Process};
use crate::report::Unit::PerSecond;
use crate::report::{Table, report_at_least};
use crate::subjects::Kind::{Baseline, Curator, ZkRecipes};

/// The first rounds warm the JITs, and do not count.
const WARM_UP_ROUNDS: usize = 4;

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    // Each row has its command, and the target for the rate relative to Curator's.
    let rows = [
        ("Lock hand-overs among 8 sessions", "lock 8 100", 1.3),
        ("An uncontended acquire and release", "lock 1 500", 1.2),
        ("Permits of a semaphore of 3, among 8 sessions", "semaphore 8 50", 1.0),
        ("Additions to a counter, among 8 sessions", "counter 8 100", 1.5),
        ("Items put and taken, 10 at a time", "queue 10 40", 1.0),
        ("Items put and taken, 2,000 at a time", "queue 2000 1", 1.0),
        ("The same, with put_many and take_many", "queue-many 2000", 20.0),
    ];
    let mut table = Table::default();
    let mut processes =
        Process::start_all(&[ZkRecipes, Curator, Baseline], harness.hosts()).await?;
    for round in 0..WARM_UP_ROUNDS + harness.scaled(25) {
        processes.rotate_left(1);
        for (row, command, _) in rows {
            for process in &mut processes {
                let is_included = match (process.kind, command) {
                    (Baseline, _) => command.starts_with("lock"),
                    (Curator, "queue-many 2000") => false,
                    // It takes Curator several seconds.
                    (_, "queue 2000 1") => round >= WARM_UP_ROUNDS && round % 4 == 0,
                    _ => true,
                };
                if is_included {
                    let [rate] = process.send_command(command).await?;
                    if round >= WARM_UP_ROUNDS {
                        table.add(row, PerSecond, process.kind, rate);
                    }
                }
            }
        }
    }
    table.print("Recipes");
    let [unbatched_rows @ .., (batched_row, _, target)] = rows;
    for (row, _, target) in unbatched_rows {
        report_at_least(
            &format!("{row}, rate over Curator's"),
            table.paired_ratio_to(row, Curator),
            target,
        );
        report_at_least(
            &format!("{row}, rate over the floor's"),
            table.paired_ratio_to(row, Baseline),
            0.9,
        );
    }
    let [.., (unbatched_row, _, _)] = unbatched_rows;
    let speedup = table.paired_ratio((batched_row, ZkRecipes), (unbatched_row, Curator));
    report_at_least(&format!("{batched_row}, rate over Curator's one at a time"), speedup, target);
    Ok(())
}
