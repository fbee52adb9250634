//! Follows the children of a ZooKeeper node, and prints each change.

use std::process::ExitCode;

use clap::Parser;
use zk_recipes::PathChildrenCache;
use zk_recipes_examples::{CacheFlags, CommonFlags, parse, run_cache, with_flags};

/// Follows the children of a ZooKeeper node, and prints each change.
#[derive(Parser)]
#[command(name = "path-children-cache", version)]
struct Flags {
    #[command(flatten)]
    cache: CacheFlags,
    /// Follow the children's names alone, and read none of them
    #[arg(long)]
    names_only: bool,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { cache: flags, names_only, common } = parse();
    run_cache(common, &flags, async |client, printer| {
        let cache = with_flags!(PathChildrenCache::builder(client, &flags.path), flags, printer);
        if names_only { cache.names_only() } else { cache }.start().await
    })
}
