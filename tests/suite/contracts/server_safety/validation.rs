//! Writes of ordinary size that a server accepts, and then stops on.

use super::*;
use crate::client::operations::expect_error;

#[tokio::test]
async fn line_10_a_tree_gets_no_deeper_than_a_server_can_start_with() {
    let mut servers = Servers::one().await;
    let client = servers.creator().await;
    let create =
        async |depth: usize| client.create("/a".repeat(depth), "").with_parents().await.map(drop);
    assert_eq!(largest(8191, create).await, 1000);
    assert!(servers.restart(client).await.exists("/a".repeat(1000)).await.unwrap().is_some());
}

#[tokio::test]
async fn line_10_a_quota_that_a_server_cannot_read_is_refused() {
    let mut servers = Servers::one().await;
    let client = servers.creator().await;
    let refused = (ErrorKind::InvalidArgument, false);
    let good = "count=5,bytes=-1";
    assert_eq!(
        expect_error(client.create("/zookeeper/quota/zookeeper_limits", good)).await,
        refused
    );
    client.create("/a", "").await.unwrap();
    for node in ["/zookeeper/quota/a/zookeeper_limits", "/zookeeper/quota/a/zookeeper_stats"] {
        client.create(node, good).with_parents().await.unwrap();
        for data in ["", "count=five,bytes=-1", "count=5", "count=5,bytes=1=;countHardLimit=x"] {
            assert_eq!(expect_error(client.set(node, data)).await, refused);
            assert_eq!(expect_error(client.transaction([Op::set(node, data)])).await, refused);
        }
    }
    client.create("/a/b", "").await.unwrap();
    assert_eq!(count_children(&servers.restart(client).await, "/a").await, 1);
}

/// On such a delete, a server takes the parent's path for one below `/zookeeper/quota`.
#[tokio::test]
async fn line_10_quota_node_outside_the_quota_tree_is_refused() {
    let mut servers = Servers::one().await;
    let client = servers.creator().await;
    let refused = (ErrorKind::InvalidArgument, false);
    for parent in ["/zookeeper", "/zookeeper/a", "/zookeeper-apps", "/zookeeper/quotas"] {
        let path = format!("{parent}/zookeeper_limits");
        client.ensure_path(parent).await.unwrap();
        assert_eq!(expect_error(client.create(&path, "")).await, refused, "{path}");
        assert_eq!(expect_error(client.create(&path, "").ephemeral()).await, refused, "{path}");
        assert_eq!(
            expect_error(client.ensure_path(format!("{path}/child"))).await.0,
            refused.0,
            "{path}"
        );
        assert_eq!(expect_error(client.delete(&path)).await, refused, "{path}");
        assert_eq!(expect_error(client.transaction([Op::delete(&path)])).await, refused, "{path}");
    }
    client.create("/apps/zookeeper_limits", "").with_parents().await.unwrap();
    client.delete("/apps/zookeeper_limits").await.unwrap();
    assert!(servers.restart(client).await.exists("/apps").await.unwrap().is_some());
}
