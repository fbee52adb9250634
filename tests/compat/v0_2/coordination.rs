use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use zk_recipes::*;

use super::{MINUTE, Outcome, run};

#[tokio::test]
async fn a_semaphore() -> Outcome {
    run("semaphore", async |client| {
        let semaphore = Semaphore::new(&client, "/s", 3)?.data("me").tolerate_suspension(true);
        let (one, two): (Permit, Permit) =
            (semaphore.acquire().await?, semaphore.acquire_many(2).await?);
        assert!(one.is_held() && one.token() < two.token() && two.count() == 2);
        assert!(semaphore.try_acquire().await?.is_none());
        assert_eq!(semaphore.holders().await?.len(), 3);
        one.transaction([Op::check("/s")]).await?;
        two.release().await?;
        assert!(semaphore.try_acquire_many(2).await?.is_some());
        assert!(semaphore.acquire_timeout(MINUTE).await?.is_some());
        client.close().await?;
        one.lost().await;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn several_locks_and_a_revocation() -> Outcome {
    run("locks", async |client| {
        let both = MultiLock::new(&client, ["/b", "/a"])?;
        let guard: MultiLockGuard = both.acquire().await?;
        guard.transaction([Op::check("/a")]).await?;
        assert!(
            guard.is_held() && guard.guard("/a").is_some() && both.try_acquire().await?.is_none()
        );
        guard.release().await?;
        let lock = Lock::new(&client, "/a")?.data("me");
        assert!(MultiLock::from_locks([lock.clone()])?.acquire_timeout(MINUTE).await?.is_some());

        let shared = Arc::new(lock.acquire().await?);
        let worker = tokio::spawn(async move { shared.revoked().await });
        assert_eq!(lock.participants().await?, lock.holders().await?);
        assert_eq!(lock.revoke().await?[0].id(), "me");
        Ok(worker.await?)
    })
    .await
}

#[tokio::test]
async fn a_selector_and_its_observer() -> Outcome {
    run("leaders", async |client| {
        let observer = LeaderObserver::start(&client, "/e")?;
        observer.ready().await?;
        let mut own = observer.clone();
        let election = LeaderLatch::builder(&client, "/e").id("me").selector_layout();
        let seen = election.run(async move |_term| {
            while own.changed().await?.is_none() {}
            Ok::<_, Error>(own.leader())
        });
        assert_eq!(seen.await??.ok_or("no leader")?.id(), "me");
        observer.close().await;
        assert!(!observer.is_current());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn barriers() -> Outcome {
    run("barriers", async |client| {
        let barrier = Barrier::new(&client, "/b")?;
        barrier.raise().await?;
        tokio::try_join!(barrier.lowered(), barrier.lower())?;
        let double = DoubleBarrier::new(&client, "/d", 2)?;
        let (a, b): (Round, Round) = tokio::try_join!(double.enter(), double.enter())?;
        assert_eq!(a.token(), b.token());
        tokio::try_join!(a.leave(), b.leave_now())?;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn counters_and_shared_values() -> Outcome {
    run("counters", async |client| {
        let counter = Counter::new(&client, "/c")?;
        assert_eq!((counter.add(2).await?, counter.set(5).await?), (2, 2));
        assert!(counter.compare_and_set(5, 6).await? && counter.get().await? == 6);
        let mut count = SharedCount::start(&client, "/n", 1).await?;
        Counter::new_i32(&client, "/n")?.add(1).await?;
        assert!(
            count.changed().await? == 2
                && count.is_current()
                && count.compare_and_set(2, 3).await?
        );
        let value = SharedValue::start_in_background(&client, "/v", "a").await?;
        value.set("b").await?;
        value.close().await;
        assert_eq!(value.get()?, b"b");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn shards() -> Outcome {
    run("shards", async |client| {
        let (owned, mut shards) = mpsc::channel::<Shard>(2);
        let member: ShardsBuilder =
            Shards::builder(&client, "/job", 2).id("me").tolerate_suspension(true);
        let member = tokio::spawn(member.run(async move |shard| drop(owned.send(shard).await)));
        let shard = shards.recv().await.ok_or("no shard")?;
        assert!(shard.index() < 2 && shard.token() > 0 && shard.is_held());
        shard.transaction([Op::check("/job")]).await?;
        member.abort();
        shard.lost().await;

        let started = Notify::new();
        let member = Shards::builder(&client, "/job", 2).grace_period(MINUTE);
        let task = async |shard: Shard| {
            started.notify_one();
            shard.revoked().await;
        };
        Ok(member.run(task).until(started.notified()).await?)
    })
    .await
}

#[tokio::test]
async fn a_ttl_node_on_new_servers() -> Outcome {
    run("ttl", async |client| {
        let node = PersistentNode::builder(&client, "/t", "data").ttl(Duration::from_secs(600));
        node.touch_child("alive").start().await?.close().await?;
        assert_eq!(client.children("/t").await?, ["alive"]);
        Ok(())
    })
    .await
}
