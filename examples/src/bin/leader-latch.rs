//! Takes part in an election, and prints when it leads.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use zk_recipes::{LeaderEvent, LeaderLatch, LeaderLatchBuilder, LeaderObserver, ZPath};
use zk_recipes_examples::{CommonFlags, Input, Output, parse, print_participants, run};

/// Takes part in an election, and prints when it leads.
#[derive(Parser)]
#[command(name = "leader-latch", version)]
struct Flags {
    /// The election's path
    path: ZPath,
    /// The name by which other participants see this one. The default is PID@HOST
    #[arg(long)]
    id: Option<String>,
    /// Print who leads and who waits, without taking part
    #[arg(long, conflicts_with = "id")]
    list: bool,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { path, id, list, common } = parse();
    run(&common, async |client, output| {
        if list {
            let participants = LeaderObserver::start(client, path)?.participants().await?;
            print_participants(&participants, 1, "LEADER", output).await;
            return Ok(());
        }
        let latch = id
            .iter()
            .fold(LeaderLatch::builder(client, path), LeaderLatchBuilder::id)
            .start()
            .await?;
        output.print(json!({ "type": "STARTED" }), || "taking part".to_owned()).await;
        let elected_if_alone = async {
            if latch.participants().await.is_ok_and(|all| all.len() == 1) {
                let _ = latch.elected().await;
                // This gives `print_changes` its turn to see the election.
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            biased;
            stopped = print_changes(&latch, output) => stopped,
            () = Input::new(output).end_after(elected_if_alone) => Ok(()),
        }
    })
}

async fn print_changes(latch: &LeaderLatch, output: &Output) -> Result<()> {
    let mut changes = latch.changes();
    while let Some(event) = changes.next().await {
        match event {
            LeaderEvent::Elected { token, .. } => {
                let text = || format!("ELECTED with token {token}");
                output.print(json!({ "type": "ELECTED", "token": token }), text).await;
            }
            LeaderEvent::Deposed => {
                output.print(json!({ "type": "DEPOSED" }), || "DEPOSED".to_owned()).await
            }
            _ => {}
        }
    }
    Ok(latch.elected().await.map(drop)?)
}
