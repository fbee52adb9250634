//! Capturing a simulation's log, and summarizing it.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Level;

use crate::context::VIOLATION;
use crate::recovery::{TIMEOUT_SUFFIX, WAIT_PREFIX};
use crate::simulation::simulate;

/// The number of lines before a violation that the summary includes.
const TAIL_LINE_COUNT: usize = 30;

/// Runs `seed`, and returns the log of the workloads, the clients and the servers.
pub fn capture_trace(seed: u64) -> String {
    let text = Arc::<Mutex<Vec<u8>>>::default();
    let writer = Appender(text.clone());
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG).without_time();
    let subscriber =
        subscriber.with_target(false).with_level(false).with_writer(move || writer.clone());
    tracing::subscriber::with_default(subscriber.finish(), || drop(simulate(seed)));
    String::from_utf8_lossy(&text.lock()).into_owned()
}

#[derive(Clone)]
struct Appender(Arc<Mutex<Vec<u8>>>);

impl io::Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the plan, the faults, and the last lines before the violation.
pub fn summarize_trace(trace: &str) -> String {
    let mut lines: Vec<_> = trace.lines().collect();
    let violation =
        lines.iter().position(|line| line.starts_with(VIOLATION)).unwrap_or(lines.len());
    // If the violation is a recovery timeout, its cause precedes the start of that wait.
    let is_recovery_timeout =
        lines.get(violation).is_some_and(|line| line.ends_with(TIMEOUT_SUFFIX));
    let wait_start = lines[..violation].iter().rposition(|line| line.starts_with(WAIT_PREFIX));
    lines.truncate(wait_start.filter(|_| is_recovery_timeout).unwrap_or(violation));
    let (earlier, tail) = lines.split_at(lines.len().saturating_sub(TAIL_LINE_COUNT));
    let outline =
        earlier.iter().filter(|line| line.starts_with("Plan") || line.starts_with("fault:"));
    Vec::from_iter(outline.chain(&["..."]).chain(tail).copied()).join("\n")
}
