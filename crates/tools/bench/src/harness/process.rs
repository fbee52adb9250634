//! The child process that runs one subject.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::subjects::{Kind, earlier_program};

/// Several times the duration of the slowest command, which is a peer's first load.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// The process replies to each command with a line of numbers. `subjects/mod.rs` lists the commands.
pub struct Process {
    pub kind: Kind,
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub async fn start(kind: Kind, hosts: &str) -> Result<Self> {
        let name =
            kind.role().to_possible_value().context("the subject has no `--contend` name")?;
        let earlier = earlier_program().filter(|_| kind != kind.role());
        let mut child_command = Command::new(earlier.unwrap_or(std::env::current_exe()?.into()));
        child_command.args(["--contend", name.get_name()]);
        if matches!(kind, Kind::TreeCache | Kind::CuratorCache | Kind::Curator) {
            let classpath = std::env::var("CURATOR_CLASSPATH")
                .context("CURATOR_CLASSPATH is not set; run `cargo xtask bench`")?;
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/java/CuratorContender.java");
            child_command = Command::new("java");
            child_command.args(["-Xms1g", "-cp", &classpath, source, name.get_name()]);
        }
        let mut child = child_command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let replies =
            BufReader::new(child.stdout.take().context("the subject's stdout is not piped")?)
                .lines();
        let mut process = Self { kind, child, replies };
        process.send_command::<0>(&format!("connect {hosts}")).await?;
        Ok(process)
    }

    /// Starts a process for each of `kinds`, and for its earlier build under `--against`.
    pub async fn start_all(kinds: &[Kind], hosts: &str) -> Result<Vec<Self>> {
        let mut processes = Vec::new();
        for kind in kinds.iter().flat_map(|kind| kind.builds()) {
            processes.push(Self::start(kind, hosts).await?);
        }
        Ok(processes)
    }

    pub async fn send_command<const N: usize>(&mut self, command: &str) -> Result<[f64; N]> {
        let stdin = self.child.stdin.as_mut().context("the subject's stdin is not piped")?;
        stdin.write_all(format!("{command}\n").as_bytes()).await?;
        let Ok(reply) = tokio::time::timeout(COMMAND_TIMEOUT, self.replies.next_line()).await
        else {
            bail!("{} did not reply to `{command}` within {COMMAND_TIMEOUT:?}", self.kind.name());
        };
        let Some(reply) = reply? else {
            bail!("{} exited during the command `{command}`", self.kind.name());
        };
        let numbers = reply.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        numbers.try_into().ok().with_context(|| {
            format!("expected {N} numbers in reply to `{command}`, found `{reply}`")
        })
    }

    fn proc_directory(&self) -> String {
        format!("/proc/{}", self.child.id().unwrap_or(0))
    }

    /// The CPU time of all its threads so far, in seconds.
    pub fn cpu(&self) -> Result<f64> {
        cpu_time(self.child.id().unwrap_or(0))
    }

    /// The peak resident set size, in bytes.
    pub fn peak_memory(&self) -> Result<f64> {
        let status = fs::read_to_string(self.proc_directory() + "/status")?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .context("the process's status file has no VmHWM line")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }
}

/// The CPU time so far of the threads that a process currently has, in seconds.
/// `process` is its id, or `self`.
pub fn cpu_time(process: impl std::fmt::Display) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))?.flatten();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Ok(stats.filter_map(|stat| stat.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9)
}
