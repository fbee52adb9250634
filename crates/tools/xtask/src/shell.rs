//! Running other programs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

/// The root directory of the checkout.
pub(crate) fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).unwrap_or(Path::new("."))
}

/// A cargo command in the checkout, with the space-separated `arguments`.
pub(crate) fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace_root()).args(arguments.split_whitespace());
    // Cargo sets these variables for xtask itself. They would rerun build scripts that watch them.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let command_line = format_command_line(command);
    let status = command.status().with_context(|| format!("cannot run `{command_line}`"))?;
    ensure!(status.success(), "`{command_line}` failed ({status})");
    Ok(())
}

/// Runs a verbose program, such as an installer. It prints a dot each second to show progress,
/// and the program's output is shown only if it fails.
pub(crate) fn run_with_progress(command: &mut Command) -> Result<()> {
    let command_line = format_command_line(command);
    let log = tempfile::NamedTempFile::new()?;
    command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot run `{command_line}`"))?;
    let status = loop {
        eprint!(".");
        thread::sleep(Duration::from_secs(1));
        if let Some(status) = child.try_wait()? {
            break status;
        }
    };
    eprintln!();
    let log_contents = fs::read(log.path())?;
    ensure!(
        status.success(),
        "`{command_line}` failed ({status}):\n{}",
        String::from_utf8_lossy(&log_contents)
    );
    Ok(())
}

fn format_command_line(command: &Command) -> String {
    let arguments = std::iter::once(command.get_program()).chain(command.get_args());
    arguments.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Returns the standard output of `command`, or its standard error as an error if it fails.
pub(crate) fn capture_output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Whether `program` is installed, and succeeds with `argument`.
pub(crate) fn is_installed(program: &str, argument: &str) -> bool {
    let mut command = Command::new(program);
    command.arg(argument).stdout(Stdio::null()).stderr(Stdio::null());
    command.status().is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_installer_s_output_is_in_the_error() {
        let sh = |script| run_with_progress(Command::new("sh").args(["-c", script]));
        assert!(sh("true").is_ok());
        let error = sh("echo $((6 * 7)); echo $((6 * 8)) >&2; exit 3").unwrap_err().to_string();
        assert!(error.ends_with("3):\n42\n48\n"), "{error}");
    }
}
