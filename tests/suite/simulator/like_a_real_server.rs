//! What takes time or breaks a connection, which the random requests of `agreement` leave out. Each
//! body runs on a real server and on the simulator.

use std::time::Duration;

use zk_recipes::retry::Never;
use zk_recipes::*;
use zk_recipes_testkit::{Simulator, TestServer, ZooKeeper};
use zk_recipes_tests::*;

const REAPING: Duration = Duration::from_millis(100);

async fn on_both(body: impl AsyncFn(&dyn ZooKeeper)) {
    let reaping = format!("-Dznode.container.checkIntervalMs={}", REAPING.as_millis());
    body(&TestServer::builder().jvm_option(reaping).start().await.unwrap()).await;
    tokio::time::pause();
    body(&Simulator::builder(1).reap_interval(REAPING).start()).await;
}

#[tokio::test]
async fn used_containers_and_old_ttl_nodes_are_reaped_on_new_servers() {
    on_both(async |zookeeper| {
        let client = zookeeper.client().connect().await.unwrap();
        for path in ["/unused", "/used"] {
            client.create(path, "").container().await.unwrap();
        }
        client.create("/young", "").ttl(Duration::from_secs(3600)).await.unwrap();
        client.create("/used/old", "").ttl(3 * REAPING).await.unwrap();
        with_timeout(client.wait_until_absent("/used")).await.unwrap();
        assert_eq!(client.children("/").await.unwrap(), ["unused", "young", "zookeeper"]);
    })
    .await;
}

#[tokio::test]
async fn limits_and_credentials_are_treated_alike() {
    on_both(async |zookeeper| {
        let client = zookeeper
            .client()
            .max_request_size(2 << 20)
            .retry_policy(Never)
            .connect()
            .await
            .unwrap();
        let session = client.session().await.unwrap();
        client.create("/fits", vec![0; 1_048_000]).await.unwrap();
        let error = client.create("/large", vec![0; 1 << 20]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionLoss);
        assert_eq!(session.exists("/large").await.unwrap(), None);

        for (asked, granted) in [(1, 400), (600_000, 60_000)] {
            let client = zookeeper.client().session_timeout(Duration::from_millis(asked)).connect();
            assert_eq!(
                client.await.unwrap().session().await.unwrap().timeout().as_millis(),
                granted
            );
        }
        let refused = zookeeper.client().auth("unknown", "x").connect().await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::AuthFailed);
    })
    .await;
}

#[tokio::test]
async fn a_proxy_has_the_same_verbs() {
    on_both(async |zookeeper| {
        let link = zookeeper.start_proxy().unwrap();
        let other = zookeeper.client().connect().await.unwrap();
        assert!(link.expire().await.is_err());
        link.heal();
        let client = link.client().connect().await.unwrap();
        let exists = async |path| other.exists(path).await.unwrap().is_some();

        link.hold_requests();
        let mut create = client.create("/held", "").ephemeral().into_future();
        assert_pending(&mut create).await;
        assert!(!exists("/held").await);
        link.release();
        create.await.unwrap();

        link.hold_replies();
        let mut create = client.create("/answered-late", "").into_future();
        assert_pending(&mut create).await;
        wait_until(async || exists("/answered-late").await).await;
        link.release();
        create.await.unwrap();

        let before = link.traffic();
        link.throttle_next(2);
        client.set("/held", "1").await.unwrap();
        assert_eq!((link.traffic().throttled(), link.traffic().writes()), (2, before.writes() + 1));

        let lost = link.lose_next_reply();
        assert!(
            client.create("/lost", "").retry_policy(Never).await.unwrap_err().may_have_applied()
        );
        with_timeout(lost).await;
        assert!(exists("/lost").await);

        // A heal also ends a loss that is under way.
        link.heal();
        client.sync().await.unwrap();
        link.hold_replies();
        drop(link.lose_next_reply());
        let mut create = client.create("/healed", "").ephemeral().into_future();
        assert_pending(&mut create).await;
        wait_until(async || exists("/healed").await).await;
        link.heal();
        create.await.unwrap();

        link.expire().await.unwrap();
        assert!(!exists("/held").await);
        let mut states = client.state_changes();
        link.heal();
        while with_timeout(states.next()).await != Some(ConnectionState::Lost) {}
    })
    .await;
}
