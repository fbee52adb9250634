//! Line 10 of the load contract: nothing that the client accepts can stop a server.
//!
//! A server that has logged too much fails only when it reads that back. So each test has servers of
//! its own, and ends by restarting them.

mod ephemerals;
mod field_cases;
mod recipes;
mod transactions;
mod validation;

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_testkit::{TestCluster, TestServer};
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

enum Servers {
    One(TestServer),
    Three(TestCluster),
}

impl Servers {
    async fn one() -> Self {
        Self::One(TestServer::start().await.unwrap())
    }

    fn hosts(&self) -> String {
        match self {
            Self::One(server) => server.connect_string().to_owned(),
            Self::Three(cluster) => cluster.connect_string(),
        }
    }

    /// A client whose nodes only its own identity may use.
    async fn creator(&self) -> Client {
        as_creator(builder(&self.hosts()).digest_auth("orders-service", "secret")).await
    }

    /// Closes the client, restarts all servers, and returns a new client.
    async fn restart(&mut self, client: Client) -> Client {
        // With thousands of nodes to delete, a busy machine may not confirm the close in time.
        let _ = client.close().await;
        match self {
            Self::One(server) => server.restart().await.unwrap(),
            Self::Three(cluster) => {
                (0..3).for_each(|number| cluster.stop(number));
                (0..3).for_each(|number| cluster.restart(number).unwrap());
                cluster.wait_until_serving().await.unwrap();
            }
        }
        self.creator().await
    }

    /// The ephemeral nodes of all sessions.
    async fn ephemerals(&self) -> usize {
        let server = match self {
            Self::One(server) => server,
            Self::Three(cluster) => cluster.server(cluster.leader().await.unwrap()),
        };
        let report = server.command("mntr").await.unwrap();
        let count = report.lines().find_map(|line| line.strip_prefix("zk_ephemerals_count"));
        count.unwrap().trim().parse().unwrap()
    }
}

async fn as_creator(client: ClientBuilder) -> Client {
    client.default_acl([Acl::creator(Permissions::ALL)]).connect().await.unwrap()
}

/// Whether the server lists a session's ephemeral paths in the transaction that closes it.
async fn logs_ephemerals() -> bool {
    TestServer::shared().await.unwrap().version().await.unwrap() >= (3, 6)
}

fn long(name: &str, bytes: usize) -> String {
    format!("/{name:-<width$}", width = bytes - 1)
}

/// The largest size up to `most` that `attempt` gets through with. Larger ones must be `TooLarge`.
async fn largest(most: usize, mut attempt: impl AsyncFnMut(usize) -> Result<()>) -> usize {
    let mut fits = 0;
    let mut too_large = most + 1;
    while too_large - fits > 1 {
        let size = (fits + too_large) / 2;
        match with_timeout(attempt(size)).await {
            Ok(()) => fits = size,
            Err(error) => {
                assert_eq!(
                    (error.kind(), error.may_have_applied()),
                    (ErrorKind::TooLarge, false),
                    "{error}"
                );
                too_large = size;
            }
        }
    }
    fits
}

async fn count_children(client: &Client, path: &str) -> usize {
    client.exists(path).await.unwrap().map_or(0, |stat| stat.num_children())
}

/// The most shards that a group at `path` may have, which the error for too many names.
async fn find_max_shard_count(client: &Client, path: &str) -> usize {
    let run = Shards::builder(client, path, 10_001).run(async |_| {});
    let message = run.await.unwrap_err().to_string();
    message.split("between 1 and ").nth(1).unwrap().split(';').next().unwrap().parse().unwrap()
}
