//! Waits at a double barrier until all members have arrived.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use zk_recipes::{DoubleBarrier, ZPath};
use zk_recipes_examples::{CommonFlags, parse, run_with_code};

/// Waits at a double barrier, and exits when all members have arrived.
#[derive(Parser)]
#[command(name = "barrier", version)]
struct Flags {
    /// How many members must arrive, this one included
    #[arg(long, value_name = "N")]
    members: NonZeroUsize,
    /// The barrier's path
    path: ZPath,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { members, path, common } = parse();
    // A run that is cut short must not look as if all had arrived.
    run_with_code(&common, ExitCode::from(130), async |client, output| {
        let round = DoubleBarrier::new(client, path, members.get())?.enter().await?;
        let line = json!({ "type": "ENTERED", "token": round.token() });
        output.print(line, || "all members have arrived".to_owned()).await;
        round.leave_now().await?;
        Ok(ExitCode::SUCCESS)
    })
}
