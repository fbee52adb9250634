//! Many caches of one node each, on one client.

use anyhow::Result;
use zk_recipes::Op;
use zk_recipes_testkit::Proxy;

use crate::harness::{Harness, Process};
use crate::report::Unit::Seconds;
use crate::report::{Table, report_at_least};
use crate::shape::Shape;
use crate::subjects::Kind::{CuratorCache, ZkRecipes};

const START: &str = "Start";
const RECOVER: &str = "Recovery after a disconnect in which every node was set";
const WARM_UP_ROUNDS: usize = 2;

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let tree = harness.create_tree(Shape::new("/single", &[harness.scaled(10_000)], 100)).await?;
    let proxy = Proxy::start(harness.hosts()).await?;
    let mut table = Table::default();
    let hosts = proxy.connect_string();
    let mut processes = Process::start_all(&[ZkRecipes, CuratorCache], hosts).await?;
    let count = tree.fan_outs[0];
    for round in 0..WARM_UP_ROUNDS + harness.scaled(9) {
        processes.rotate_left(1);
        for process in &mut processes {
            let [start_seconds] =
                process.send_command(&format!("start-nodes {} {count}", tree.root)).await?;
            process.send_command::<0>(&format!("expect {count}")).await?;
            proxy.cut();
            for paths in tree.leaves().chunks(1000) {
                harness
                    .writer
                    .transaction(paths.iter().map(|path| Op::set(path, [0; 100])))
                    .await?;
            }
            proxy.heal();
            let [finished_at, _, _] = process.send_command("await").await?;
            let [reconnected_at] = process.send_command("stop-nodes").await?;
            harness.wait_until_unwatched().await?;
            if round >= WARM_UP_ROUNDS {
                table.add(START, Seconds, process.kind, start_seconds);
                table.add(RECOVER, Seconds, process.kind, (finished_at - reconnected_at) / 1e6);
            }
        }
    }
    table.print("10,000 node caches");
    for row in [START, RECOVER] {
        report_at_least(
            &format!("{row}, speed over Curator's"),
            table.paired_ratio((row, CuratorCache), (row, ZkRecipes)),
            1.5,
        );
    }
    Ok(())
}
