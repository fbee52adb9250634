//! Running a binary, and reading what it prints.

use std::panic::Location;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use zk_recipes::Client;
use zk_recipes_testkit::TestServer;

pub(crate) const NODE_CACHE: &str = env!("CARGO_BIN_EXE_node-cache");
pub(crate) const CHILDREN_CACHE: &str = env!("CARGO_BIN_EXE_path-children-cache");
pub(crate) const TREE_CACHE: &str = env!("CARGO_BIN_EXE_tree-cache");

const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Awaits `future`. After [`TEST_TIMEOUT`] it panics with the caller's file and line.
///
/// `#[track_caller]` has no effect on an `async fn`, so the functions that wait return a future.
#[track_caller]
pub(crate) fn with_timeout<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    with_timeout_at(Location::caller(), future)
}

async fn with_timeout_at<T>(caller: &Location<'_>, future: impl Future<Output = T>) -> T {
    let Ok(output) = tokio::time::timeout(TEST_TIMEOUT, future).await else {
        panic!("{caller}: the future did not complete within {TEST_TIMEOUT:?}");
    };
    output
}

pub(crate) async fn connect(namespace: &str) -> Client {
    let server = TestServer::shared().await.unwrap();
    Client::builder(server.connect_string()).namespace(namespace).connect().await.unwrap()
}

/// Waits until the node at `path` has `count` children.
#[track_caller]
pub(crate) fn wait_for_child_count(
    client: &Client,
    path: &str,
    count: usize,
) -> impl Future<Output = ()> {
    with_timeout(async move {
        while client.children(path).await.unwrap_or_default().len() != count {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
}

pub(crate) async fn get_hosts() -> &'static str {
    TestServer::shared().await.unwrap().connect_string()
}

/// The binary, in the client's namespace.
pub(crate) fn create_command(hosts: &str, binary: &str, client: &Client) -> Command {
    let mut command = Command::new(binary);
    command.args(["--connect", hosts, "--namespace", client.namespace().as_str()]);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Runs `command` to completion, and returns its exit code, standard output and standard error.
#[track_caller]
pub(crate) fn run_to_completion(
    command: &mut Command,
) -> impl Future<Output = (Option<i32>, String, String)> {
    with_timeout(async move {
        let output = command.output().await.unwrap();
        let decode = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code(), decode(output.stdout), decode(output.stderr))
    })
}

/// Runs a program with a new terminal as its own, and ends with it.
pub(crate) fn create_terminal_command(program: &[&str]) -> Command {
    let mut python = Command::new("python3");
    python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).args(program);
    python
}

pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) lines: Option<Lines<BufReader<ChildStdout>>>,
}

impl Running {
    pub(crate) async fn start(binary: &str, client: &Client, arguments: &[&str]) -> Self {
        Self::start_on(get_hosts().await, binary, client, arguments)
    }

    pub(crate) fn start_on(hosts: &str, binary: &str, client: &Client, arguments: &[&str]) -> Self {
        Self::spawn(create_command(hosts, binary, client).args(arguments))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        Self { lines: Some(BufReader::new(child.stdout.take().unwrap()).lines()), child }
    }

    /// Returns the next line of standard output.
    #[track_caller]
    pub(crate) fn next_line(&mut self) -> impl Future<Output = String> {
        self.read_line(Location::caller())
    }

    /// Returns the next line that starts with `prefix`.
    #[track_caller]
    pub(crate) fn next_line_with_prefix(&mut self, prefix: &str) -> impl Future<Output = String> {
        let caller = Location::caller();
        async move {
            loop {
                let line = self.read_line(caller).await;
                if line.starts_with(prefix) {
                    return line;
                }
            }
        }
    }

    /// Returns the next JSON line whose `type` is `kind`.
    #[track_caller]
    pub(crate) fn next_json(&mut self, kind: &str) -> impl Future<Output = Value> {
        let caller = Location::caller();
        async move {
            loop {
                let line: Value = serde_json::from_str(&self.read_line(caller).await).unwrap();
                if line["type"] == kind {
                    return line;
                }
            }
        }
    }

    async fn read_line(&mut self, caller: &Location<'_>) -> String {
        let line = with_timeout_at(caller, self.lines.as_mut().unwrap().next_line()).await.unwrap();
        line.unwrap_or_else(|| panic!("{caller}: expected a line, found the end of the output"))
    }

    pub(crate) async fn write_stdin(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    pub(crate) async fn interrupt(&self) {
        self.signal(Signal::SIGINT);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap() as i32), signal).unwrap();
    }

    /// Closes standard input, and returns the exit code and standard error.
    #[track_caller]
    pub(crate) fn finish(self) -> impl Future<Output = (Option<i32>, String)> {
        with_timeout(async move {
            // Standard output stays open until the process exits, or its next write would fail.
            let Self { child, lines: _stdout } = self;
            let output = child.wait_with_output().await.unwrap();
            (output.status.code(), String::from_utf8(output.stderr).unwrap())
        })
    }
}
