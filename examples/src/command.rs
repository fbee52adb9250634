//! Running a command for as long as a lock or a permit is held.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use zk_recipes::{Client, LockGuard, Permit};

use crate::child::Child;
use crate::run::with_client;
use crate::signals::{StopSignals, exit_code_for};
use crate::{CommonFlags, complain};

/// `EX_TEMPFAIL` of `sysexits.h`: the caller may try again later.
const NOT_ACQUIRED: u8 = 75;

/// The flags of the binaries that run a command.
#[derive(Args, Debug)]
#[command(after_help = "\
No shell is involved. The command gets the fencing token in ZK_LOCK_TOKEN. SIGTERM, SIGHUP, SIGINT \
and SIGQUIT are passed on to it. The exit code is the command's, or 128 plus the signal that ended it.")]
pub struct CommandFlags {
    /// The name by which others see this contender. The default is PID@HOST
    #[arg(long)]
    pub id: Option<String>,
    /// Exit with 75 if others are ahead, in place of waiting
    #[arg(long = "try")]
    only_if_free: bool,
    /// Exit with 75 after waiting this long, the time to connect included
    #[arg(long, value_name = "N", conflicts_with = "only_if_free")]
    timeout_ms: Option<u64>,
}

impl CommandFlags {
    /// Whether to wait behind others.
    pub fn may_wait(&self) -> bool {
        !self.only_if_free && self.timeout_ms != Some(0)
    }
}

/// A lock or a permit.
pub trait Held {
    /// The fencing token.
    fn token(&self) -> i64;
    /// Waits until it is no longer held.
    fn lost(&self) -> impl Future<Output = ()>;
}

impl Held for LockGuard {
    fn token(&self) -> i64 {
        self.token()
    }

    fn lost(&self) -> impl Future<Output = ()> {
        self.lost()
    }
}

impl Held for Permit {
    fn token(&self) -> i64 {
        self.token()
    }

    fn lost(&self) -> impl Future<Output = ()> {
        self.lost()
    }
}

/// Acquires `what`, runs the command under it, and gives the code to exit with.
pub fn run_command<H: Held>(
    common: CommonFlags,
    flags: &CommandFlags,
    command: &[OsString],
    what: &str,
    acquire: impl AsyncFnOnce(&Client) -> zk_recipes::Result<Option<H>>,
) -> ExitCode {
    let timeout = flags.timeout_ms.filter(|_| flags.may_wait()).map(Duration::from_millis);
    let common = CommonFlags { starts_offline: timeout.is_some(), ..common };
    let work = async |client: &Client, signals: &mut StopSignals| {
        let acquired = tokio::select! {
            biased;
            signal = signals.next() => return Ok(exit_code_for(signal).into()),
            acquired = acquire(client) => acquired?,
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => None,
        };
        let Some(held) = acquired else {
            let is_connected = client.state().is_connected();
            let cause = if is_connected { "it is not free" } else { "there is no connection" };
            complain(&format!("cannot acquire {what}: {cause}"));
            return Ok(NOT_ACQUIRED.into());
        };
        run_while_held(command, what, &held, signals).await
    };
    with_client(&common, async |client, signals| {
        let outcome = work(client, signals).await;
        // The exit code is the command's, so a failure to close is only a warning.
        if let (Ok(_), Err(error)) = (&outcome, client.close().await) {
            complain(&format!("warning: {error}"));
        }
        outcome
    })
}

async fn run_while_held(
    words: &[OsString],
    what: &str,
    held: &impl Held,
    signals: &mut StopSignals,
) -> Result<ExitCode> {
    let (program, arguments) = words.split_first().context("there is no command")?;
    let mut command = Command::new(program);
    command.args(arguments).env("ZK_LOCK_TOKEN", held.token().to_string());
    let mut child =
        Child::spawn(command).map_err(|cause| anyhow!("cannot run {program:?}: {cause}"))?;
    loop {
        tokio::select! {
            code = child.wait() => return Ok(code.inspect_err(|_| child.kill())?.into()),
            signal = signals.next() => child.signal(signal),
            () = held.lost() => {
                // Another holder may start at any moment, so there is no time for a gentler signal.
                child.kill();
                child.wait().await?;
                bail!("{what} is lost, so the command was killed");
            }
        }
    }
}
