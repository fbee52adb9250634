//! Picking among few instances, and among many.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use zk_recipes::Op;
use zk_recipes::discovery::{Discovery, Provider, Strategy};

use crate::harness::Harness;
use crate::report::Unit::Seconds;
use crate::report::{Table, report_at_most};
use crate::subjects::Kind::ZkRecipes;

const PICK_COUNT: u32 = 100_000;
const FEW: &str = "Among 10";
const MANY: &str = "Among 5,000";

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let discovery = Discovery::new(&harness.writer, "/services")?;
    for (service, count) in [("few", 10), ("many", 5000)] {
        harness.writer.ensure_path(format!("/services/{service}")).await?;
        let create =
            |n| Op::create(format!("/services/{service}/{n}"), format!(r#"{{"id":"{n}"}}"#));
        harness.writer.transaction((0..count).map(create)).await?;
    }
    for strategy in [Strategy::RoundRobin, Strategy::Random, Strategy::Sticky] {
        for failing_in_ten in [0, 1, 9] {
            let mut table = Table::default();
            let mut providers = Vec::new();
            for (row, service) in [(FEW, "few"), (MANY, "many")] {
                let provider: Provider =
                    discovery.provider(service).strategy(strategy.clone()).start().await?;
                let listing = provider.listing();
                let failing =
                    listing.instances().enumerate().filter(|(n, _)| n % 10 < failing_in_ten);
                failing.for_each(|(_, instance)| provider.report_failure(instance));
                providers.push((row, provider));
            }
            for _ in 0..harness.scaled(21) {
                for (row, provider) in &providers {
                    let started_at = Instant::now();
                    ensure!(
                        (0..PICK_COUNT).all(|_| black_box(provider.pick()).is_some()),
                        "`pick` returned no instance"
                    );
                    table.add(
                        row,
                        Seconds,
                        ZkRecipes,
                        (started_at.elapsed() / PICK_COUNT).as_secs_f64(),
                    );
                }
            }
            let many = Seconds.format_value(table.own_median(MANY));
            let percent = 10 * failing_in_ten;
            let label = format!(
                "{strategy:?} with {percent}% failing, {many} among 5,000, over the time among 10"
            );
            report_at_most(&label, table.paired_ratio((MANY, ZkRecipes), (FEW, ZkRecipes)), 2.0);
        }
    }
    Ok(())
}
