//! Follows a ZooKeeper subtree, and prints each change.

use std::process::ExitCode;

use clap::Parser;
use zk_recipes::{TreeCache, TreeCacheBuilder};
use zk_recipes_examples::{CacheFlags, CommonFlags, parse, run_cache, with_flags};

/// Follows a ZooKeeper subtree, and prints each change.
#[derive(Parser)]
#[command(name = "tree-cache", version)]
struct Flags {
    #[command(flatten)]
    cache: CacheFlags,
    /// How many levels below the path to follow [default: all]
    #[arg(long, value_name = "N")]
    max_depth: Option<usize>,
    /// Follow only the nodes that match, such as '*/partitions/*/state' or '**/config'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    matching: Vec<String>,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { cache: flags, max_depth, matching, common } = parse();
    run_cache(common, &flags, async |client, printer| {
        let cache = with_flags!(TreeCache::builder(client, &flags.path), flags, printer);
        let cache = matching.iter().fold(cache, TreeCacheBuilder::matching);
        cache.max_depth(max_depth.unwrap_or(usize::MAX)).start().await
    })
}
