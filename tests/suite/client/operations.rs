//! Each operation on a healthy connection, and its bad input.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use zk_recipes::ErrorKind::*;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

pub(crate) async fn expect_error<T: std::fmt::Debug>(
    request: impl IntoFuture<Output = Result<T>>,
) -> (ErrorKind, bool) {
    let error = with_timeout(request).await.unwrap_err();
    (error.kind(), error.may_have_applied())
}

#[tokio::test]
async fn versions_guard_sets_deletes_and_acls() {
    let TestContext { admin: client, .. } = TestContext::new().await;
    client.create("/a", "0").await.unwrap();
    assert_eq!(client.set("/a", "1").version(0).await.unwrap().version(), 1);
    assert_eq!(expect_error(client.set("/a", "2").version(0)).await, (BadVersion, false));
    assert_eq!(expect_error(client.delete("/a").version(0)).await, (BadVersion, false));
    let acl = [Acl::anyone(Permissions::READ | Permissions::ADMIN)];
    assert_eq!(
        expect_error(client.set_acl("/a", acl.clone()).version(1)).await,
        (BadVersion, false)
    );
    client.set_acl("/a", acl.clone()).version(0).await.unwrap();
    assert_eq!(client.get_acl("/a").await.unwrap().0, acl);
    assert_eq!(client.get("/a").await.unwrap().0, b"1");
    client.delete("/a").version(1).await.unwrap();
    let error = client.delete("/a").await.unwrap_err();
    assert_eq!(error.to_string(), "cannot delete \"/a\": the node does not exist");
    client.delete("/a").if_exists().await.unwrap();
}

#[tokio::test]
async fn a_recursive_delete_takes_a_subtree_but_nothing_on_a_wrong_version() {
    let context = TestContext::new().await;
    context.put("/a/b/c/d /a/e /ab").await;
    populate(&context.admin, (0..1000).map(|n| format!("/a/b/{n}")), b"").await;
    assert_eq!(expect_error(context.client.delete("/a")).await, (NotEmpty, false));
    assert_eq!(
        expect_error(context.client.delete("/a").recursive().version(7)).await,
        (BadVersion, false)
    );
    assert_eq!(context.admin.children("/a").await.unwrap(), ["b", "e"]);
    context.client.delete("/a").recursive().await.unwrap();
    assert_eq!(context.admin.children("/").await.unwrap(), ["ab"]);

    context.put("/p/open /p/shut/kept").await;
    context.admin.set_acl("/p/shut", [Acl::anyone(Permissions::READ)]).await.unwrap();
    let error = context.client.delete("/p").recursive().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.path(), error.may_have_applied()),
        (NoAuth, Some("/p/shut/kept"), true)
    );
}

#[tokio::test]
async fn or_set_creates_or_overwrites_and_gzip_round_trips() {
    let TestContext { admin: client, .. } = TestContext::new().await;
    for (data, version) in [("one", 0), ("two", 1)] {
        let created =
            client.create("/a/b", data).with_parents().or_set().compressed().await.unwrap();
        assert_eq!(created.stat().version(), version);
        assert_eq!(client.get("/a/b").compressed().await.unwrap().0, data.as_bytes());
    }
    assert_eq!(client.get("/a/b").await.unwrap().0[..2], [0x1f, 0x8b]);
    assert_eq!(client.get("/a").compressed().await.unwrap().0, b"");
    assert_eq!(
        expect_error(client.get("/a/b").compressed().max_inflated_size(2)).await,
        (TooLarge, false)
    );
    client.set("/a/b", b"\x1f\x8b is damaged").await.unwrap();
    assert_eq!(expect_error(client.get("/a/b").compressed()).await, (InvalidData, false));
}

#[tokio::test]
async fn gzip_that_is_decoded_as_text_or_json_suggests_the_compressed_option() {
    let TestContext { admin: client, .. } = TestContext::new().await;
    client.create("/a", "1").compressed().await.unwrap();
    let as_text = client.get("/a").decode(|data| String::from_utf8(data.to_vec()));
    for error in [as_text.await.unwrap_err(), client.get("/a").json::<u32>().await.unwrap_err()] {
        assert_eq!(error.to_string().matches("`compressed`").count(), 1, "{error}");
    }
}

#[tokio::test]
async fn containers_and_ttl_nodes_are_reaped_on_new_servers() {
    let server = TestServer::builder().jvm_option("-Dznode.container.checkIntervalMs=50");
    let server = server.start().await.unwrap();
    let TestContext { admin: client, .. } =
        TestContext::on_hosts(server.connect_string(), |client| client).await;
    client.create("/container", "").container().await.unwrap();
    client.ensure_path("/ensured").containers().await.unwrap();
    for parent in ["/container", "/ensured", "/parent"] {
        client.create(format!("{parent}/x"), "").with_parents().await.unwrap();
        client.delete(format!("{parent}/x")).await.unwrap();
    }
    client.create("/ttl", "").ttl(Duration::from_millis(50)).await.unwrap();
    client.create_sequential("/ttl-", "").ttl(Duration::from_millis(50)).await.unwrap();
    wait_until(async || client.children("/").await.unwrap() == ["parent"]).await;
}

