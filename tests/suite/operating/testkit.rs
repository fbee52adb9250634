//! The testkit's own promises.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

/// Runs one test of this program in a process of its own.
pub(crate) fn create_child_test_command(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env("IS_CHILD", "1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// For a test that changes what a whole process shares. In the parent it runs the child, and returns `false`.
pub(crate) fn is_in_own_process(test: &str, environment: &[(&str, std::path::PathBuf)]) -> bool {
    let is_child = std::env::var_os("IS_CHILD").is_some();
    if !is_child {
        let output =
            create_child_test_command(test).envs(environment.iter().cloned()).output().unwrap();
        let has_run = String::from_utf8_lossy(&output.stdout).contains("1 passed");
        assert!(has_run, "{}", String::from_utf8_lossy(&output.stderr));
    }
    is_child
}

#[tokio::test]
async fn a_server_dies_with_the_process_that_started_it() {
    if std::env::var_os("IS_CHILD").is_some() {
        let server = TestServer::start().await.unwrap();
        println!("\nserving {}", server.connect_string());
        return drop(std::io::stdin().lines().next());
    }
    let mut child = create_child_test_command(
        "operating::testkit::a_server_dies_with_the_process_that_started_it",
    )
    .spawn()
    .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.strip_prefix("serving ")?.to_owned())).unwrap();
    assert!(std::net::TcpStream::connect(&address).is_ok());
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until(async || std::net::TcpStream::connect(&address).is_err()).await;
}

#[test]
fn a_missing_server_fails_a_test_with_advice() {
    let mut test = create_child_test_command("operating::testkit::a_restart_keeps_the_data");
    let output =
        test.env_remove("ZOOKEEPER_CLASSPATH").env("ZOOKEEPER_HOME", "/no/such").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("(/no/such) holds no ZooKeeper. Install"),
        "{message}"
    );
}

#[tokio::test]
async fn a_restart_keeps_the_data() {
    let mut server = TestServer::start().await.unwrap();
    let client = builder(server.connect_string()).connect().await.unwrap();
    client.create("/a", "kept").await.unwrap();
    server.stop();
    assert!(server.command("ruok").await.is_err());
    server.restart().await.unwrap();
    assert_eq!(client.get("/a").await.unwrap().0, b"kept");
}

#[tokio::test]
async fn a_server_that_dies_at_its_start_says_why() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (server, expected) in [
        (
            TestServer::builder().config("clientPort", taken.local_addr().unwrap().port()),
            "Address already in use",
        ),
        (TestServer::builder().config("tickTime", "soon"), "\"soon\""),
        (TestServer::builder().jvm_option("-XX:NoSuchOption"), "NoSuchOption"),
    ] {
        let error = server.start().await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("install"), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_dies_later_says_why() {
    let server =
        TestServer::builder().jvm_option("-Xmx32m").jvm_option("-XX:+ExitOnOutOfMemoryError");
    let server = server.start().await.unwrap();
    let client = builder(server.connect_string())
        .retry_policy(zk_recipes::retry::Never)
        .connect()
        .await
        .unwrap();
    for number in 0..100 {
        if client
            .create(format!("/{number}"), vec![0; 1_000_000])
            .timeout(std::time::Duration::from_secs(3))
            .await
            .is_err()
        {
            break;
        }
    }
    wait_until(async || {
        server.command("ruok").await.is_err_and(|e| e.to_string().contains("OutOfMemoryError"))
    })
    .await;
}
