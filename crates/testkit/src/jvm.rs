//! A Java process that cannot outlive this one.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;

/// The shell starts a watchdog that reads a pipe from this process, and then execs Java. A line
/// stops the watchdog. EOF means that this process has exited, so the watchdog kills Java.
const WATCHDOG_SCRIPT: &str = r#"
directory=$1; shift
exec 3<&0
(trap '' HUP INT TERM; read -r _ <&3 || { kill -9 $$; sleep 1; rm -rf "$directory"; }) &
exec "$@" </dev/null 3<&-
"#;

#[derive(Debug)]
pub(crate) struct Jvm(Mutex<Child>);

impl Jvm {
    /// Runs Java with its output in `log`. `directory` is deleted if this process dies.
    pub(crate) fn spawn(directory: &Path, log: &Path, arguments: &[String]) -> io::Result<Self> {
        let java = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/java"));
        let log = File::create(log)?;
        let mut command = Command::new("sh");
        command.args(["-c", WATCHDOG_SCRIPT, "zookeeper"]).arg(directory);
        command
            .arg(java.filter(|java| java.exists()).unwrap_or_else(|| "java".into()))
            .args(arguments);
        command
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map(Mutex::new)
            .map(Self)
    }

    /// `None` while it runs.
    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.0.lock().try_wait().ok().flatten()
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let child = self.0.get_mut();
        let _ = child.kill();
        if let Some(watchdog) = &mut child.stdin {
            let _ = watchdog.write_all(b"\n");
        }
        let _ = child.wait();
    }
}
