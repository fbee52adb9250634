//! Standard output, as readable lines or as JSON.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};

use crate::CommonFlags;

#[derive(Debug)]
enum Item {
    Line(Vec<u8>),
    Flushed(oneshot::Sender<()>),
}

/// Prints through a thread and a bounded queue, so that a blocked pipe stalls only who prints.
#[derive(Clone, Debug)]
pub struct Output {
    json: bool,
    /// Whether `--follow` was given.
    pub(crate) follows: bool,
    queue: mpsc::Sender<Item>,
    failure: watch::Receiver<Option<io::ErrorKind>>,
}

impl Output {
    pub(crate) fn new(flags: &CommonFlags) -> Self {
        let (queue, items) = mpsc::channel(1024);
        let (failed, failure) = watch::channel(None);
        std::thread::spawn(move || failed.send(write(items).err().map(|error| error.kind())));
        Self { json: flags.json, follows: flags.follow, queue, failure }
    }

    /// Whether `--json` was given.
    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Prints `value` with `--json`, and otherwise `text`.
    pub async fn print(&self, value: impl Serialize, text: impl FnOnce() -> String) {
        let _ = self.queue.send(self.line(value, text)).await;
    }

    /// Prints a line of bytes as they are.
    pub async fn print_bytes(&self, line: Vec<u8>) {
        let _ = self.queue.send(Item::Line(line)).await;
    }

    /// As [`print`](Self::print), but only when the result is dropped. If the queue is full, the drop blocks.
    pub fn print_on_drop(
        &self,
        value: impl Serialize,
        text: impl FnOnce() -> String,
    ) -> PrintOnDrop {
        PrintOnDrop(self.queue.clone(), Some(self.line(value, text)))
    }

    fn line(&self, value: impl Serialize, text: impl FnOnce() -> String) -> Item {
        let line = if self.json {
            serde_json::to_vec(&value).unwrap_or_default()
        } else {
            text().into_bytes()
        };
        Item::Line(line)
    }

    /// Waits until all that was printed has been written, and says whether that worked.
    pub async fn flush(&self) -> bool {
        let (done, flushed) = oneshot::channel();
        let _ = self.queue.send(Item::Flushed(done)).await;
        flushed.await.is_ok()
    }

    /// Waits until writing fails. A closed pipe is no error.
    pub(crate) async fn closed(&self) -> anyhow::Result<()> {
        match *self.failure.clone().wait_for(Option::is_some).await? {
            None | Some(io::ErrorKind::BrokenPipe) => Ok(()),
            Some(kind) => anyhow::bail!("cannot write to standard output: {kind}"),
        }
    }
}

/// A line that is printed when this is dropped.
#[derive(Debug)]
pub struct PrintOnDrop(mpsc::Sender<Item>, Option<Item>);

impl Drop for PrintOnDrop {
    fn drop(&mut self) {
        if let Some(line) = self.1.take() {
            let _ = tokio::task::block_in_place(|| self.0.blocking_send(line));
        }
    }
}

fn write(mut items: mpsc::Receiver<Item>) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout());
    while let Some(item) = items.blocking_recv() {
        match item {
            Item::Line(mut line) => {
                line.push(b'\n');
                stdout.write_all(&line)?;
            }
            Item::Flushed(done) => drop(stdout.flush().map(|()| done.send(()))?),
        }
        if items.is_empty() {
            stdout.flush()?;
        }
    }
    Ok(())
}

/// Bytes as text that cannot steer a terminal.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\'' => text.push(c),
                _ => text.extend(c.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Text that has escapes of its own, such as JSON, with only its control characters escaped.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_unicode().to_string() } else { c.into() })
        .collect()
}
