//! A command that runs in a process group of its own, so that a signal reaches all that it starts.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{self, SignalKind};

use crate::signals::exit_code_for;

pub(crate) struct Child {
    /// Its process id, which is also that of its group.
    id: Pid,
    changed: unix::Signal,
    /// Whether it has been stopped because it used the terminal.
    needs_terminal: bool,
    /// Dropping it kills all that the command has started.
    #[cfg(target_os = "linux")]
    _reaper: crate::reaper::Reaper,
}

impl Child {
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        // With a handler, Ctrl-Z does not stop this process, which could then not guard the command.
        drop(unix::signal(SignalKind::from_raw(Signal::SIGTSTP as i32))?);
        let changed = unix::signal(SignalKind::child())?;
        #[cfg(target_os = "linux")]
        let mut reaper = crate::reaper::Reaper::start(&mut command)?;
        let id = Pid::from_raw(command.process_group(0).spawn()?.id() as i32);
        #[cfg(target_os = "linux")]
        reaper.add_group(id);
        Ok(Self {
            id,
            changed,
            needs_terminal: false,
            #[cfg(target_os = "linux")]
            _reaper: reaper,
        })
    }

    /// Sends a signal to the whole group. A process that is stopped is continued, to receive it.
    pub(crate) fn signal(&mut self, number: i32) {
        for signal in Signal::try_from(number).into_iter().chain([Signal::SIGCONT]) {
            let _ = killpg(self.id, signal);
        }
    }

    pub(crate) fn kill(&mut self) {
        self.signal(Signal::SIGKILL as i32);
    }

    /// Waits for its exit code, or 128 plus the signal that ended it. It is cancel-safe.
    pub(crate) async fn wait(&mut self) -> io::Result<u8> {
        loop {
            match waitpid(self.id, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
                WaitStatus::Exited(_, code) => return Ok(code as u8),
                WaitStatus::Signaled(_, signal, _) => return Ok(exit_code_for(signal as i32)),
                WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU) => {
                    self.needs_terminal = true;
                }
                // No shell knows of this group, so none would continue it after a Ctrl-Z.
                WaitStatus::Stopped(_, Signal::SIGTSTP) => killpg(self.id, Signal::SIGCONT)?,
                _ => {}
            }
            if self.needs_terminal && pass_terminal(getpgrp(), self.id).is_ok() {
                self.needs_terminal = false;
                killpg(self.id, Signal::SIGCONT)?;
            }
            tokio::select! {
                _ = self.changed.recv() => {}
                // No signal says that a job has been brought to the foreground.
                () = tokio::time::sleep(Duration::from_millis(100)), if self.needs_terminal => {}
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = pass_terminal(self.id, getpgrp());
    }
}

/// Makes the group `to` the terminal's foreground. It fails unless the group `from` is that now.
fn pass_terminal(from: Pid, to: Pid) -> io::Result<()> {
    let terminal = File::open("/dev/tty")?;
    if tcgetpgrp(&terminal)? != from {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    // From the background, the call would otherwise stop this process.
    let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let passed = tcsetpgrp(&terminal, to);
    mask.thread_set_mask()?;
    Ok(passed?)
}
