//! What `cargo xtask package-check` builds outside the checkout.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use zk_recipes::{Client, NodeCache};
use zk_recipes_testkit::TestServer;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = TestServer::start().await?;
    let client = Client::builder(server.connect_string()).connect().await?;
    let cache = NodeCache::builder(&client, "/greeting").start().await?;
    client.create("/greeting", "hello").await?;
    cache.sync().await?;
    assert_eq!(cache.current().ok_or("the node is not cached")?.data(), Some(&b"hello"[..]));

    let raw_client = zookeeper_client::Client::connect(server.connect_string()).await?;
    raw_client.set_data("/greeting", b"hello again", None).await?;
    cache.sync().await?;
    assert_eq!(cache.current().ok_or("the node is not cached")?.data(), Some(&b"hello again"[..]));

    client.create("/shop/workers/w1", r#"{"host": "h1"}"#).with_parents().await?;
    let mut readme = Command::new(std::env::args_os().nth(1).ok_or("no README example")?);
    let mut child = readme.env("HOSTS", server.connect_string()).stdout(Stdio::piped()).spawn()?;
    let first_line = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines().next();
    child.kill()?;
    assert_eq!(first_line.transpose()?.as_deref(), Some("joined: h1"));

    if let Some(binary) = std::env::args_os().nth(2) {
        let mut command = Command::new(binary);
        command.args(["--connect", server.connect_string(), "/greeting"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
        let first_load: Vec<_> =
            lines.map_while(Result::ok).take_while(|line| line != "INITIALIZED").collect();
        child.kill()?;
        let is_greeting = |line: &String| line.starts_with("CHILD_ADDED") && line.contains("hello");
        assert!(first_load.iter().any(is_greeting), "the binary printed {first_load:?}");
    }
    Ok(client.close().await?)
}