#[tokio::test]
async fn incompatible_options_are_rejected_before_sending() {
    let TestContext { client, proxy, .. } = TestContext::new().await;
    let before = proxy.traffic();
    for create in [
        client.create("/a", "").ephemeral().container(),
        client.create("/a", "").ttl(Duration::ZERO),
        client.create_sequential("/a", "").container(),
        client.create_sequential("/a", "").or_set(),
        client.create("/", "").protected(),
    ] {
        assert_eq!(expect_error(create).await, (InvalidArgument, false));
    }
    for op in [Op::delete("/a").ephemeral(), Op::create("/a", "").version(1), Op::set("../a", "")] {
        let error = client.transaction([Op::check("/"), op]).await.unwrap_err();
        assert_eq!((error.kind(), error.failed_op()), (InvalidArgument, Some(1)));
    }
    for path in ["/..", "/../w0", "..", "/a/../../b", "//", ""] {
        assert_eq!(expect_error(client.get(path)).await, (InvalidArgument, false));
        assert_eq!(
            expect_error(client.create_sequential(format!("{path}/x/../"), "")).await,
            (InvalidArgument, false)
        );
    }
    assert_eq!(proxy.traffic(), before);
}

#[tokio::test]
async fn a_transaction_applies_whole_or_names_the_operation_that_failed_on_new_servers() {
    let TestContext { admin: client, .. } = TestContext::new().await;
    let ops = [
        Op::create("/a", "1"),
        Op::create_sequential("/a/", "z").ephemeral().compressed(),
        Op::set("/a", "2").version(0),
        Op::check("/a").version(1),
    ];
    let results = client.transaction(ops).await.unwrap();
    assert_eq!(results[1].path(), "/a/0000000000");
    assert_eq!(results[2].stat().map(Stat::version), Some(1));
    let (data, stat) = client.get("/a/0000000000").compressed().await.unwrap();
    assert_eq!(
        (data, stat.ephemeral_owner()),
        (b"z".into(), Some(client.session().await.unwrap().id()))
    );

    let error = client
        .transaction([Op::set("/a", "3"), Op::delete("/a"), Op::check("/b")])
        .await
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot delete \"/a\" (op 1 of the transaction): the node has children"
    );
    assert_eq!(client.get("/a").await.unwrap().0, b"2");
    assert!(client.transaction([]).await.unwrap().is_empty());
}

#[tokio::test]
async fn get_many_reads_in_batches_and_in_order() {
    let context = TestContext::on_real_server(|client| client.max_request_size(20_000)).await;
    let paths: Vec<String> = (0..5000).map(|n| format!("/{n}")).collect();
    try_join_all(
        paths.iter().step_by(2).map(|path| context.admin.create(path, path).into_future()),
    )
    .await
    .unwrap();
    let nodes = context.client.get_many(&paths).await.unwrap();
    for (index, (path, node)) in paths.iter().zip(nodes).enumerate() {
        assert_eq!(node.map(|(data, _)| data), (index % 2 == 0).then(|| path.clone().into_bytes()));
    }
    let version = zk_recipes_testkit::TestServer::shared().await.unwrap().version().await.unwrap();
    assert_eq!(context.proxy.traffic().requests() > 25, version < (3, 6));
    context.admin.set_acl("/2", [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
    let error = context.client.get_many(&paths).await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (NoAuth, Some("/2")));
}

#[tokio::test]
async fn requests_that_are_started_together_are_pipelined_in_order() {
    let context = TestContext::new().await;
    context.proxy.hold_replies();
    let creates =
        try_join_all((0..1000).map(|_| context.client.create_sequential("/", "").into_future()));
    let (created, ()) = tokio::join!(creates, async {
        wait_until(async || context.admin.children("/").await.unwrap().len() == 1000).await;
        context.proxy.release();
    });
    assert!(created.unwrap().is_sorted_by_key(|created| created.path().clone()));
}

#[tokio::test]
async fn a_request_over_the_limit_is_rejected_and_the_connection_stays_up() {
    const LIMIT: usize = (1 << 20) - 1;
    let TestContext { client, proxy, .. } = TestContext::new().await;
    let error = client.create("/a", vec![0; LIMIT]).await.unwrap_err();
    let size = LIMIT + 49 + client.namespace().as_str().len();
    let sizes = format!(
        "the request has {size} bytes, and the limit is {LIMIT}; to send it, raise \
         `max_request_size` and the servers' `jute.maxbuffer`"
    );
    assert!(error.kind() == TooLarge && error.to_string().ends_with(&sizes), "{error}");

    let is_old = is_old_server().await;
    let connections = proxy.traffic().connections();
    // The server accepts the largest request of each kind that the client sends.
    for kind in ["create", "set", "transaction"] {
        let write = async |size: usize| match (kind, vec![0; size]) {
            ("create", data) => client.create("/a", data).await.map(drop),
            ("set", data) => client.set("/a", data).await.map(drop),
            (_, data) => {
                let write = if is_old { Op::set("/a", data) } else { Op::create("/b", data) };
                client.transaction([Op::check("/a"), write]).await.map(drop)
            }
        };
        let mut size = LIMIT;
        while let Err(error) = write(size).await {
            assert_eq!(error.kind(), TooLarge, "{error}");
            size -= 1;
        }
        assert!(size > LIMIT - 120);
    }
    assert_eq!((proxy.traffic().connections(), proxy.traffic().writes()), (connections, 3));
}

#[tokio::test]
async fn a_deadline_ends_a_request_that_gets_no_reply() {
    let context = TestContext::new().await;
    context.proxy.hold_replies();
    assert_eq!(
        expect_error(context.client.get("/").timeout(Duration::from_millis(50))).await,
        (Timeout, false)
    );
    let sent = context.client.create("/sent", "").timeout(Duration::from_secs(1));
    assert_eq!(expect_error(sent).await, (Timeout, true));
    assert_eq!(
        expect_error(context.client.create("/late", "").deadline(Instant::now())).await,
        (Timeout, false)
    );
    context.proxy.release();
    assert_eq!(context.client.children("/").timeout(Duration::MAX).await.unwrap(), ["sent"]);
}
