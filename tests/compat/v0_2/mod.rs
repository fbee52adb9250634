mod controller;
mod coordination;
mod moved_types;
mod queues;
mod sharded_job;
mod sync_service;

use std::time::Duration;

use zk_recipes::Client;
use zk_recipes_testkit::TestServer;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MINUTE: Duration = Duration::from_secs(60);

/// Runs a program on a task, as a service would, with a namespace of its own.
async fn run<F>(namespace: &str, program: impl FnOnce(Client) -> F) -> Outcome
where
    F: Future<Output = Outcome> + Send + 'static,
{
    let hosts = TestServer::shared().await?.connect_string();
    let client = Client::builder(hosts).namespace(format!("v0_2/{namespace}")).connect().await?;
    tokio::time::timeout(MINUTE, tokio::spawn(program(client))).await??
}
