//! One real server.

use std::fs;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::find_classpath;
use crate::jvm::Jvm;
use crate::ports::find_free_port;
use crate::startup_diagnostics;

/// The timeout of each wait for a server, and the upper bound of each injected delay.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(90);

/// The settings of a [`TestServer`], or of each server of a [`TestCluster`](crate::TestCluster).
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is started"]
pub struct TestServerBuilder {
    config: Vec<String>,
    jvm_options: Vec<String>,
}

impl TestServerBuilder {
    /// Sets a key of `zoo.cfg`, over any earlier value.
    pub fn config(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        self.config.push(format!("{key}={value}"));
        self
    }

    /// Passes an option to Java, such as `-Dzookeeper.skipACL=yes`, behind the default ones.
    pub fn jvm_option(mut self, option: impl Into<String>) -> Self {
        self.jvm_options.push(option.into());
        self
    }

    /// Starts the server, and waits until it serves.
    ///
    /// # Errors
    /// If ZooKeeper is not [found](find_classpath) or does not start. The error has its output.
    pub async fn start(self) -> io::Result<TestServer> {
        let mut server = self.prepare(None)?;
        server.restart().await?;
        Ok(server)
    }

    /// Creates the directory of a server, with its number if it belongs to an ensemble.
    pub(crate) fn prepare(self, number: Option<usize>) -> io::Result<TestServer> {
        let directory = tempfile::Builder::new().prefix("zk-recipes-").tempdir()?;
        let port = find_free_port()?;
        let config = directory.path().join("zoo.cfg");
        let data = directory.path().display();
        let base_config =
            format!("dataDir={data}\nclientPortAddress=127.0.0.1\nclientPort={port}\n");
        fs::write(&config, base_config + &self.config.join("\n"))?;
        let mut main_class = "org.apache.zookeeper.server.ZooKeeperServerMain";
        if let Some(number) = number {
            fs::write(directory.path().join("myid"), number.to_string())?;
            main_class = "org.apache.zookeeper.server.quorum.QuorumPeerMain";
        }
        let mut arguments = self.jvm_options;
        arguments.extend([
            "-cp".into(),
            find_classpath()?,
            main_class.into(),
            config.display().to_string(),
        ]);
        Ok(TestServer { jvm: None, address: format!("127.0.0.1:{port}"), arguments, directory })
    }
}

/// A real ZooKeeper server. Dropping it kills the server and deletes its data. If the server has
/// died by itself, that prints its output.
#[derive(Debug)]
#[doc(alias = "TestingServer")]
pub struct TestServer {
    jvm: Option<Jvm>,
    address: String,
    arguments: Vec<String>,
    directory: TempDir,
}

