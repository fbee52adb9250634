//! Puts items into a queue, takes them out, or looks after its dead letters.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use zk_recipes::{DeadLetter, Queue, QueueBuilder, QueueLayout, ZPath};
use zk_recipes_examples::{CommonFlags, Output, escaped, parse, run_with_code};

/// Puts items into a queue, takes them out, or looks after its dead letters.
#[derive(Parser)]
#[command(name = "queue", version)]
struct Flags {
    action: Action,
    /// The queue's path
    path: ZPath,
    /// The items to put [default: each line of standard input], or the paths of the dead letters to put back [default: all]
    items: Vec<OsString>,
    /// The path of the dead-letter queue. Without it, only the items that are set aside are dead letters
    #[arg(long, value_name = "PATH")]
    dead_letter: Option<ZPath>,
    /// Where the consumers keep their claims, if they have chosen a path
    #[arg(long, value_name = "PATH")]
    claims_at: Option<ZPath>,
    /// How many items to take
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u64,
    /// Which of Curator's queues to be [default: simple, or what --priority or --delay-ms needs]
    #[arg(long)]
    layout: Option<Layout>,
    /// The priority of the items to put. The lowest number is taken first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// How long the items to put must wait before they can be taken
    #[arg(long, value_name = "N", conflicts_with = "priority")]
    delay_ms: Option<u64>,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Clone, ValueEnum)]
enum Action {
    /// Add items at the back
    Put,
    /// Wait for the first item, remove it and print it
    Take,
    /// Print the items that are no longer delivered, with their causes
    DeadLetters,
    /// Make dead letters items of the queue again
    PutBack,
}

#[derive(Clone, ValueEnum)]
enum Layout {
    /// SimpleDistributedQueue
    Simple,
    /// DistributedQueue
    Distributed,
    /// DistributedPriorityQueue
    Priority,
    /// DistributedDelayQueue
    Delay,
    /// DistributedIdQueue
    Id,
}

/// A longer line cannot be an item, so no more of it is read.
const MAX_LINE: u64 = 1 << 20;

fn main() -> ExitCode {
    let Flags {
        action,
        path,
        items,
        dead_letter,
        claims_at,
        count,
        layout,
        priority,
        delay_ms,
        common,
    } = parse();
    let layout = match (layout, priority, delay_ms) {
        (Some(Layout::Simple), ..) | (None, None, None) => QueueLayout::Simple,
        (Some(Layout::Distributed), ..) => QueueLayout::Distributed,
        (Some(Layout::Priority), ..) | (None, Some(_), _) => QueueLayout::Priority,
        (Some(Layout::Delay), ..) | (None, _, Some(_)) => QueueLayout::Delay,
        (Some(Layout::Id), ..) => QueueLayout::Id,
    };
    // A run that is cut short has not moved all its items.
    run_with_code(&common, ExitCode::FAILURE, async |client, output| {
        let queue = claims_at
            .iter()
            .fold(Queue::builder(client, path).layout(layout), QueueBuilder::claims_at);
        let queue = dead_letter
            .iter()
            .fold(queue, |queue, path| queue.dead_letter(path, u32::MAX))
            .build()?;
        let is_put = matches!(action, Action::Put);
        ensure!(
            is_put || (priority.is_none() && delay_ms.is_none()),
            "--priority and --delay-ms are for `put`; see --layout"
        );
        let put = async |item: &[u8]| match (priority, delay_ms) {
            (Some(priority), _) => queue.put_with_priority(item, priority).await,
            (_, Some(delay)) => queue.put_after(item, Duration::from_millis(delay)).await,
            _ => queue.put(item).await,
        };
        match action {
            Action::Put if items.is_empty() => put_lines(put).await?,
            Action::Put => {
                for item in items {
                    put(item.as_encoded_bytes()).await?;
                }
            }
            Action::Take => {
                ensure!(items.is_empty(), "`take` takes no items; see --count");
                take(&queue, count, output).await?;
            }
            Action::DeadLetters => {
                for letter in chosen_letters(&queue, &items).await? {
                    print_letter("DEAD_LETTER", &letter, output).await;
                }
            }
            Action::PutBack => {
                for letter in chosen_letters(&queue, &items).await? {
                    queue.put_back(&letter).await?;
                    print_letter("PUT_BACK", &letter, output).await;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn put_lines(put: impl AsyncFn(&[u8]) -> zk_recipes::Result<()>) -> Result<()> {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
    let mut input = BufReader::new(tokio::io::stdin());
    let mut line = Vec::new();
    let mut is_first = true;
    while (&mut input).take(MAX_LINE).read_until(b'\n', &mut line).await? > 0 {
        ensure!(
            !is_first || !matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "standard input is UTF-16; save it as UTF-8"
        );
        let item = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(&line);
        let item = item.strip_suffix(b"\r\n").or(item.strip_suffix(b"\n")).unwrap_or(item);
        if !item.trim_ascii().is_empty() {
            put(item).await?;
        }
        line.clear();
        is_first = false;
    }
    Ok(())
}

async fn take(queue: &Queue, count: u64, output: &Output) -> Result<()> {
    for _ in 0..count {
        let item = queue.take().await?;
        if output.is_json() || std::io::stdout().is_terminal() {
            output.print(as_json("ITEM", &item), || escaped(&item)).await;
        } else {
            output.print_bytes(item).await;
        }
        // No further item is removed until this one has been written.
        ensure!(output.flush().await, "an item was taken, but standard output is closed");
    }
    Ok(())
}

/// JSON holds only text, so other bytes are also given in Base64.
fn as_json(kind: &str, item: &[u8]) -> Value {
    let mut line = json!({ "type": kind, "data": String::from_utf8_lossy(item) });
    if str::from_utf8(item).is_err() {
        line["base64"] = BASE64_STANDARD.encode(item).into();
    }
    line
}

/// The dead letters at these paths, or all if there is none.
async fn chosen_letters(queue: &Queue, paths: &[OsString]) -> Result<Vec<DeadLetter>> {
    let mut letters = queue.dead_letters().await?;
    let is_at = |letter: &DeadLetter, path: &OsString| path == letter.path().as_str();
    for path in paths {
        ensure!(
            letters.iter().any(|letter| is_at(letter, path)),
            "{path:?} is no dead letter of this queue; see --dead-letter and --layout"
        );
    }
    letters.retain(|letter| paths.is_empty() || paths.iter().any(|path| is_at(letter, path)));
    Ok(letters)
}

async fn print_letter(kind: &str, letter: &DeadLetter, output: &Output) {
    let mut line = as_json(kind, letter.data());
    (line["path"], line["cause"], line["set_aside"]) =
        (letter.path().as_str().into(), letter.cause().into(), letter.is_set_aside().into());
    let parts = [
        letter.path().as_str().as_bytes(),
        letter.data(),
        letter.cause().unwrap_or_default().as_bytes(),
    ];
    output.print(line, || parts.map(escaped).join("\t")).await;
}
