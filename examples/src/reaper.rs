//! A second process that kills a command and all that it has started, when the first ends in any way.
//!
//! It waits for its input to close. Then it kills the command's process group, and each process that has a mark in its
//! environment, which also finds those that have left the group.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// In the reaper's environment, it holds the name of the variable that is the mark.
const MARK_NAME: &str = "ZK_LOCK_REAPER";

/// A process that cannot be killed is given up after so many rounds.
const ROUNDS: usize = 200;

pub(crate) struct Reaper(Child);

impl Reaper {
    /// Starts the reaper, and marks `command`.
    pub(crate) fn start(command: &mut Command) -> io::Result<Self> {
        let mark = format!(
            "ZK_LOCK_RUN_{}_{}",
            std::process::id(),
            std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
        );
        command.env(&mark, "1");
        // It has another name and group, so that what kills this process spares it.
        let mut reaper = Command::new("/proc/self/exe");
        reaper.arg0("zk-reaper").env(MARK_NAME, mark).process_group(0);
        reaper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    pub(crate) fn add_group(&mut self, group: Pid) {
        self.0.stdin.iter_mut().for_each(|input| drop(write!(input, "{group}")));
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // This closes its input.
        let _ = self.0.wait();
    }
}

/// If this process is a reaper, it does that and exits.
pub(crate) fn reap_if_asked() {
    let Ok(mark) = env::var(MARK_NAME).map(|name| format!("{name}=1")) else { return };
    if let Some(group) = io::read_to_string(io::stdin())
        .ok()
        .and_then(|text| text.parse().ok())
        .filter(|group| *group > 1)
    {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
    let marked = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        fs::read(entry.path().join("environ"))
            .ok()?
            .split(|byte| *byte == 0)
            .any(|variable| variable == mark.as_bytes())
            .then(|| Pid::from_raw(id))
    };
    for _ in 0..ROUNDS {
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(marked);
        if processes.filter(|id| kill(*id, Signal::SIGKILL).is_ok()).count() == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    std::process::exit(0);
}
