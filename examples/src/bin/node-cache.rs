//! Follows one ZooKeeper node, and prints each change.

use std::process::ExitCode;

use clap::Parser;
use zk_recipes::NodeCache;
use zk_recipes_examples::{CacheFlags, CommonFlags, parse, run_cache, with_flags};

/// Follows one ZooKeeper node, and prints each change.
#[derive(Parser)]
#[command(name = "node-cache", version)]
struct Flags {
    #[command(flatten)]
    cache: CacheFlags,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { cache: flags, common } = parse();
    run_cache(common, &flags, async |client, printer| {
        with_flags!(NodeCache::builder(client, &flags.path), flags, printer).start().await
    })
}
