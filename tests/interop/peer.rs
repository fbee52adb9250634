//! A client in another language, as a process.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use zk_recipes_tests::{TestContext, is_one_shot, wait_until, with_timeout};

const JAVA_SOURCE_VERSION: &str = "--source=25";

pub(crate) struct Peer {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

fn read_env_variable(name: &str) -> String {
    std::env::var(name).expect("run this with `cargo xtask interop`")
}

impl Peer {
    /// A world, and Curator within its namespace.
    pub(crate) async fn start() -> (TestContext, Self) {
        Self::start_java("CuratorPeer").await
    }

    /// The same, as the program of this name.
    pub(crate) async fn start_java(class: &str) -> (TestContext, Self) {
        let source = format!("{}/interop/{class}.java", env!("CARGO_MANIFEST_DIR"));
        let classpath = read_env_variable("CURATOR_CLASSPATH");
        // Curator goes by its own version, and would ask any server for persistent watches.
        let watches = format!("-Dcurator-cache-bridge-force-tree-cache={}", is_one_shot().await);
        let arguments = ["-XX:TieredStopAtLevel=1", &watches, "-cp", &classpath, &source];
        Self::run(Command::new("java").arg(JAVA_SOURCE_VERSION).args(arguments)).await
    }

    /// Dubbo or Spring, whose jars this variable names. `home` is for the files that it writes.
    pub(crate) async fn start_framework(
        class: &str,
        jars: &str,
        home: &std::path::Path,
    ) -> (TestContext, Self) {
        // Dubbo refuses to register a loopback address, but not a name for one.
        std::fs::write(home.join("hosts"), "127.0.0.1 localhost provider.test\n").unwrap();
        let mut java = Command::new("java");
        java.arg(format!("-Duser.home={}", home.display()))
            .arg(format!("-Djdk.net.hosts.file={}/hosts", home.display()));
        // Dubbo's detection of JSON libraries fails on Java 25 for those that are not installed.
        java.arg("-Ddubbo.json-framework.prefer=fastjson2");
        java.args([
            JAVA_SOURCE_VERSION,
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &read_env_variable(jars),
        ]);
        Self::run(java.arg(format!("{}/interop/{class}.java", env!("CARGO_MANIFEST_DIR")))).await
    }

    pub(crate) async fn start_kazoo() -> (TestContext, Self) {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/kazoo_peer.py");
        Self::run(
            Command::new("python3").env("PYTHONPATH", read_env_variable("KAZOO_PATH")).arg(source),
        )
        .await
    }

    pub(crate) async fn start_go() -> (TestContext, Self) {
        Self::run(&mut Command::new(read_env_variable("GO_PEER"))).await
    }

    async fn run(command: &mut Command) -> (TestContext, Self) {
        let context = TestContext::new().await;
        command.arg(format!("{}{}", context.hosts, context.admin.namespace()));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        (context, Self { answers: BufReader::new(child.stdout.take().unwrap()).lines(), child })
    }

    pub(crate) async fn send_command(&mut self, command_line: &str) -> String {
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{command_line}\n").as_bytes())
            .await
            .unwrap();
        with_timeout(self.answers.next_line())
            .await
            .unwrap()
            .unwrap_or_else(|| panic!("the peer failed at `{command_line}`"))
    }

    /// Asks until the answer is this.
    pub(crate) async fn wait_for_reply(&mut self, command_line: &str, reply: &str) {
        wait_until(async || self.send_command(command_line).await == reply).await;
    }
}
