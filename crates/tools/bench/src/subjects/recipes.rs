//! The lock, the semaphore, the counter and the queue of zk-recipes.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use zk_recipes::{Client, Counter, Lock, Queue, Semaphore};

use super::measure_operation_rate;

pub(super) async fn measure_contention(
    hosts: &str,
    recipe: &str,
    sessions: u32,
    operation_count: u32,
) -> Result<Vec<f64>> {
    let clients = try_join_all((0..sessions).map(|_| Client::builder(hosts).connect())).await?;
    let run_worker = async |client: Client, recipe: String, operation_count: u32| {
        let lock = Lock::new(&client, "/lock")?;
        let counter = Counter::new(&client, "/counter")?;
        let semaphore = Semaphore::new(&client, "/semaphore", 3)?;
        for _ in 0..operation_count {
            match &*recipe {
                "lock" => lock.acquire().await?.release().await?,
                "semaphore" => semaphore.acquire().await?.release().await?,
                _ => counter.add(1).await.map(drop)?,
            }
        }
        Ok(())
    };
    let workers =
        clients.iter().map(|client| run_worker(client.clone(), recipe.to_owned(), operation_count));
    let rate = measure_operation_rate(workers.collect(), operation_count).await?;
    try_join_all(clients.iter().map(Client::close)).await?;
    Ok(rate)
}

pub(super) async fn measure_queue(client: &Client, items: u32, rounds: u32) -> Result<Vec<f64>> {
    let queue = Queue::new(client, "/queue")?;
    let started_at = Instant::now();
    for _ in 0..rounds {
        for _ in 0..items {
            queue.put([0; 100]).await?;
        }
        for _ in 0..items {
            ensure!(queue.take().await?.len() == 100, "an item has changed");
        }
    }
    Ok(vec![f64::from(items * rounds) / started_at.elapsed().as_secs_f64()])
}

pub(super) async fn measure_batched_queue(client: &Client, items: usize) -> Result<Vec<f64>> {
    let queue = Queue::new(client, "/queue")?;
    let started_at = Instant::now();
    queue.put_many(vec![[0; 100]; items]).await?;
    let mut remaining_count = items;
    while remaining_count > 0 {
        remaining_count -= queue.take_many(remaining_count).await?.len();
    }
    Ok(vec![items as f64 / started_at.elapsed().as_secs_f64()])
}
