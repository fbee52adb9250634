//! The three caches on a private server, while workers come and go, the session expires, and the
//! service restarts during an outage.

#![expect(clippy::disallowed_methods, reason = "an application uses Tokio's timers")]

use std::error::Error;
use std::time::Duration;

use zk_recipes::{Cache, CacheEvent, CacheStatus, Client, Subscription};
use zk_recipes::{NodeCache, PathChildrenCache, TreeCache};
use zk_recipes_testkit::{Proxy, TestServer};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let mut server = TestServer::start().await?;
    let proxy = Proxy::start(server.connect_string()).await?;
    let connect = |hosts: &str| Client::builder(hosts).namespace("shop").connect();
    let admin = connect(server.connect_string()).await?;
    let client = connect(proxy.connect_string()).await?;

    let directory = tempfile::tempdir()?;
    let file = directory.path().join("workers.snapshot");
    let workers =
        |client: &Client| PathChildrenCache::builder(client, "/workers").snapshot_file(&file);

    println!("Three caches start: of /mode, of the children of /workers, and of the whole tree.");
    admin.create("/mode", "open").await?;
    let mut caches = [
        Followed::new("node", NodeCache::builder(&client, "/mode").start().await?),
        Followed::new("children", workers(&client).start().await?),
        Followed::new("tree", TreeCache::builder(&client, "/").start().await?),
    ];
    show(&mut caches, CacheStatus::Live).await?;

    println!("\nTwo workers join.");
    let ada = connect(server.connect_string()).await?;
    ada.create("/workers/ada", "idle").ephemeral().with_parents().await?;
    admin.create("/workers/bob", "idle").ephemeral().await?;
    show(&mut caches, CacheStatus::Live).await?;

    println!("\nOne gets busy, and the other leaves.");
    admin.set("/workers/bob", "busy").await?;
    ada.close().await?;
    show(&mut caches, CacheStatus::Live).await?;

    println!(
        "\nThe connection breaks and the session expires. The caches keep their data, marked stale."
    );
    proxy.expire().await?;
    show(&mut caches, CacheStatus::Stale).await?;

    println!(
        "\nUnseen, the mode changes and a worker is replaced by its namesake. The connection returns."
    );
    admin.set("/mode", "closing").await?;
    admin.delete("/workers/bob").await?;
    admin.create("/workers/bob", "busy").ephemeral().await?;
    proxy.heal();
    show(&mut caches, CacheStatus::Live).await?;

    println!(
        "\nThe service stops, and so does ZooKeeper. The service restarts from its snapshot file."
    );
    client.close().await?;
    server.stop();
    let client = Client::builder(proxy.connect_string()).namespace("shop").build()?;
    let mut caches = [Followed::new("children", workers(&client).start().await?)];
    show(&mut caches, CacheStatus::Stale).await?;
    println!("  children  is {}", caches[0].cache.snapshot().status());

    println!("\nZooKeeper returns. Nothing has changed, so no node is reported again.");
    server.restart().await?;
    show(&mut caches, CacheStatus::Live).await?;
    println!("  children  is {}", caches[0].cache.snapshot().status());
    Ok(client.close().await?)
}

struct Followed {
    name: &'static str,
    cache: Cache,
    events: Subscription,
}

impl Followed {
    fn new(name: &'static str, cache: impl Into<Cache>) -> Self {
        let cache = cache.into();
        Self { name, events: cache.subscribe(), cache }
    }
}

/// Waits until each cache has this status, and prints what it has received.
async fn show(caches: &mut [Followed], status: CacheStatus) -> Result<()> {
    for Followed { name, cache, events } in caches {
        let reached = cache.wait_until(|snapshot| snapshot.status() == status);
        tokio::time::timeout(Duration::from_secs(30), reached).await??;
        if status == CacheStatus::Live {
            cache.sync().await?;
        }
        while let Ok(Some(event)) =
            tokio::time::timeout(Duration::from_millis(50), events.next()).await
        {
            println!("  {name:<9} {}", describe(&event));
        }
    }
    Ok(())
}

fn describe(event: &CacheEvent) -> String {
    let Some(node) = event.node() else { return event.name().to_owned() };
    let data = String::from_utf8_lossy(node.data().unwrap_or_default());
    format!("{:<13} {} {data:?}", event.name(), node.path())
}
