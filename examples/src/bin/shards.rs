//! Joins a sharded job, and prints each shard that it acquires and releases.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use serde_json::json;
use tokio::sync::watch;
use zk_recipes::{Shard, Shards, ShardsBuilder, ZPath};
use zk_recipes_examples::{CommonFlags, Input, Output, parse, run};

/// Joins a sharded job, and prints each shard that it acquires and releases.
#[derive(Parser)]
#[command(name = "shards", version)]
struct Flags {
    /// How many shards the job has
    #[arg(long, value_name = "N")]
    count: NonZeroUsize,
    /// The name by which others see this member. The default is PID@HOST
    #[arg(long)]
    id: Option<String>,
    /// The job's path
    path: ZPath,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { count, id, path, common } = parse();
    run(&common, async |client, output| {
        output.print(json!({ "type": "STARTED" }), || "joining".to_owned()).await;
        let member = id
            .iter()
            .fold(Shards::builder(client, path, count.get()), ShardsBuilder::id)
            .tolerate_suspension(true);
        let member = member.grace_period(Duration::from_secs(2));
        let (acquired, mut total) = watch::channel(0);
        let has_all = async { total.wait_for(|total| *total >= count.get()).await.is_ok() };
        let task = async |shard| {
            acquired.send_modify(|total| *total += 1);
            own(shard, output).await;
        };
        Ok(member.run(task).until(Input::new(output).end_after(has_all)).await?)
    })
}

async fn own(shard: Shard, output: &Output) {
    let index = shard.index();
    let token = shard.token();
    let line = json!({ "type": "ACQUIRED", "shard": index, "token": token });
    output.print(line, || format!("ACQUIRED {index} with token {token}")).await;
    // It is printed however this task ends.
    let released = output.print_on_drop(json!({ "type": "RELEASED", "shard": index }), || {
        format!("RELEASED {index}")
    });
    shard.revoked().await;
    drop(released);
    // The next owner starts only when this has been written.
    output.flush().await;
}
