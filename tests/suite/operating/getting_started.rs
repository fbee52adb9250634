//! Runs the program of `docs/getting-started.md` as that page tells its reader to.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::with_timeout;

fn start_worker(arguments: [&str; 3]) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_getting-started"));
    let mut child =
        command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let output = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, output)
}

async fn expect_lines(output: &mut Lines<BufReader<ChildStdout>>, lines: &[&str]) {
    for &line in lines {
        assert_eq!(with_timeout(output.next_line()).await.unwrap().as_deref(), Some(line));
    }
}

#[tokio::test]
async fn the_first_program_prints_who_joins_and_leaves() {
    // A server of its own, because the program's namespace is fixed.
    let server = TestServer::start().await.unwrap();
    let w1_joined = "w1 joined on port 8081";
    let w2_joined = "w2 joined on port 8082";

    let (mut first, mut first_output) = start_worker([server.connect_string(), "w1", "8081"]);
    expect_lines(&mut first_output, &[w1_joined]).await;
    let (_second, mut second_output) = start_worker([server.connect_string(), "w2", "8082"]);
    expect_lines(&mut first_output, &[w2_joined]).await;
    expect_lines(&mut second_output, &[w1_joined, w2_joined]).await;

    // The first has run for long enough to be listening for Ctrl-C. The second may not have.
    let interrupt = format!("kill -INT {}", first.id().unwrap());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().await.unwrap().success());
    assert!(with_timeout(first.wait()).await.unwrap().success());
    expect_lines(&mut second_output, &["w1 left"]).await;
}
