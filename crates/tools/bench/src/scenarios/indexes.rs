//! What an index adds to an update, and what a lookup in it costs.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::{Client, Index, Op, TreeCache, TypedCache, Znode};

use crate::harness::{Harness, cpu_time};
use crate::report::Unit::Seconds;
use crate::report::{Table, report_at_most, report_ratio};
use crate::shape::Shape;
use crate::subjects::Kind::ZkRecipes;

const UPDATES: [&str; 3] =
    ["No index", "An index whose keys stay", "An index whose keys all change"];
const FEW_RESULTS: &str = "For each of 100 results";
const MANY_RESULTS: &str = "For each of 1,000 results";

/// A number that stays as the node is updated, and one that changes.
#[derive(Clone, Copy)]
struct Numbers {
    fixed: usize,
    changing: usize,
}

fn decode(node: &Znode) -> Result<Option<Numbers>, Infallible> {
    let fixed = node
        .path()
        .as_str()
        .bytes()
        .fold(0usize, |sum, byte| sum.wrapping_mul(1_000_003).wrapping_add(byte.into()));
    Ok(Some(Numbers { fixed, changing: fixed.wrapping_add(7919 * node.version() as usize) }))
}

async fn start_cache(
    client: &Client,
    shape: &Shape,
    index: Option<&Index<Numbers, usize>>,
) -> Result<TypedCache<Numbers>> {
    let builder = TreeCache::builder(client, &shape.root).decode(decode);
    let cache =
        index.into_iter().fold(builder, |builder, index| builder.index(index)).start().await?;
    cache.ready().await?;
    Ok(cache)
}

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let shapes = [
        harness.create_standard_tree().await?,
        harness.create_tree(Shape::new("/large", &[harness.scaled(1000), 1000], 100)).await?,
    ];
    let client = Client::builder(harness.hosts()).connect().await?;
    let mut lookups = Vec::new();
    for shape in &shapes {
        let mut table = Table::default();
        let key_count = shape.node_count() / 100;
        let indexes = [
            None,
            Some(Index::new(move |numbers: &Numbers| [numbers.fixed % key_count])),
            Some(Index::new(move |numbers: &Numbers| [numbers.changing % key_count])),
        ];
        for _ in 0..if harness.quick { 1 } else { 7 } {
            for (row, index) in UPDATES.into_iter().zip(&indexes) {
                let cache = start_cache(&client, shape, index.as_ref()).await?;
                // The first updates copy the pages of the load.
                measure_update_cpu(harness, &cache, shape).await?;
                table.add(
                    row,
                    Seconds,
                    ZkRecipes,
                    measure_update_cpu(harness, &cache, shape).await?,
                );
                cache.close().await;
            }
        }
        for (row, results) in [(FEW_RESULTS, 100), (MANY_RESULTS, 1000)] {
            let key_count = shape.node_count() / results;
            let index = Index::new(move |numbers: &Numbers| [numbers.fixed % key_count]);
            let snapshot = start_cache(&client, shape, Some(&index)).await?.snapshot();
            for _ in 0..7 {
                let started_at = Instant::now();
                let lookup =
                    |_| black_box(snapshot.lookup(&index, &fastrand::usize(..key_count))).len();
                let found: usize = (0..100_000 / results).map(lookup).sum();
                ensure!(found > 0, "the lookups have found nothing");
                table.add(
                    row,
                    Seconds,
                    ZkRecipes,
                    started_at.elapsed().as_secs_f64() / found as f64,
                );
            }
        }
        table.print(&format!(
            "CPU time of an update, and time of a lookup, among {} nodes",
            shape.node_count()
        ));
        for row in &UPDATES[1..] {
            report_at_most(
                &format!("{row}, over none"),
                table.paired_ratio((row, ZkRecipes), (UPDATES[0], ZkRecipes)),
                1.33,
            );
        }
        report_ratio(
            "each of 1,000 results, over each of 100",
            table.paired_ratio((MANY_RESULTS, ZkRecipes), (FEW_RESULTS, ZkRecipes)),
        );
        lookups.push(table.own_median(FEW_RESULTS));
    }
    report_ratio("a lookup among ten times the nodes", (lookups[1] / lookups[0]).into());
    Ok(())
}

/// The CPU time of this process for one update, less that of writing it.
async fn measure_update_cpu(
    harness: &Harness,
    cache: &TypedCache<Numbers>,
    shape: &Shape,
) -> Result<f64> {
    let mut leaves = shape.leaves();
    let count = harness.scaled(50_000);
    fastrand::shuffle(&mut leaves);
    let mut times = [0.0; 2];
    for (time, is_cached) in times.iter_mut().zip([false, true]) {
        let path = |leaf: &String| if is_cached { leaf.clone() } else { "/".to_owned() };
        let sets = |leaves: &[String]| {
            Vec::from_iter(leaves.iter().map(|leaf| Op::set(path(leaf), [0; 100])))
        };
        let transactions = Vec::from_iter(leaves[..count].chunks(100).map(sets));
        let started_at = cpu_time("self")?;
        let commits =
            stream::iter(transactions).map(|sets| harness.writer.transaction(sets).into_future());
        commits.buffered(8).try_for_each(async |_| Ok(())).await?;
        cache.sync().await?;
        *time = cpu_time("self")? - started_at;
    }
    Ok((times[1] - times[0]) / count as f64)
}
