//! Reading, changing and following the ensemble's configuration.

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestCluster, TestServer};
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

fn ids(config: &EnsembleConfig) -> Vec<u64> {
    config.servers().iter().map(EnsembleServer::id).collect()
}

/// Removing the leader can lose the reply, and an election can delay the next change.
async fn change(
    admin: &Client,
    change: impl Fn(request::Reconfig) -> request::Reconfig,
    expected: &[u64],
) {
    wait_until(async || {
        let _ = change(admin.reconfig()).await;
        admin.get_config().await.is_ok_and(|config| ids(&config) == expected)
    })
    .await;
}

#[tokio::test]
async fn a_client_follows_its_ensemble_to_three_other_servers_with_its_lock_on_new_servers() {
    let mut cluster = TestCluster::start_reconfigurable().await.unwrap();
    let client = builder(&cluster.connect_string())
        .namespace("app")
        .session_timeout(Duration::from_secs(60));
    let client = client.follow_ensemble(true).connect().await.unwrap();
    let guard =
        Lock::new(&client, "/l").unwrap().tolerate_suspension(true).acquire().await.unwrap();
    let session = client.stats().session();
    let old = client.get_config().await.unwrap();
    assert_eq!(
        (ids(&old), old.servers()[0].client_address().unwrap()),
        (vec![1, 2, 3], cluster.server(0).connect_string().into())
    );

    let mut lines = Vec::new();
    for _ in 0..3 {
        lines.push(cluster.add_server().await.unwrap());
    }
    let admin = builder(&cluster.connect_string()).connect().await.unwrap();
    let add = |reconfig| lines.iter().fold(reconfig, request::Reconfig::add_server);
    let late = add(admin.reconfig()).version(old.version().unwrap() + 1);
    assert_eq!(expect_error(late).await, (ErrorKind::BadVersion, false));
    change(&admin, add, &[1, 2, 3, 4, 5, 6]).await;
    change(&admin, |reconfig| reconfig.remove_server(1), &[2, 3, 4, 5, 6]).await;
    change(&admin, |reconfig| reconfig.servers(&lines), &[4, 5, 6]).await;
    (0..3).for_each(|number| cluster.stop(number));

    let is_new =
        |server: &str| (3..6).any(|number| cluster.server(number).connect_string() == server);
    wait_until(async || client.stats().server().is_some_and(is_new)).await;
    assert_eq!((client.stats().session(), guard.is_held()), (session, true));
    guard.transaction([Op::set("/", "")]).idempotent().await.unwrap();
}

/// CURATOR-578
#[tokio::test]
async fn the_given_hosts_stay_when_the_listed_ones_cannot_be_reached_on_new_servers() {
    let server = TestServer::builder().config("skipACL", "yes").start().await.unwrap();
    let context =
        TestContext::on_hosts(server.connect_string(), |client| client.follow_ensemble(true)).await;
    let [refusing, silent] =
        [Proxy::start(&context.hosts).await.unwrap(), Proxy::start(&context.hosts).await.unwrap()];
    refusing.cut();
    silent.silence();
    let line = |id, proxy: &Proxy| {
        format!("server.{id}=127.0.0.1:1:2:participant;{}\n", proxy.connect_string())
    };
    let root = builder(&context.hosts).connect().await.unwrap();
    announce(&root, &context.client, &(line(1, &refusing) + &line(2, &silent))).await;

    context.cut().await;
    wait_until(async || silent.traffic().connections() > 0).await;
    context.heal().await;
    let stats = context.client.stats();
    assert_eq!((stats.server(), stats.lost_sessions()), (Some(context.proxy.connect_string()), 0));
}

#[tokio::test]
async fn a_standalone_server_can_be_followed_and_refuses_to_be_reconfigured() {
    let context = TestContext::with_options(|client| client.follow_ensemble(true)).await;
    context.expire().await;
    context.heal().await;
    let client = &context.client;
    match client.get_config().await {
        Ok(config) => assert!(config.servers().is_empty()),
        Err(error) => assert!(error.kind() == ErrorKind::NoNode && is_old_server().await),
    }
    assert!(!client.reconfig().remove_server(1).await.unwrap_err().may_have_applied());
    for senseless in [client.reconfig(), client.reconfig().servers(["x"]).remove_server(1)] {
        assert_eq!(expect_error(senseless).await, (ErrorKind::InvalidArgument, false));
    }
    client.close().await.unwrap();
}

/// A server whose configuration can be written, with a client that follows it.
async fn followed() -> (TestServer, TestContext, Client) {
    let server = TestServer::builder().config("skipACL", "yes").start().await.unwrap();
    let options = |client: ClientBuilder| {
        client.follow_ensemble(true).session_timeout(Duration::from_secs(6))
    };
    let context = TestContext::on_hosts(server.connect_string(), options).await;
    let root = builder(&context.hosts).connect().await.unwrap();
    (server, context, root)
}

/// Writes the configuration, and waits until the client has read it.
async fn announce(root: &Client, client: &Client, lines: &str) {
    root.set("/zookeeper/config", lines).await.unwrap();
    for _ in 0..5 {
        client.sync().await.unwrap();
    }
}

/// zookeeper-docker 118
#[tokio::test]
async fn an_unrelated_server_at_a_listed_address_gets_no_write_on_new_servers() {
    let (_server, context, root) = followed().await;
    let unrelated = TestServer::shared().await.unwrap().connect_string();
    let [wildcard, loopback] =
        [Proxy::start(unrelated).await.unwrap(), Proxy::start(unrelated).await.unwrap()];
    let wildcard_line =
        wildcard.connect_string().replace("127.0.0.1", "server.1=0.0.0.0:1:2;0.0.0.0");
    let lines = format!("{wildcard_line}\nserver.2=localhost:1:2;{}", loopback.connect_string());
    announce(&root, &context.client, &lines).await;

    let says = async |cause: &str| {
        let has_it = |error: &Error| error.to_string().contains(cause);
        wait_until(async || context.client.stats().last_error().is_some_and(has_it)).await;
    };
    context.cut().await;
    says("does not know the session").await;
    context.heal().await;
    assert_eq!(context.client.stats().lost_sessions(), 0);

    context.cut().await;
    says("not of this ensemble").await;
    assert_eq!(context.client.state(), ConnectionState::Lost);
    context.heal().await;
    context.client.create("/written", "").await.unwrap();
    assert!(context.admin.exists("/written").await.unwrap().is_some());
    assert_eq!(wildcard.traffic().connections(), 0);
}

#[tokio::test]
async fn a_listed_host_comes_after_the_given_ones_and_stays_until_another_serves_on_new_servers() {
    let (_server, context, root) = followed().await;
    let [listed, dead] =
        [Proxy::start(&context.hosts).await.unwrap(), Proxy::start(&context.hosts).await.unwrap()];
    let line = |proxy: &Proxy| format!("server.1=localhost:1:2;{}", proxy.connect_string());
    let is_on = async |proxy: &Proxy| {
        wait_until(async || context.client.stats().server() == Some(proxy.connect_string())).await;
    };
    dead.cut();
    announce(&root, &context.client, &line(&listed)).await;
    // The given host is cut off, so the new session is on the listed one.
    context.proxy.expire().await.unwrap();
    is_on(&listed).await;
    assert_eq!(context.client.stats().lost_sessions(), 1);

    let reconnects = context.client.stats().reconnects();
    announce(&root, &context.client, &line(&dead)).await;
    assert_eq!(context.client.stats().reconnects(), reconnects);
    listed.cut();
    wait_for_state(&context.client, ConnectionState::Suspended).await;
    listed.heal();
    is_on(&listed).await;
}
