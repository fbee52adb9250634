//! Prints an atomic counter, or adds to it.

use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use zk_recipes::{Counter, ZPath};
use zk_recipes_examples::{CommonFlags, parse, run_with_code};

/// Prints an atomic counter, or adds to it and prints the sum.
#[derive(Parser)]
#[command(name = "counter", version)]
struct Flags {
    /// Add this first. It may be negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    add: Option<i64>,
    /// The counter's path
    path: ZPath,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { add, path, common } = parse();
    run_with_code(&common, ExitCode::FAILURE, async |client, output| {
        let counter = Counter::new(client, path)?;
        let value = match add {
            Some(amount) => counter.add(amount).await?,
            None => counter.get().await?,
        };
        output.print(json!({ "type": "VALUE", "value": value }), || value.to_string()).await;
        Ok(ExitCode::SUCCESS)
    })
}
