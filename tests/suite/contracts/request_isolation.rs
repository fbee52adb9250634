//! Request isolation: a server's error for one request or one watch fails that operation alone.

use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

const SYSTEM_ERROR: i32 = -1;
const OPERATION_TIMEOUT: i32 = -7;
const BAD_ARGUMENTS: i32 = -8;
const REQUEST_TIMEOUT: i32 = -122;

/// A lock and a cache that share the connection with the failing operation.
struct OtherRecipes {
    guard: LockGuard,
    cache: NodeCache,
}

impl OtherRecipes {
    async fn start(client: &Client) -> Self {
        let guard = Lock::new(client, "/lock").unwrap().acquire().await.unwrap();
        let cache = NodeCache::builder(client, "/other").start().await.unwrap();
        cache.ready().await.unwrap();
        Self { guard, cache }
    }

    async fn assert_unaffected(&self, client: &Client) {
        client.create("/other", "marker").await.unwrap();
        with_timeout(
            self.cache.wait_until(|snapshot| format_snapshot(snapshot) == "/other=marker"),
        )
        .await
        .unwrap();
        assert_eq!(client.stats().reconnects(), 0, "{:?}", client.stats().last_error());
        assert!(self.guard.is_held());
    }
}

async fn connect_through_error_proxy() -> (TestContext, ErrorProxy, Client) {
    let context = TestContext::on_real_server(|client| client).await;
    let proxy = ErrorProxy::start(&context.hosts).await;
    let client = builder(proxy.connect_string()).namespace(context.admin.namespace());
    let client = client.connect().await.unwrap();
    (context, proxy, client)
}

/// Fails at the first reconnect, so that a reconnect loop does not run until the test's timeout.
async fn without_reconnect<T>(client: &Client, operation: impl IntoFuture<Output = T>) -> T {
    tokio::select! {
        output = with_timeout(operation) => output,
        () = wait_for_state(client, ConnectionState::Suspended) => panic!("{:?}", client.stats().last_error()),
    }
}

async fn create_children(context: &TestContext, count: usize) -> Vec<String> {
    let paths: Vec<_> = (0..count).map(|index| format!("/parent/{index}")).collect();
    context.put("/parent").await;
    populate(&context.admin, paths.clone(), b"data").await;
    paths
}

async fn assert_batched_reads_succeed(client: &Client, paths: &[String]) {
    let cache = TreeCache::builder(client, "/parent").start().await.unwrap();
    without_reconnect(client, cache.ready()).await.unwrap();
    let snapshot = cache.snapshot();
    for path in paths {
        assert_eq!(snapshot.get(path).and_then(Znode::data), Some(&b"data"[..]), "{path}");
    }
    let nodes = without_reconnect(client, client.get_many(paths)).await.unwrap();
    assert_eq!(nodes.iter().flatten().filter(|(data, _)| data == b"data").count(), paths.len());
}

/// ZooKeeper 3.8.8, 3.9.7 and 3.10 refuse a multi-read whose reply is over 64 MiB.
#[tokio::test]
async fn listing_over_the_multi_read_size_limit_loads_without_a_reconnect() {
    const CHILD_COUNT: usize = 70_000;
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    let small_paths = create_children(&context, 2000).await;
    context.put("/large").await;
    populate(&context.admin, (0..CHILD_COUNT).map(|index| format!("/large/{index:01000}")), b"")
        .await;
    // The server sends nothing while it builds each reply, which takes seconds on a busy machine.
    let client =
        context.direct_builder().session_timeout(Duration::from_secs(60)).connect().await.unwrap();
    let others = OtherRecipes::start(&client).await;

    let cache = PathChildrenCache::builder(&client, "/large").names_only().start().await.unwrap();
    without_reconnect(&client, cache.ready()).await.unwrap();

    assert_eq!(cache.snapshot().len(), CHILD_COUNT);
    assert_batched_reads_succeed(&client, &small_paths).await;
    others.assert_unaffected(&client).await;
}