impl TestServer {
    /// Returns a builder for a server.
    ///
    /// ```no_run
    /// # use zk_recipes_testkit::TestServer;
    /// # async fn example() -> std::io::Result<()> {
    /// let server = TestServer::builder().config("maxSessionTimeout", 10_000).start().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder() -> TestServerBuilder {
        let config = [
            "tickTime=200",
            "maxSessionTimeout=60000",
            "maxClientCnxns=0",
            "forceSync=no",
            "preAllocSize=1024",
            "4lw.commands.whitelist=*",
        ];
        let jvm_options = [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-Dzookeeper.admin.enableServer=false",
            "-Dzookeeper.extendedTypesEnabled=true",
            "-Dzookeeper.jmx.log4j.disable=true",
        ];
        TestServerBuilder {
            config: config.map(String::from).into(),
            jvm_options: jvm_options.map(String::from).into(),
        }
    }

    /// Starts a server with the default settings.
    ///
    /// # Errors
    /// Those of [`TestServerBuilder::start`].
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// One server for all tests of this process, which saves each a second. Give each test a
    /// namespace of its own.
    ///
    /// # Errors
    /// Those of [`TestServerBuilder::start`]. If the server has died since, the error has its output.
    pub async fn shared() -> io::Result<&'static Self> {
        static SHARED: OnceCell<TestServer> = OnceCell::const_new();
        let server = SHARED.get_or_try_init(Self::start).await?;
        server.find_exit_error().map_or(Ok(server), Err)
    }

    /// The server's address: `127.0.0.1:PORT`.
    pub fn connect_string(&self) -> &str {
        &self.address
    }

    /// Sets a key of `zoo.cfg`, from the next [`restart`](Self::restart) on.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn set_config(&mut self, key: &str, value: impl std::fmt::Display) -> io::Result<()> {
        let config = self.directory.path().join("zoo.cfg");
        fs::write(&config, format!("{}\n{key}={value}", fs::read_to_string(&config)?))
    }

    /// Kills the server, and keeps its data.
    pub fn stop(&mut self) {
        // The test harness prints this beside the failure that the exit has caused.
        if let Some(error) = self.find_exit_error() {
            eprintln!("{error}");
        }
        self.jvm = None;
    }

    /// Kills the server, and deletes its data.
    ///
    /// # Errors
    /// If the data cannot be deleted.
    pub fn wipe(&mut self) -> io::Result<()> {
        self.stop();
        fs::remove_dir_all(self.directory.path().join("version-2"))
    }

    /// Stops the server if it runs, starts it on the same port and data, and waits until it serves.
    ///
    /// # Errors
    /// If it does not start.
    pub async fn restart(&mut self) -> io::Result<()> {
        self.launch()?;
        self.wait_until_serving().await
    }

    pub(crate) fn launch(&mut self) -> io::Result<()> {
        self.stop();
        let directory = self.directory.path();
        self.jvm = Some(Jvm::spawn(
            directory,
            &directory.join(startup_diagnostics::OUTPUT_FILE),
            &self.arguments,
        )?);
        Ok(())
    }

    pub(crate) async fn wait_until_serving(&mut self) -> io::Result<()> {
        let started_at = Instant::now();
        while self.query_field("srvr", "Mode:").await.is_err() {
            let status = self.jvm.as_ref().and_then(Jvm::exit_status);
            if status.is_some() || started_at.elapsed() > TEST_TIMEOUT {
                self.jvm = None;
                return Err(self.explain_failed_start(status, started_at.elapsed()).await);
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        Ok(())
    }

    async fn explain_failed_start(
        &self,
        status: Option<ExitStatus>,
        elapsed: Duration,
    ) -> io::Error {
        let output = startup_diagnostics::read_output_tail(self.directory.path());
        let cause = match status {
            None => format!("not serving after {elapsed:.1?}. Output: {output}"),
            Some(status) if status.code() == Some(127) => format!("install Java: {output}"),
            Some(status) if output.contains("Exception") => format!("{status}. Output: {output}"),
            Some(status) => {
                let exceptions =
                    startup_diagnostics::collect_exceptions(self.directory.path(), &self.arguments)
                        .await;
                format!("{status}. Output: {output}\nLast exceptions: {exceptions}")
            }
        };
        io::Error::other(format!("ZooKeeper did not start: {cause}"))
    }

    /// Returns an error with the server's output, if the process has exited unexpectedly.
    fn find_exit_error(&self) -> Option<io::Error> {
        let status = self.jvm.as_ref()?.exit_status()?;
        let output = startup_diagnostics::read_output_tail(self.directory.path());
        Some(io::Error::other(format!(
            "ZooKeeper at {} exited unexpectedly: {status}. Output: {output}",
            self.address
        )))
    }

    /// Sends a four-letter command such as `mntr`, and returns the answer.
    ///
    /// # Errors
    /// If the server does not answer within two seconds. If it has died, the error has its output.
    pub async fn command(&self, word: &str) -> io::Result<String> {
        let exchange = async {
            let mut stream = TcpStream::connect(&self.address).await?;
            stream.write_all(word.as_bytes()).await?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).await.map(|_| reply)
        };
        let reply = tokio::time::timeout(Duration::from_secs(2), exchange).await?;
        reply.map_err(|error| self.find_exit_error().unwrap_or(error))
    }

    /// Returns the rest of the line that starts with `label` in the reply to the command `word`.
    pub(crate) async fn query_field(&self, word: &str, label: &str) -> io::Result<String> {
        let reply = self.command(word).await?;
        let value = reply.lines().find_map(|line| line.strip_prefix(label));
        let missing_label = || {
            io::Error::other(format!(
                "expected {label:?} in the reply to `{word}`, found {reply:?}"
            ))
        };
        value.map(|value| value.trim().to_owned()).ok_or_else(missing_label)
    }

    /// How many watches the server holds, for all clients.
    ///
    /// # Errors
    /// If the server does not answer.
    pub async fn watch_count(&self) -> io::Result<usize> {
        self.query_field("mntr", "zk_watch_count").await?.parse().map_err(io::Error::other)
    }

    /// The server's major and minor version: `(3, 8)`.
    ///
    /// # Errors
    /// If the server does not answer.
    pub async fn version(&self) -> io::Result<(u32, u32)> {
        let version = self.query_field("srvr", "Zookeeper version:").await?;
        let mut numbers = version.split('.').map_while(|number| number.parse().ok());
        numbers.next().zip(numbers.next()).ok_or_else(|| {
            io::Error::other(format!("expected a version such as 3.8, found {version:?}"))
        })
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.stop();
    }
}
