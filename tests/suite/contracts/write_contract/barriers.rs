//! Line 5: a barrier is a barrier.

use zk_recipes::*;

use super::*;

/// A busy leader misses a write only a few times in a thousand, so this checks the cause: each of
/// these is ordered by the quorum like a write, and so uses up a zxid.
#[tokio::test]
async fn line_5_sync_and_the_recipes_that_need_it_go_through_the_quorum() {
    let server = zk_recipes_testkit::TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/a").await;
    let client = &context.client;
    let barrier = Barrier::new(client, "/b").unwrap();
    let counter = Counter::new(client, "/n").unwrap();
    let queue = Queue::builder(client, "/jobs").layout(QueueLayout::Id).build().unwrap();
    let calls = [
        ("sync", client.sync().into_future().boxed()),
        ("lowered", barrier.lowered().boxed()),
        ("lower", barrier.lower().boxed()),
        ("get", counter.get().map(|got| got.map(drop)).boxed()),
        ("remove", queue.remove("id").map(|removed| removed.map(drop)).boxed()),
    ];
    for (name, call) in calls {
        let before = context.admin.set("/a", "").await.unwrap().mzxid();
        call.await.unwrap();
        assert!(context.admin.set("/a", "").await.unwrap().mzxid() > before + 1, "{name}");
    }
    assert_eq!(context.proxy.traffic().writes(), 0);
}

#[tokio::test]
async fn line_5_sync_needs_no_rights() {
    let server = zk_recipes_testkit::TestServer::start().await.unwrap();
    let client = builder(server.connect_string()).connect().await.unwrap();
    client.set_acl("/", [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
    with_timeout(client.sync()).await.unwrap();
}