#[tokio::test]
async fn batches_over_the_multi_read_operation_limit_are_split() {
    for max_operations in [100, 1] {
        let option = format!("-Dzookeeper.multiRead.maxOps={max_operations}");
        let server = TestServer::builder().jvm_option(option).start().await.unwrap();
        let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
        let paths = create_children(&context, 2000).await;
        let others = OtherRecipes::start(&context.client).await;

        assert_batched_reads_succeed(&context.client, &paths).await;
        // The limit is unknown again on another client's connection, where `get_many` meets it first.
        let (client, _proxy) = context.connect_another(|client| client).await;
        let calls = try_join_all((0..10).map(|_| client.get_many(&paths).into_future()));
        let results = without_reconnect(&client, calls).await.unwrap();

        assert!(results.iter().flatten().all(Option::is_some));
        others.assert_unaffected(&context.client).await;
    }
}

#[tokio::test]
async fn refused_multi_reads_fall_back_to_plain_reads_and_are_not_repeated_from_3_6() {
    let (context, proxy, client) = connect_through_error_proxy().await;
    let paths = create_children(&context, 500).await;
    let others = OtherRecipes::start(&client).await;
    proxy.inject_error(Opcode::MultiRead, "/parent", BAD_ARGUMENTS);

    assert_batched_reads_succeed(&client, &paths).await;
    let error_count = proxy.error_count();
    assert_batched_reads_succeed(&client, &paths).await;

    assert!(error_count > 0);
    assert_eq!(proxy.error_count(), error_count);
    others.assert_unaffected(&client).await;
}

#[tokio::test]
async fn one_refused_read_does_not_disable_batching_for_other_paths_from_3_6() {
    let server = TestServer::shared().await.unwrap();
    let error_proxy = ErrorProxy::start(server.connect_string()).await;
    let context = TestContext::on_hosts(error_proxy.connect_string(), |client| client).await;
    let paths = create_children(&context, 2000).await;
    error_proxy.inject_error(Opcode::MultiRead, "/parent/1234", BAD_ARGUMENTS);
    assert!(context.client.get_many(&paths).await.unwrap().iter().all(Option::is_some));

    let requests_before = context.proxy.traffic().requests();
    context.client.get_many(&paths).await.unwrap();

    let request_count = context.proxy.traffic().requests() - requests_before;
    assert!(request_count < 30, "{request_count} requests for 2,000 nodes");
}

#[tokio::test]
async fn refused_watch_fails_only_its_subscription_with_persistent_watches() {
    let (context, proxy, client) = connect_through_error_proxy().await;
    let others = OtherRecipes::start(&client).await;
    context.put("/refused").await;
    proxy.inject_error(Opcode::AddWatch, "/refused", SYSTEM_ERROR);

    let cache = TreeCache::builder(&client, "/refused").start().await.unwrap();
    let cache_error = without_reconnect(&client, cache.ready()).await.unwrap_err();
    let watch_error = without_reconnect(&client, client.watch("/refused")).await.unwrap_err();

    for error in [cache_error, watch_error] {
        assert_eq!(error.path(), Some("/refused"));
        assert!(error.to_string().contains("SYSTEMERROR (-1)"), "{error}");
    }
    assert_eq!(proxy.error_count(), 2);
    proxy.clear_errors();
    let cache = TreeCache::builder(&client, "/refused").start().await.unwrap();
    with_timeout(cache.ready()).await.unwrap();
    others.assert_unaffected(&client).await;
}

#[tokio::test]
async fn refused_recursive_watch_keeps_the_existing_watch_with_persistent_watches() {
    let (context, proxy, client) = connect_through_error_proxy().await;
    let node_cache = NodeCache::builder(&client, "/shared").start().await.unwrap();
    node_cache.ready().await.unwrap();
    proxy.inject_error(Opcode::AddWatch, "/shared", SYSTEM_ERROR);

    let tree_cache = TreeCache::builder(&client, "/shared").start().await.unwrap();
    assert!(without_reconnect(&client, tree_cache.ready()).await.is_err());

    context.put("/shared=1").await;
    with_timeout(node_cache.wait_until(|snapshot| format_snapshot(snapshot) == "/shared=1"))
        .await
        .unwrap();
}

