//! Runs the first example of each page of the manual, on the simulator.

/// A module with the page's first block, and a test that may use the world and its client.
macro_rules! page {
    ($module:ident, $page:literal, |$context:ident, $client:ident| $test:block) => {
        mod $module {
            use zk_recipes_tests::*;

            include!(concat!(env!("OUT_DIR"), "/", $page, ".first.rs"));

            #[tokio::test]
            async fn its_example_runs() {
                let $context = TestContext::simulated(|client| client).await;
                let $client = &$context.client;
                with_timeout(async { $test }).await;
            }
        }
    };
}

async fn text(client: &zk_recipes::Client, path: &str) -> String {
    String::from_utf8(client.get(path).await.unwrap().0).unwrap()
}

fn a_second() -> tokio::time::Sleep {
    tokio::time::sleep(std::time::Duration::from_secs(1))
}

page!(barriers, "barriers", |context, client| {
    let waiter = async {
        wait_until(async || context.admin.exists("/maintenance").await.unwrap().is_some()).await;
        wait_for_the_migration(&context.admin).await?;
        context.admin.exists("/maintenance").await
    };
    let ((), barrier) = tokio::try_join!(migrate(client, super::a_second()), waiter).unwrap();
    assert_eq!(barrier, None);
});

page!(building_on_a_cache, "building-on-a-cache", |context, client| {
    context.put(r#"/services/api={"replicas":3}"#).await;
    let began = tokio::time::Instant::now();
    operate(client, super::a_second()).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 1);
});

page!(caches, "caches", |context, client| {
    assert_eq!(price(client).await.unwrap(), "there is no tea");
    context.put("/shop/tea=3").await;
    assert_eq!(price(client).await.unwrap(), "3");
});

page!(coming_from_curator, "coming-from-curator", |context, client| {
    announce(client, b"idle").await.unwrap();
    assert_eq!(super::text(&context.admin, "/workers/w1").await, "idle");
});

page!(configuration, "configuration", |context, client| {
    let change = async {
        super::a_second().await;
        context.put(r#"/limits={"connections":7}"#).await;
    };
    assert_eq!(tokio::join!(follow(client), change).0.unwrap(), 7);
});

page!(counters, "counters", |context, client| {
    assert_eq!(next_order_number(client).await.unwrap(), 1);
    assert_eq!(next_order_number(&context.admin).await.unwrap(), 2);
});

page!(discovery, "discovery", |context, client| {
    context.put("/services/billing/i1={}").await;
    call(client).await.unwrap();
    assert!(context.admin.exists("/services/api").await.unwrap().is_some());
});

page!(leaders_and_shards, "leaders-and-shards", |context, client| {
    context.put("/compacted-by").await;
    compact(client).await.unwrap();
    assert_eq!(super::text(client, "/compacted-by").await, "w1");
});

page!(limits, "limits", |context, client| {
    assert!(store_too_much(client).await);
});

page!(load_contract, "load-contract", |context, client| {
    context.put("/report").await;
    assert_eq!(burst(client).await.unwrap(), 10_000);
});

page!(locks, "locks", |context, client| {
    context.put("/report").await;
    publish(client, async { "17 orders".to_owned() }).await.unwrap();
    assert_eq!(super::text(client, "/report").await, "17 orders");
});

page!(membership, "membership", |context, client| {
    join(client).await.unwrap();
    assert_eq!(context.admin.children("/workers").await.unwrap().len(), 0);
});

page!(operating, "operating", |context, client| {
    let cache = zk_recipes::NodeCache::builder(client, "/mode").start().await.unwrap();
    assert!(health(client, &cache).is_err());
    cache.ready().await.unwrap();
    assert_eq!(health(client, &cache), Ok(()));
    context.cut().await;
    wait_until(async || health(client, &cache).is_err()).await;
});

page!(queues, "queues", |context, client| {
    work(client, super::a_second()).await.unwrap();
    let queue = context.admin.exists("/jobs").await.unwrap().unwrap();
    assert_eq!((queue.cversion(), queue.num_children()), (4, 0));
});

page!(sessions_and_retries, "sessions-and-retries", |context, client| {
    assert_eq!(pause(client).await.unwrap(), b"paused");
});

page!(snapshot_files, "snapshot-files", |context, client| {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("workers");
    context.put("/workers/w1").await;
    let first = workers(client, &file).await.unwrap();
    first.ready().await.unwrap();
    first.close().await;
    context.cut().await;
    assert_eq!(workers(client, &file).await.unwrap().snapshot().len(), 1);
});

page!(write_contract, "write-contract", |context, client| {
    context.put("/report").await;
    publish(client).await.unwrap();
    let (report, ready) = tokio::try_join!(client.get("/report"), client.get("/ready")).unwrap();
    assert!(report.0 == b"17 orders" && report.1.mzxid() < ready.1.czxid());
});
