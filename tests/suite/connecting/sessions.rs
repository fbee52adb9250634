//! Connecting, reconnecting, sessions and closing.

use std::time::Duration;

use zk_recipes::ConnectionState::*;
use zk_recipes::retry::Never;
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestCluster, TestServer};
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

async fn expect(changes: &mut StateChanges, states: &[ConnectionState]) {
    for state in states {
        assert_eq!(with_timeout(changes.next()).await, Some(*state), "of {states:?}");
    }
}

#[tokio::test]
async fn bad_options_are_named_before_anything_is_sent() {
    let context = TestContext::new().await;
    let before = context.proxy.traffic();
    let good = || builder(context.proxy.connect_string());
    for (client, cause) in [
        (builder("a:b"), "connect string"),
        (good().namespace("a//b"), "namespace \"a//b\""),
        (good().namespace("../up"), "namespace \"../up\""),
        (good().session_timeout(Duration::ZERO), "session timeout"),
        (good().session_timeout(Duration::MAX), "session timeout"),
        (good().connection_timeout(Duration::ZERO), "connection timeout"),
        (good().default_acl([]), "default ACL"),
    ] {
        let error = client.connect().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause),
            "{error}"
        );
    }
    let error = context.client.create("/a/", "").await.unwrap_err();
    assert_eq!(error.to_string(), "cannot create \"/a/\": the path must not end with a slash");
    assert_eq!(context.proxy.traffic(), before);
}

#[tokio::test]
async fn unreachable_servers_are_named_each_with_its_cause() {
    let mut server = TestServer::start().await.unwrap();
    let silent = Proxy::start(server.connect_string()).await.unwrap();
    let closing = Proxy::start(server.connect_string()).await.unwrap();
    let stopped = Proxy::start(server.connect_string()).await.unwrap().connect_string().to_owned();
    silent.silence();
    closing.cut();
    let hosts = [silent.connect_string(), closing.connect_string(), &stopped].join(", ");
    let error = builder(&hosts).connection_timeout(3 * SECOND).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionLoss);
    for cause in [
        format!("{} (no answer", silent.connect_string()),
        format!("{} (the server accepts connections, but", closing.connect_string()),
        format!("{stopped} (Connection refused"),
    ] {
        assert!(error.to_string().contains(&cause), "{error}");
    }
    // One good host among them is enough.
    builder(&format!("{hosts},{}", server.connect_string())).connect().await.unwrap();
    server.stop();
}

#[tokio::test]
async fn a_chroot_and_namespaces_nest_and_are_made_by_the_first_write() {
    let context = TestContext::new().await;
    let port = context.hosts.rsplit(':').next().unwrap();
    let hosts =
        format!(" localhost:{port}, [::ffff:127.0.0.1]:{port}{}/chroot", context.admin.namespace());
    let outer = builder(&hosts).namespace("a/b").connect().await.unwrap();
    let inner = outer.namespaced("/c/").unwrap();
    assert_eq!(inner.exists("/").await.unwrap(), None);
    assert_eq!(context.admin.children("/").await.unwrap(), [""; 0]);
    assert_eq!(inner.create_sequential("/", "1").await.unwrap().path(), "/0000000000");
    assert_eq!(context.admin.get("/chroot/a/b/c/0000000000").await.unwrap().0, b"1");
    assert_eq!(inner.create("/x/y", "").await.unwrap_err().kind(), ErrorKind::NoNode);
    outer.namespaced("d").unwrap().set("/", "2").await.unwrap();
    outer.namespaced("e").unwrap().transaction([Op::set("/", "")]).await.unwrap();
    assert_eq!(outer.children("/").await.unwrap(), ["c", "d", "e"]);
    assert_eq!(inner.session().await.unwrap().id(), outer.session().await.unwrap().id());
}