#[tokio::test]
async fn refused_watch_of_a_child_stops_only_its_cache_with_persistent_watches() {
    let (context, proxy, client) = connect_through_error_proxy().await;
    let others = OtherRecipes::start(&client).await;
    context.put("/parent/allowed /parent/refused").await;
    proxy.inject_error(Opcode::AddWatch, "/parent/refused", SYSTEM_ERROR);

    let cache = PathChildrenCache::builder(&client, "/parent").watch_each_node(true);
    let cache = cache.start().await.unwrap();
    let error = without_reconnect(&client, cache.ready()).await.unwrap_err();

    assert!(error.to_string().contains("/parent/refused"), "{error}");
    others.assert_unaffected(&client).await;
}

#[tokio::test]
async fn queue_watches_again_after_a_refused_watch_with_persistent_watches() {
    let (_world, proxy, client) = connect_through_error_proxy().await;
    let queue = Queue::new(&client, "/queue").unwrap();
    queue.put("item").await.unwrap();
    // Only one of the queue's watches is refused, so no refusal is in flight after the first `take`.
    proxy.inject_error(Opcode::AddWatch, "/queue.claims", SYSTEM_ERROR);

    let error = without_reconnect(&client, queue.take()).await.unwrap_err();
    assert!(error.to_string().contains("SYSTEMERROR (-1)"), "{error}");

    proxy.clear_errors();
    assert_eq!(with_timeout(queue.take()).await.unwrap(), b"item");
}

#[tokio::test]
async fn refused_read_barrier_fails_only_that_sync() {
    let (_world, proxy, client) = connect_through_error_proxy().await;
    let others = OtherRecipes::start(&client).await;
    proxy.inject_error(Opcode::Multi, "/", SYSTEM_ERROR);

    let error = without_reconnect(&client, others.cache.sync()).await.unwrap_err();
    assert!(error.to_string().contains("SYSTEMERROR (-1)"), "{error}");

    proxy.clear_errors();
    with_timeout(others.cache.sync()).await.unwrap();
    others.assert_unaffected(&client).await;
}

#[tokio::test]
async fn timeout_reported_by_the_server_fails_only_that_request() {
    let (context, proxy, client) = connect_through_error_proxy().await;
    let others = OtherRecipes::start(&client).await;
    context.put("/slow").await;
    for error_code in [OPERATION_TIMEOUT, REQUEST_TIMEOUT] {
        proxy.inject_error(Opcode::GetData, "/slow", error_code);
        proxy.inject_error(Opcode::SetData, "/slow", error_code);

        let read_error = without_reconnect(&client, client.get("/slow")).await.unwrap_err();
        let write_error = without_reconnect(&client, client.set("/slow", "")).await.unwrap_err();

        assert_eq!((read_error.kind(), read_error.may_have_applied()), (ErrorKind::Timeout, false));
        assert_eq!(
            (write_error.kind(), write_error.may_have_applied()),
            (ErrorKind::Timeout, true)
        );
        proxy.clear_errors();
    }
    others.assert_unaffected(&client).await;
}

/// Each connection lasts as long as one on which a server builds a large reply before it fails.
#[tokio::test]
async fn repeated_disconnects_back_off_although_each_connection_lasts_a_while() {
    let context = TestContext::simulated(|client| client).await;
    let mut outage_durations = Vec::new();
    for _ in 0..30 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        context.cut().await;
        let disconnected_at = tokio::time::Instant::now();
        context.heal().await;
        outage_durations.push(disconnected_at.elapsed());
    }

    let mean_of_last_20 = outage_durations[10..].iter().sum::<Duration>() / 20;
    assert!(outage_durations[0] < Duration::from_millis(100), "{outage_durations:?}");
    assert!(mean_of_last_20 > Duration::from_millis(300), "{outage_durations:?}");
}
