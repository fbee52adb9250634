//! Commands on standard input.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::Output;

const MAX_LINE: u64 = 4096;
const FIRST_RESULT_TIMEOUT: Duration = Duration::from_secs(3);

/// The lines of standard input.
#[derive(Debug)]
pub struct Input {
    lines: mpsc::Receiver<String>,
    ends: bool,
}

impl Input {
    /// Starts to read, unless `--follow` was given. The end of input counts only with `--json`, so that
    /// a binary that prints for people also runs in the background.
    pub fn new(output: &Output) -> Self {
        let (sender, lines) = mpsc::channel(1);
        if output.follows {
            return Self { lines, ends: false };
        }
        std::thread::spawn(move || {
            let mut stdin = io::stdin().lock();
            let mut line = Vec::new();
            while stdin.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0)
                && sender.blocking_send(String::from_utf8_lossy(&line).trim().to_owned()).is_ok()
            {
                line.clear();
            }
        });
        Self { lines, ends: output.is_json() }
    }

    /// Waits until it is time to stop.
    pub async fn end(mut self) {
        while self.next().await.is_some() {}
    }

    /// As [`end`](Self::end), but first waits a little for `first_result`, so that a run whose input is
    /// empty still prints it.
    pub async fn end_after(self, first_result: impl Future) {
        let _ = tokio::time::timeout(FIRST_RESULT_TIMEOUT, first_result).await;
        self.end().await;
    }

    /// The next line, or `None` when it is time to stop.
    pub async fn next(&mut self) -> Option<String> {
        match self.lines.recv().await {
            None if !self.ends => std::future::pending().await,
            line => line,
        }
    }
}
