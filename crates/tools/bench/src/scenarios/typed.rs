//! The first load of a typed cache, against that of a cache of bytes.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use zk_recipes::{TreeCache, Znode};

use crate::harness::Harness;
use crate::report::Unit::Seconds;
use crate::report::{Table, report_at_most};
use crate::subjects::Kind::ZkRecipes;

const ROWS: [&str; 3] = ["Bytes", "Typed", "The decoding alone"];

fn decode(node: &Znode) -> Result<Option<String>, Infallible> {
    Ok(node.data().map(|data| String::from_utf8_lossy(data).into_owned()))
}

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let root = harness.create_standard_tree().await?.root;
    let mut table = Table::default();
    for round in 0..harness.scaled(30) + 1 {
        for is_typed in [round % 2 == 0, round % 2 != 0] {
            let started_at = Instant::now();
            let builder = TreeCache::builder(&harness.writer, &root);
            let cache = if is_typed {
                builder.decode(decode).start().await?.raw().clone()
            } else {
                builder.start().await?.into()
            };
            cache.ready().await?;
            table.add(
                ROWS[usize::from(is_typed)],
                Seconds,
                ZkRecipes,
                started_at.elapsed().as_secs_f64(),
            );
            if is_typed {
                let snapshot = cache.snapshot();
                let started_at = Instant::now();
                let values: Vec<_> = black_box(snapshot.iter().map(decode).collect());
                table.add(ROWS[2], Seconds, ZkRecipes, started_at.elapsed().as_secs_f64());
                drop(values);
            }
            cache.close().await;
        }
    }
    table.print("First load of 100,000 nodes");
    let [bytes, typed, decoding] = ROWS.map(|row| table.own_median(row));
    report_at_most(
        "typed load less its decoding, over a load of bytes",
        (typed - decoding) / bytes,
        1.3,
    );
    Ok(())
}
