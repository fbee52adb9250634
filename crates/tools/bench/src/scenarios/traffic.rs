//! The bytes that a cache makes the server send, counted by a proxy.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::{CacheEvent, Client, PathChildrenCache};
use zk_recipes_testkit::{Proxy, TestServer};

use crate::harness::Harness;
use crate::report::report_at_most;

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let server = TestServer::builder().jvm_option("-Xmx1g").config("snapCount", 100_000_000);
    let server = server.start().await?;
    let writer = Client::builder(server.connect_string()).connect().await?;
    let proxy = Proxy::start(server.connect_string()).await?;
    let client = Client::builder(proxy.connect_string()).connect().await?;

    // The large nodes come last in name order, after a long run of small ones.
    create_children(&writer, "/mixed", "a", harness.scaled(20_000), 10).await?;
    create_children(&writer, "/mixed", "z", harness.scaled(200), 900_000).await?;
    PathChildrenCache::builder(&client, "/mixed").start().await?.ready().await?;
    let largest = proxy.traffic().largest_reply() as f64 / 1e6;
    report_at_most("MB in the largest reply, with 20,000 small and 200 large nodes", largest, 32.0);
    report_at_most(
        "connections that this load broke",
        proxy.traffic().connections() as f64 - 1.0,
        0.0,
    );

    let count = harness.scaled(10_000);
    let size = 20_000;
    create_children(&writer, "/unchanged", "n", count, size).await?;
    let cache = PathChildrenCache::builder(&client, "/unchanged").start().await?;
    cache.ready().await?;
    let (_, mut events) = cache.snapshot_and_subscribe();
    let before = proxy.traffic().bytes_received();
    proxy.cut();
    events.next().await;
    proxy.heal();
    while events.next().await.is_some_and(|event| event != CacheEvent::Resynced) {}
    let share = (proxy.traffic().bytes_received() - before) as f64 / (count * size) as f64;
    report_at_most(
        "% of the bytes of 10,000 nodes of 20 KB that a resync moves",
        100.0 * share,
        2.0,
    );
    Ok(())
}

async fn create_children(
    writer: &Client,
    parent: &str,
    prefix: &str,
    count: usize,
    size: usize,
) -> Result<()> {
    let create = |number: usize| {
        writer
            .create(format!("{parent}/{prefix}{number:05}"), vec![0; size])
            .with_parents()
            .into_future()
    };
    Ok(stream::iter(0..count).map(create).buffered(50).try_for_each(async |_| Ok(())).await?)
}
