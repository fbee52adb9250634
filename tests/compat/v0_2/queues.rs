use std::time::{Duration, SystemTime};

use zk_recipes::{Queue, QueueBuilder, QueueLayout};

use super::{MINUTE, Outcome, run};

#[tokio::test]
async fn every_layout() -> Outcome {
    run("layouts", async |client| {
        let queue = |path: &str, layout| Queue::builder(&client, path).layout(layout).build();
        let plain = queue("/plain", QueueLayout::Distributed)?;
        plain.put_many(["a", "b"]).await?;
        assert_eq!(plain.take_many(5).await?, [b"a", b"b"]);

        let urgent = queue("/urgent", QueueLayout::Priority)?;
        urgent.put("later").await?;
        urgent.put_with_priority("first", -1).await?;
        assert_eq!(urgent.take().await?, b"first");

        let timed = queue("/timed", QueueLayout::Delay)?;
        timed.put_after("later", MINUTE).await?;
        timed.put_at("now", SystemTime::now()).await?;
        assert_eq!(timed.take().await?, b"now");

        let named = queue("/named", QueueLayout::Id)?;
        named.put_with_id("a", "x").await?;
        assert_eq!(named.receive().await?.id(), Some("x"));
        assert_eq!(named.remove("x").await?, 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn attempts_and_dead_letters() -> Outcome {
    run("attempts", async |client| {
        let jobs: QueueBuilder = Queue::builder(&client, "/jobs").dead_letter("/failed", 2);
        let jobs = jobs.claims_at("/claims").receipts_at("/receipts").build()?;
        jobs.put("job").await?;
        jobs.receive().await?.retry_after(Duration::ZERO).await?;
        assert_eq!(jobs.receive().await?.attempts(), 2);
        Ok(())
    })
    .await
}
