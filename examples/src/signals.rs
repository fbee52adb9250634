//! The signals that ask a binary to stop.

use std::io;

/// Receives SIGHUP, SIGINT, SIGQUIT and SIGTERM. Without Unix it receives Ctrl-C.
pub(crate) struct StopSignals(#[cfg(unix)] Vec<(i32, tokio::signal::unix::Signal)>);

#[cfg(unix)]
impl StopSignals {
    pub(crate) fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let hang_up = (!is_under_nohup()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()];
        let listen = |kind: SignalKind| Ok((kind.as_raw_value(), signal(kind)?));
        kinds.into_iter().chain(hang_up).map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// The number of the next signal. It is cancel-safe.
    pub(crate) async fn next(&mut self) -> i32 {
        use std::task::Poll;
        std::future::poll_fn(|cx| {
            let mut signals = self.0.iter_mut();
            let arrived =
                signals.find_map(|(n, signal)| signal.poll_recv(cx).is_ready().then_some(*n));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Whether this process was started with SIGHUP ignored. A handler would undo that, also for a command.
#[cfg(unix)]
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    // The lowest bit of the mask stands for SIGHUP.
    ignored.is_some_and(|mask| u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & 1 == 1))
}

#[cfg(not(unix))]
impl StopSignals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self())
    }

    pub(crate) async fn next(&mut self) -> i32 {
        const SIGINT: i32 = 2;
        let _ = tokio::signal::ctrl_c().await;
        SIGINT
    }
}

/// The exit code by which shells report that a signal has ended a program.
pub(crate) fn exit_code_for(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}
