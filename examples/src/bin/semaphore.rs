//! Runs a command under one of a semaphore's permits, and kills it if the permit is lost.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use zk_recipes::{Semaphore, ZPath};
use zk_recipes_examples::{CommandFlags, CommonFlags, parse, run_command};

/// Runs a command under one of a semaphore's permits, and kills its process group if the permit is lost.
#[derive(Parser)]
#[command(name = "semaphore", version)]
struct Flags {
    /// How many may hold a permit at a time
    #[arg(long, value_name = "N")]
    permits: NonZeroUsize,
    /// The semaphore's path
    path: ZPath,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: CommandFlags,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { permits, path, command, flags, common } = parse();
    run_command(common, &flags, &command, &format!("a permit of {path:?}"), async |client| {
        let semaphore = Semaphore::new(client, &path, permits.get())?;
        let semaphore = flags.id.iter().fold(semaphore, Semaphore::data).tolerate_suspension(true);
        if flags.may_wait() {
            semaphore.acquire().await.map(Some)
        } else {
            semaphore.try_acquire().await
        }
    })
}
