//! The output and the exceptions of a server that has exited.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::jvm::Jvm;

/// The file in a server's directory for its standard output and standard error.
pub(crate) const OUTPUT_FILE: &str = "output";

/// Returns the last 30 lines of the server's output, without the frames of stack traces.
pub(crate) fn read_output_tail(directory: &Path) -> String {
    let text = read_lossy(&directory.join(OUTPUT_FILE));
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('\t')).collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

/// Starts the server once more, to have Java list its exceptions. ZooKeeper reports a failed start
/// only to its logger, and a class path may have none.
pub(crate) async fn collect_exceptions(directory: &Path, arguments: &[String]) -> String {
    let log = directory.join("exceptions");
    let arguments = [&["-Xlog:exceptions:stdout:none".to_owned()], arguments].concat();
    if let Ok(jvm) = Jvm::spawn(directory, &log, &arguments) {
        for _ in (0..600).take_while(|_| jvm.exit_status().is_none()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    // Each frame that an exception passes has a line: `Exception <a 'java/io/X'{0x1f}: message>`.
    let describe = |line: &str| {
        let (class, rest) = line.strip_prefix("Exception <a '")?.split_once('\'')?;
        let message = rest.split_once('}')?.1;
        let message = message.rsplit_once('>').map_or(message, |(message, _)| message);
        let is_expected = ["ClassNotFound", "NoSuchMethod", "Interrupted"]
            .iter()
            .any(|name| class.contains(name));
        (!is_expected).then(|| class.replace('/', ".") + message)
    };
    let mut exceptions: Vec<_> = read_lossy(&log).lines().filter_map(describe).collect();
    exceptions.dedup();
    exceptions[exceptions.len().saturating_sub(5)..].join("\n")
}

fn read_lossy(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
