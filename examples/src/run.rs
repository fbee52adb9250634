//! How every binary begins and ends.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use zk_recipes::Client;

use crate::signals::StopSignals;
use crate::{CommonFlags, Output};

/// Connects, and runs `work` until it ends, a signal comes or standard output is closed. Then it
/// closes the session. An error becomes one line on standard error.
pub fn run(
    flags: &CommonFlags,
    work: impl AsyncFnOnce(&Client, &Output) -> Result<()>,
) -> ExitCode {
    let work = async |client: &Client, output: &Output| {
        work(client, output).await.map(|()| ExitCode::SUCCESS)
    };
    run_with_code(flags, ExitCode::SUCCESS, work)
}

/// As [`run`], for work that chooses the exit code, and with the code for a run that is cut short.
pub fn run_with_code(
    flags: &CommonFlags,
    cut_short: ExitCode,
    work: impl AsyncFnOnce(&Client, &Output) -> Result<ExitCode>,
) -> ExitCode {
    with_client(flags, async |client, signals| {
        let output = Output::new(flags);
        let work = async {
            let code = work(client, &output).await?;
            if !output.flush().await {
                output.closed().await?;
            }
            Ok(code)
        };
        let outcome = tokio::select! {
            biased;
            _ = signals.next() => Ok(cut_short),
            closed = output.closed() => closed.map(|()| cut_short),
            outcome = work => outcome,
        };
        let closed = client.close().await;
        let _ = tokio::time::timeout(Duration::from_millis(200), output.flush()).await;
        outcome.and_then(|code| Ok(closed.map(|()| code)?))
    })
}

/// Connects, and runs `work` to its end. `work` must answer the signals and close the session.
pub(crate) fn with_client(
    flags: &CommonFlags,
    work: impl AsyncFnOnce(&Client, &mut StopSignals) -> Result<ExitCode>,
) -> ExitCode {
    show_log(flags.verbose);
    let session = async {
        let client = flags.client()?;
        let client = if flags.starts_offline { client.build()? } else { client.connect().await? };
        work(&client, &mut StopSignals::new()?).await
    };
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(session);
        // A read of standard input cannot be interrupted, so it is not waited for.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        complain(&format!("error: {error}"));
        ExitCode::FAILURE
    })
}

/// Only this library's events are shown: those of the raw client may hold credentials.
fn show_log(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("zk_recipes", level))
        .init();
}

/// Reads the command line. A mistake in it becomes one line on standard error. A process that was started as
/// a command's reaper has none, and does that instead.
pub fn parse<T: clap::Parser>() -> T {
    #[cfg(target_os = "linux")]
    crate::reaper::reap_if_asked();
    T::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            complain(&format!(
                "{}; see --help",
                cause.split_whitespace().collect::<Vec<_>>().join(" ")
            ));
            std::process::exit(error.exit_code());
        }
        error.exit()
    })
}

/// Writes one line to standard error, whether or not that is open.
pub fn complain(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", line.replace(char::is_control, " "));
}