#[tokio::test]
async fn states_follow_a_cut_an_expiry_and_the_close() {
    let context = TestContext::new().await;
    let mut changes = context.client.state_changes();
    let first = context.client.session().await.unwrap();
    context.cut().await;
    context.heal().await;
    first.create("/mine", "").ephemeral().await.unwrap();
    context.expire().await;
    context.heal().await;
    with_timeout(first.ended()).await;
    assert_eq!(first.create("/more", "").await.unwrap_err().kind(), ErrorKind::SessionExpired);
    assert_eq!(context.client.children("/").await.unwrap(), [""; 0]);
    context.client.close().await.unwrap();
    expect(
        &mut changes,
        &[Connected, Suspended, Reconnected, Suspended, Lost, Reconnected, Closed],
    )
    .await;
    assert_eq!(changes.next().await, None);
    assert_eq!(context.client.get("/").await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_silent_link_is_suspended_and_then_given_up() {
    let context = TestContext::simulated(|client| client.session_timeout(3 * SECOND)).await;
    let mut changes = context.client.state_changes();
    context.proxy.silence();
    expect(&mut changes, &[Connected, Suspended, Lost]).await;
    context.proxy.heal();
    expect(&mut changes, &[Reconnected]).await;
}

#[tokio::test]
async fn a_session_that_was_given_up_is_closed_when_its_server_returns() {
    let mut server = TestServer::start().await.unwrap();
    let context =
        TestContext::on_hosts(server.connect_string(), |client| client.session_timeout(4 * SECOND))
            .await;
    context.client.create("/mine", "").ephemeral().await.unwrap();
    server.stop();
    wait_for_state(&context.client, Lost).await;
    server.restart().await.unwrap();
    // `close` waits for the sessions that were given up too, and the server's own expiry is later.
    context.client.close().await.unwrap();
    assert_eq!(context.admin.exists("/mine").await.unwrap(), None);
}

#[tokio::test]
async fn closing_removes_ephemerals_or_says_that_it_could_not() {
    let context = TestContext::new().await;
    let (cut_off, proxy) = context.connect_another(|client| client).await;
    let (dropped, _proxy) =
        context.connect_another(|client| client.session_timeout(60 * SECOND)).await;
    for (client, path) in [(&context.client, "/closed"), (&cut_off, "/cut"), (&dropped, "/dropped")]
    {
        client.create(path, "").ephemeral().await.unwrap();
    }
    let cache = NodeCache::builder(&dropped, "/dropped").start().await.unwrap();
    let mut changes = dropped.state_changes();
    drop(dropped);
    cache.sync().await.unwrap();
    drop(cache);
    expect(&mut changes, &[Connected, Closed]).await;
    wait_until(async || context.admin.exists("/dropped").await.unwrap().is_none()).await;

    context.client.close().await.unwrap();
    assert_eq!(context.admin.exists("/closed").await.unwrap(), None);
    proxy.cut();
    assert_eq!(with_timeout(cut_off.close()).await.unwrap_err().kind(), ErrorKind::ConnectionLoss);
    assert_eq!(context.admin.children("/").await.unwrap(), ["cut"]);
}

#[tokio::test]
async fn a_client_that_has_reconnected_to_clean_up_stays_closed() {
    let context = TestContext::simulated(|client| client.session_timeout(4 * SECOND)).await;
    let guard = Lock::new(&context.client, "/lock").unwrap().acquire().await.unwrap();
    context.cut().await;
    drop(guard);
    let heal = async {
        wait_for_state(&context.client, Closed).await;
        context.proxy.heal();
    };
    tokio::join!(context.client.close(), heal).0.unwrap();
    // A connection that has not been served for half the timeout counts as suspended.
    tokio::time::sleep(2 * SECOND + SECOND / 10).await;
    assert_eq!((context.client.state(), context.client.stats().state()), (Closed, Closed));
}

#[tokio::test]
async fn a_hundred_cuts_in_a_row_lose_neither_the_session_nor_an_event() {
    let context =
        TestContext::with_options(|client| client.session_timeout(4 * SECOND).retry_policy(Never))
            .await;
    let session = context.client.session().await.unwrap();
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    for round in 0..100 {
        context.cut().await;
        context.heal().await;
        context.put(&format!("/a={round}")).await;
        with_timeout(
            cache.wait_until(|snapshot| format_snapshot(snapshot) == format!("/a={round}")),
        )
        .await
        .unwrap();
    }
    assert!(!session.has_ended());
}

/// zookeeper-async 9
#[tokio::test]
async fn attempts_back_off_and_leak_nothing_while_connections_are_closed_at_once() {
    // Descriptors are counted for the whole process, so this needs one of its own.
    if std::env::var_os("IS_CHILD").is_none() {
        let name =
            "connection::attempts_back_off_and_leak_nothing_while_connections_are_closed_at_once";
        let output = crate::operating::testkit::create_child_test_command(name).output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let context = TestContext::new().await;
    let descriptors = || std::fs::read_dir("/dev/fd").unwrap().count();
    let before = descriptors();
    let began = std::time::Instant::now();
    context.cut().await;
    // Each attempt is two connections: the raw client's, and one that looks for the cause.
    wait_until(async || context.proxy.traffic().connections() > 2 * 14).await;
    assert!(began.elapsed() > SECOND / 2, "14 attempts took {:?}", began.elapsed());
    context.heal().await;
    wait_until(async || descriptors() <= before).await;
}

/// bookkeeper-rust
#[tokio::test]
async fn a_blocked_runtime_does_not_cost_the_session() {
    let context = TestContext::on_real_server(|client| client.session_timeout(4 * SECOND)).await;
    let session = context.client.session().await.unwrap();
    session.create("/mine", "").ephemeral().await.unwrap();
    std::thread::sleep(2 * session.timeout());
    assert_eq!(
        session.exists("/mine").await.unwrap().unwrap().ephemeral_owner(),
        Some(session.id())
    );
}

#[tokio::test]
async fn new_hosts_take_over_the_session() {
    let context = TestContext::new().await;
    let session = context.client.session().await.unwrap();
    let other = Proxy::start(&context.hosts).await.unwrap();
    let mut changes = context.client.state_changes();
    for bad in ["", "a:1/other-chroot"] {
        assert_eq!(context.client.set_hosts(bad).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    context.client.set_hosts(other.connect_string()).unwrap();
    expect(&mut changes, &[Connected, Suspended, Reconnected]).await;
    session.create("/a", "").await.unwrap();
    assert_eq!((context.proxy.traffic().writes(), other.traffic().writes()), (0, 1));
}

#[tokio::test]
async fn a_read_only_server_serves_reads_and_is_left_when_a_writable_one_can_be_reached() {
    let settings = TestServer::builder().jvm_option("-Dreadonlymode.enabled=true");
    // Without these, a read-only 3.8 never answers a request for a session.
    let settings =
        settings.config("localSessionsEnabled", true).config("localSessionsUpgradingEnabled", true);
    let mut cluster = TestCluster::start_with(settings).await.unwrap();
    let options = |client: ClientBuilder| client.allow_read_only(true).session_timeout(4 * SECOND);
    // The writable server is not of this ensemble: one that rejoins after read-only mode can lose its data
    // (ZOOKEEPER-3526).
    let writable =
        Proxy::start(TestServer::shared().await.unwrap().connect_string()).await.unwrap();
    writable.cut();
    let hosts = format!("{},{}", cluster.connect_string(), writable.connect_string());
    let context = TestContext::on_hosts(&hosts, options).await;
    context.put("/a=1").await;
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    cache.sync().await.unwrap();
    let survivor = cluster.leader().await.unwrap();
    let others = [1, 2].map(|step| (survivor + step) % 3);
    others.into_iter().for_each(|server| cluster.stop(server));

    wait_for_state(&context.client, ReadOnly).await;
    assert_eq!(context.client.get("/a").await.unwrap().0, b"1");
    // A delete that waits for a writable server holds up no other write.
    context.client.delete("/a/none").detach();
    assert_eq!(
        with_timeout(context.client.set("/a", "2")).await.unwrap_err().kind(),
        ErrorKind::ReadOnly
    );
    assert_eq!(with_timeout(cache.sync()).await.unwrap_err().kind(), ErrorKind::ConnectionLoss);
    assert_eq!(
        (cache.snapshot().status(), format_snapshot(&cache.snapshot())),
        (CacheStatus::Stale, "/a=1".into())
    );

    let latch = LeaderLatch::builder(&context.client, "/e").start().await.unwrap();
    let node = PersistentNode::builder(&context.client, "/n", "").start().await.unwrap();

    writable.heal();
    with_timeout(latch.elected()).await.unwrap();
    with_timeout(node.ready()).await.unwrap();
    context.client.create("/a", "2").await.unwrap();
    with_timeout(cache.wait_until(|snapshot| format_snapshot(snapshot) == "/a=2")).await.unwrap();
}
