//! A `PersistentNode` with a TTL, which the server deletes once no client refreshes it.

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

const TTL: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_ttl_node_outlasts_its_ttl_a_deletion_and_a_close_and_then_expires_on_new_servers() {
    let server = TestServer::builder().jvm_option("-Dznode.container.checkIntervalMs=50");
    let server = server.start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    let start_node = async |data: &str| {
        PersistentNode::builder(&context.client, "/t", data).ttl(TTL).start().await.unwrap()
    };
    let node = start_node("1").await;
    context.admin.delete("/t").recursive().await.unwrap();
    wait_until(async || context.admin.exists("/t/touch").await.unwrap().is_some()).await;
    let first = context.admin.exists("/t").await.unwrap().unwrap();
    wait_until(async || context.admin.get("/t/touch").await.unwrap().1.version() >= 4).await;
    node.close().await.unwrap();

    let node = start_node("2").await;
    let (data, stat) = context.admin.get(node.ready().await.unwrap()).await.unwrap();
    assert!(data == b"2" && stat.is_same_node(&first) && stat.ephemeral_owner().is_none());
    drop(node);
    with_timeout(context.admin.wait_until_absent("/t")).await.unwrap();
}

#[tokio::test]
async fn invalid_ttl_options_are_rejected() {
    let context = TestContext::new().await;
    let node = || PersistentNode::builder(&context.client, "/t", "").ttl(TTL);
    for bad in [
        node().protected(),
        node().ttl(Duration::ZERO),
        node().ttl(Duration::MAX),
        node().touch_child("a/b"),
    ] {
        assert_eq!(with_timeout(bad.start()).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}
