//! What each release has stored is still understood. Each fixture is a copy of the znodes that the release's own
//! build held on a real server, in the order of their creation. Later ones have the recipes of earlier ones too.

use std::pin::pin;

use serde::Deserialize;
use zk_recipes::discovery::Discovery;
use zk_recipes::*;
use zk_recipes_tests::*;

const FIXTURES: [&str; 3] = [
    include_str!("../../fixtures/znodes-v1.jsonl"),
    include_str!("../../fixtures/znodes-v2.jsonl"),
    include_str!("../../fixtures/znodes-v3.jsonl"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    path: String,
    ephemeral: bool,
    version: i32,
    text: String,
    bytes: Vec<u8>,
}

/// A context for each release from this one on. Its `admin` stands for that release's process.
async fn restored_from(version: usize) -> Vec<TestContext> {
    let mut contexts = Vec::new();
    for fixture in &FIXTURES[version - 1..] {
        let context = TestContext::new().await;
        for line in fixture.lines() {
            let Stored { path, ephemeral, version, text, bytes } =
                serde_json::from_str(line).unwrap();
            let data = [text.into_bytes(), bytes].concat();
            let create = context.admin.create(&path, &data);
            if ephemeral { create.ephemeral() } else { create }.await.unwrap();
            for _ in 0..version {
                context.admin.set(&path, &data).await.unwrap();
            }
        }
        contexts.push(context);
    }
    contexts
}

#[tokio::test]
async fn version_1_keeps_its_holds_members_instances_and_items() {
    for TestContext { client, admin, proxy: _proxy, .. } in restored_from(1).await {
        let mutex = Lock::new(&client, "/mutex").unwrap();
        assert_eq!(mutex.holders().await.unwrap()[0].id(), "holder");
        let [read, write] = ["/read", "/write"].map(|at| ReadWriteLock::new(&client, at).unwrap());
        for taken in [mutex, read.write(), write.read()] {
            assert!(taken.try_acquire().await.unwrap().is_none());
        }
        assert!(read.read().try_acquire().await.unwrap().is_some());
        let latch = LeaderLatch::builder(&client, "/latch").start().await.unwrap();
        assert_eq!(latch.leader().await.unwrap().unwrap().id(), "leader");

        let member = GroupMember::join(&client, "/group", "w2", "").await.unwrap();
        assert_eq!(member.members().child("w1").unwrap().data(), Some(&b"idle"[..]));
        let provider = Discovery::new(&client, "/services").unwrap().provider("api").start().await;
        let instance = provider.unwrap().pick().unwrap();
        assert_eq!((instance.address(), instance.port()), (Some("10.0.0.7"), Some(80)));
        assert_eq!(instance.payload(), Some(&serde_json::json!([1, 2])));
        assert_eq!(client.get("/packed").compressed().await.unwrap().0, b"packed text");

        let queue = Queue::new(&client, "/simple").unwrap();
        let free = with_timeout(queue.receive()).await.unwrap();
        assert_eq!(free.data(), b"free");
        admin.close().await.unwrap();
        assert_eq!(with_timeout(queue.receive()).await.unwrap().data(), b"claimed");
        with_timeout(latch.elected()).await.unwrap();
    }
}

#[tokio::test]
async fn version_2_keeps_its_permits_barriers_numbers_shards_and_queues() {
    for TestContext { client, admin, proxy: _proxy, .. } in restored_from(2).await {
        let semaphore = Semaphore::new(&client, "/semaphore", 2).unwrap();
        assert!(semaphore.try_acquire().await.unwrap().is_none());
        let selector = LeaderLatch::builder(&client, "/selector").selector_layout().start().await;
        assert_eq!(selector.unwrap().leader().await.unwrap().unwrap().id(), "leader");
        assert_pending(&mut pin!(Barrier::new(&client, "/barrier").unwrap().lowered())).await;
        assert_eq!(Counter::new(&client, "/counter").unwrap().add(1).await.unwrap(), 259);
        assert_eq!(SharedCount::start(&client, "/count", 0).await.unwrap().get().unwrap(), 258);

        for (path, layout) in [
            ("/distributed", QueueLayout::Distributed),
            ("/priority", QueueLayout::Priority),
            ("/delay", QueueLayout::Delay),
            ("/id", QueueLayout::Id),
            ("/retried", QueueLayout::Simple),
        ] {
            let queue = Queue::builder(&client, path).layout(layout).build().unwrap();
            assert_eq!(with_timeout(queue.take()).await.unwrap(), b"item", "{path}");
        }

        let double = DoubleBarrier::new(&client, "/double", 1).unwrap();
        let (owned, mut shards) = tokio::sync::mpsc::channel(2);
        let job = Shards::builder(&client, "/job", 2).run(async |shard| {
            owned.send(shard.index()).await.unwrap();
            shard.lost().await;
        });
        let mut round = pin!(double.enter());
        let mut job = pin!(job);
        assert_pending(&mut round).await;
        assert_eq!(
            Lock::new(&client, "/job/shards/1").unwrap().holders().await.unwrap()[0].id(),
            "owner"
        );
        admin.close().await.unwrap();
        with_timeout(round).await.unwrap().leave().await.unwrap();
        tokio::select! {
            outcome = &mut job => panic!("{outcome:?}"),
            sum = with_timeout(async { shards.recv().await.unwrap() + shards.recv().await.unwrap() }) => assert_eq!(sum, 1),
        }
    }
}

#[tokio::test]
async fn version_3_keeps_its_dead_letters() {
    for TestContext { client, proxy: _proxy, admin: _admin, .. } in restored_from(3).await {
        let queue = Queue::builder(&client, "/failing").dead_letter("/failed", 1).build().unwrap();
        let letters = queue.dead_letters().await.unwrap();
        assert_eq!(Vec::from_iter(letters.iter().map(DeadLetter::data)), [b"poison"]);
        queue.put_back(&letters[0]).await.unwrap();
        assert_eq!(with_timeout(queue.take()).await.unwrap(), b"poison");
    }
}
