//! Runs a command under a lock, and kills it if the lock is lost.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use zk_recipes::{Client, Lock, Participant, ReadWriteLock, ZPath};
use zk_recipes_examples::{
    CommandFlags, CommonFlags, Output, parse, print_participants, run, run_command,
};

/// Runs a command under a lock, and kills its process group if the lock is lost.
#[derive(Parser)]
#[command(name = "lock", version)]
struct Flags {
    /// Share the lock with other readers
    #[arg(long)]
    read: bool,
    /// Be the writer of Java's read-write lock, in place of its mutex
    #[arg(long, conflicts_with = "read")]
    write: bool,
    /// Print who holds the lock and who waits, without joining them
    #[arg(long, conflicts_with_all = ["command", "id", "only_if_free", "timeout_ms"])]
    list: bool,
    /// End the hold of this holder, given by its id, session or node as --list shows them
    #[arg(long = "break", value_name = "HOLDER", conflicts_with_all = ["list", "command", "id", "only_if_free", "timeout_ms"])]
    expected: Option<String>,
    /// The lock's path
    path: ZPath,
    /// The program and its arguments
    #[arg(last = true, required_unless_present_any = ["list", "expected"])]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: CommandFlags,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { read, write, list, expected, path, command, flags, common } = parse();
    let lock = |client: &Client| match (read, write) {
        (true, _) => Ok(ReadWriteLock::new(client, &path)?.read()),
        (_, true) => Ok(ReadWriteLock::new(client, &path)?.write()),
        _ => Lock::new(client, &path),
    };
    if list {
        return run(&common, async |client, output| print_line(&lock(client)?, output).await);
    } else if let Some(expected) = expected {
        return run(&common, async |client, output| {
            break_hold(&lock(client)?, &expected, output).await
        });
    }
    run_command(common, &flags, &command, &format!("the lock {path:?}"), async |client| {
        let lock = flags.id.iter().fold(lock(client)?, Lock::data).tolerate_suspension(true);
        if flags.may_wait() { lock.acquire().await.map(Some) } else { lock.try_acquire().await }
    })
}

async fn print_line(lock: &Lock, output: &Output) -> Result<()> {
    let participants = lock.participants().await?;
    // The holders are read second, so all who stand before the last of them have had their turn.
    let holders = lock.holders().await?;
    let last_holder = participants.iter().rposition(|other| holders.contains(other));
    print_participants(&participants, last_holder.unwrap_or(0) + 1, "HOLDER", output).await;
    Ok(())
}

async fn break_hold(lock: &Lock, expected: &str, output: &Output) -> Result<()> {
    let holders = lock.holders().await?;
    let expected = expected.trim();
    let is_named = |holder: &&Participant| {
        let session = holder.session().map(|session| session.to_string());
        [holder.id(), holder.path().as_str(), holder.path().name()]
            .into_iter()
            .chain(session.as_deref())
            .any(|name| name == expected)
    };
    let [holder] = Vec::from_iter(holders.iter().filter(is_named))[..] else {
        bail!(
            "{expected:?} does not name exactly one of the holders, which are {:?}; see --list",
            Vec::from_iter(holders.iter().map(Participant::id))
        );
    };
    lock.break_hold(holder).await?;
    print_participants(std::slice::from_ref(holder), 1, "BROKEN", output).await;
    Ok(())
}
