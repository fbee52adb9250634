//! Lines 1 and 2: a write takes effect at most once, and doubt is rare.

use futures_util::future::join_all;
use zk_recipes::ErrorKind::*;
use zk_recipes::*;

use super::*;
use crate::client::operations::expect_error;
use crate::client::retries::lose_reply;

async fn lost<T>(context: &TestContext, write: impl IntoFuture<Output = T>) -> T {
    lose_reply(context, write, async {}).await
}

/// Runs a write whose first request never arrives. `meanwhile` runs before the connection returns.
async fn unsent<T: Send>(
    context: &TestContext,
    write: impl IntoFuture<Output = T, IntoFuture: Send>,
    meanwhile: impl Future,
) -> T {
    let write = lose_requests(context, 1, || begin(write)).await;
    meanwhile.await;
    context.proxy.heal();
    with_timeout(write).await
}

/// etcd 14890
#[tokio::test]
async fn line_1_a_set_whose_reply_was_lost_does_not_overwrite_a_newer_value() {
    let context = TestContext::new().await;
    let client = &context.client;
    client.create("/a", "").await.unwrap();
    let set = expect_error(client.set("/a", "requested"));
    assert_eq!(lose_reply(&context, set, context.put("/a=done")).await, (ConnectionLoss, true));
    assert_eq!(text(&context, "/a").await, "done");

    let or_set = expect_error(client.create("/b", "requested").or_set());
    assert!(lose_reply(&context, or_set, context.put("/b=done")).await.1);
    assert_eq!(text(&context, "/b").await, "done");

    let [ours, theirs] =
        [Permissions::READ, Permissions::WRITE].map(|p| [Acl::anyone(p | Permissions::ADMIN)]);
    let meanwhile = async { context.admin.set_acl("/a", theirs.clone()).await.unwrap() };
    assert!(lose_reply(&context, expect_error(client.set_acl("/a", ours)), meanwhile).await.1);
    assert_eq!(context.admin.get_acl("/a").await.unwrap().0, theirs);
}

#[tokio::test]
async fn line_1_a_delete_whose_reply_was_lost_spares_a_new_node() {
    let context = TestContext::new().await;
    let delete = || context.client.delete("/a");
    for delete in [delete(), delete().if_exists(), delete().version(0), delete().recursive()] {
        context.put("/a").await;
        context.client.get("/a").await.unwrap();
        assert!(lose_reply(&context, expect_error(delete), context.put("/a")).await.1);
        context.admin.delete("/a").await.unwrap();
    }

    context.put("/a").await;
    let lost = context.proxy.lose_next_reply();
    delete().detach();
    with_timeout(lost).await;
    context.put("/a").await;
    context.heal().await;
    let _ = context.client.close().await;
    assert_eq!(names(&context, "/").await, ["a"]);
}

#[tokio::test]
async fn line_1_a_create_whose_reply_was_lost_does_not_bring_back_a_deleted_node() {
    let context = TestContext::new().await;
    let create = || context.client.create("/a", "");
    for create in [
        create(),
        create().ephemeral(),
        create().with_parents(),
        create().or_set(),
        create().protected(),
    ] {
        context.client.exists("/").await.unwrap();
        let delete = async {
            let name = &names(&context, "/").await[0];
            context.admin.delete(format!("/{name}")).await.unwrap();
        };
        assert!(lose_reply(&context, expect_error(create), delete).await.1);
        assert_eq!(names(&context, "/").await, [""; 0]);
    }
}

#[tokio::test]
async fn line_1_the_same_bytes_do_not_show_who_has_won_a_race() {
    let context = TestContext::new().await;
    let client = &context.client;
    client.create("/a", "").await.unwrap();
    assert_eq!(
        unsent(&context, expect_error(client.create("/b", "x")), context.put("/b=x")).await,
        (NodeExists, true)
    );
    let set = expect_error(client.set("/a", "x").version(0));
    assert_eq!(unsent(&context, set, context.put("/a=x")).await, (BadVersion, true));
    // Other bytes do show who has lost it.
    let set = expect_error(client.set("/a", "y").version(1));
    assert_eq!(unsent(&context, set, context.put("/a=z")).await, (BadVersion, false));
    // Nor does a node count that was created with them, or that got them after another write.
    assert!(
        unsent(&context, expect_error(client.set("/a", "x")), context.commit("-/a +/a=x")).await.1
    );
    assert!(
        unsent(&context, expect_error(client.set("/a", "y")), context.put("/a=z /a=y")).await.1
    );
}

#[tokio::test]
async fn line_1_an_ephemeral_node_of_an_earlier_create_is_not_taken_for_a_new_one_on_new_servers() {
    let context = TestContext::new().await;
    context.client.transaction([Op::create("/a", "").ephemeral()]).await.unwrap();
    assert_eq!(
        lost(&context, expect_error(context.client.create("/a", "").ephemeral())).await.0,
        NodeExists
    );
}

#[tokio::test]
async fn line_1_a_write_that_is_unanswered_when_its_session_ends_is_in_doubt() {
    let context = TestContext::new().await;
    context.client.create("/a", "").await.unwrap();
    let set = expect_error(context.client.set("/a", "1"));
    assert_eq!(unsent(&context, set, context.expire()).await, (ConnectionLoss, true));
    assert_eq!(version(&context, "/a").await, 0);
}

#[tokio::test]
async fn line_1_a_transaction_of_checks_is_never_in_doubt() {
    let context = TestContext::new().await;
    context.proxy.hold_replies();
    let check = context.client.transaction([Op::check("/")]).timeout(SECOND / 10);
    assert_eq!(expect_error(check).await, (Timeout, false));
}

#[tokio::test]
async fn line_1_a_parent_that_is_deleted_during_the_look_does_not_hide_that_a_write_has_applied() {
    for tenths in 0..20 {
        let context = TestContext::simulated(|client| client).await;
        context.put("/p/n").await;
        context.client.get("/p/n").await.unwrap();
        let lost = context.proxy.lose_next_reply();
        let modify_node = async {
            lost.await;
            context.proxy.heal();
            // The reads of the look then arrive one by one.
            context.proxy.limit_bandwidth(100);
            tokio::time::sleep(SECOND / 10 * tenths).await;
            context.admin.delete("/p").await.unwrap();
        };
        let (deleted, ()) = tokio::join!(with_timeout(context.client.delete("/p/n")), modify_node);
        assert!(deleted.err().is_none_or(|error| error.may_have_applied()), "after {tenths}");
    }
}

#[tokio::test]
async fn line_1_a_look_that_is_refused_ends_in_doubt() {
    let context = TestContext::new().await;
    context.client.create("/a", "").acl([Acl::anyone(Permissions::WRITE)]).await.unwrap();
    assert_eq!(
        lost(&context, expect_error(context.client.set("/a", "1"))).await,
        (ConnectionLoss, true)
    );
    assert_eq!(context.admin.set("/a", "").await.unwrap().version(), 2);
}

/// CURATOR-584
#[tokio::test]
async fn line_1_an_idempotent_write_is_repeated_in_place_of_doubt() {
    let context = TestContext::new().await;
    let client = &context.client;
    lost(&context, client.create("/a", "mine").idempotent()).await.unwrap();
    let taken = expect_error(client.create("/b", "mine").idempotent());
    assert_eq!(unsent(&context, taken, context.put("/b=ours")).await.0, NodeExists);
    lose_reply(&context, client.set("/a", "1").idempotent(), context.put("/a=2")).await.unwrap();
    assert_eq!(text(&context, "/a").await, "1");
    lose_reply(&context, client.set("/a", "3").idempotent(), context.expire()).await.unwrap();
    lose_reply(&context, client.delete("/a").idempotent(), context.put("/a")).await.unwrap();
    lost(&context, client.delete("/b").idempotent()).await.unwrap();
    assert_eq!(names(&context, "/").await, [""; 0]);
}

#[tokio::test]
async fn line_2_the_only_writer_of_a_node_has_no_doubt() {
    let context = TestContext::new().await;
    context.client.create("/a", "").await.unwrap();
    // The same bytes each time, which alone would tell nothing.
    for round in 0..3 {
        let stat = lost(&context, context.client.set("/a", "beat")).await.unwrap();
        assert_eq!(Some(stat), context.admin.exists("/a").await.unwrap());
        let stat = unsent(&context, context.client.set("/a", "beat"), async {}).await.unwrap();
        assert_eq!(stat.version(), 2 * round + 2);
        // A stat from an earlier session will do.
        context.expire().await;
        context.heal().await;
    }
    let acl = [Acl::anyone(Permissions::READ | Permissions::ADMIN)];
    assert_eq!(
        lost(&context, context.client.set_acl("/a", acl.clone())).await.unwrap().aversion(),
        1
    );
    assert_eq!(
        unsent(&context, context.client.set_acl("/a", acl), async {}).await.unwrap().aversion(),
        2
    );
}

#[tokio::test]
async fn line_2_it_does_not_matter_how_or_how_long_ago_the_stat_was_received() {
    let context = TestContext::new().await;
    populate(&context.admin, (0..10_000).map(|n| format!("/{n}")), b"").await;
    let client = &context.client;
    for way in ["get", "get_many", "cache"] {
        let path = format!("/{way}");
        context.put(&format!("{path}=0 {path}=1")).await;
        match way {
            "get" => {
                client.get(&path).await.unwrap();
                join_all((0..10_000).map(|n| client.exists(format!("/{n}")).into_future())).await;
            }
            "get_many" => drop(client.get_many([&path]).await.unwrap()),
            _ => NodeCache::builder(client, &path).start().await.unwrap().sync().await.unwrap(),
        }
        assert_eq!(lost(&context, client.set(&path, "2")).await.unwrap().version(), 2, "{way}");
    }
}

#[tokio::test]
async fn line_2_a_write_of_any_kind_that_never_arrived_is_sent_again() {
    let context = TestContext::new().await;
    context.put("/a /gone /tree/x/y /q").await;
    let client = &context.client;
    client.create("/last", "").await.unwrap();
    let writes = [
        client.create("/plain", "").into_future().map(|r| r.map(drop)).boxed(),
        client.create("/p/q/r", "").with_parents().into_future().map(|r| r.map(drop)).boxed(),
        client.create_sequential("/q/n", "").into_future().map(|r| r.map(drop)).boxed(),
        client.create("/q/p", "").protected().into_future().map(|r| r.map(drop)).boxed(),
        client.set("/a", "1").version(0).into_future().map(|r| r.map(drop)).boxed(),
        client.create("/a", "2").or_set().into_future().map(|r| r.map(drop)).boxed(),
        client.transaction([Op::set("/a", "3")]).into_future().map(|r| r.map(drop)).boxed(),
        client.delete("/gone").into_future().boxed(),
        client.delete("/tree").recursive().into_future().boxed(),
    ];
    for write in writes {
        client.exists("/").await.unwrap();
        unsent(&context, write, async {}).await.unwrap();
    }
    assert_eq!(names(&context, "/").await, ["a", "last", "p", "plain", "q"]);
    assert_eq!((version(&context, "/a").await, names(&context, "/q").await.len()), (3, 2));
}

#[tokio::test]
async fn line_2_sets_of_one_node_that_have_partly_applied_each_apply_once() {
    let context = TestContext::new().await;
    context.client.create("/a", "").await.unwrap();
    let set = |n: i32| begin(context.client.set("/a", n.to_string()));
    context.proxy.hold_replies();
    let mut sets: Vec<_> = (1..=10).map(set).collect();
    wait_until(async || version(&context, "/a").await == 10).await;
    sets.extend(lose_requests(&context, 20, || Vec::from_iter((11..=20).map(set))).await);
    context.proxy.heal();
    let versions =
        with_timeout(join_all(sets)).await.into_iter().map(|stat| stat.unwrap().version());
    assert_eq!(Vec::from_iter(versions), Vec::from_iter(1..=20));
    assert_eq!((text(&context, "/a").await, version(&context, "/a").await), ("20".into(), 20));
}

#[tokio::test]
async fn line_2_the_look_outlasts_throttling_and_a_second_disconnect() {
    let context = TestContext::new().await;
    context.client.create("/a", "").await.unwrap();
    let lost = context.proxy.lose_next_reply();
    let set = begin(context.client.set("/a", "1"));
    with_timeout(lost).await;
    context.proxy.heal();
    context.proxy.delay(SECOND / 5);
    wait_for_state(&context.client, ConnectionState::Reconnected).await;
    context.cut().await;
    context.proxy.heal();
    context.proxy.throttle(3);
    assert_eq!(with_timeout(set).await.unwrap().version(), 1);
}

#[tokio::test]
async fn line_2_a_write_without_faults_costs_no_extra_request() {
    let context = TestContext::new().await;
    let client = &context.client;
    let before = context.proxy.traffic().requests();
    client.create("/a", "").with_parents().or_set().await.unwrap();
    client.set("/a", "").await.unwrap();
    client.set_acl("/a", [Acl::anyone(Permissions::ALL)]).await.unwrap();
    client.transaction([Op::set("/a", "")]).await.unwrap();
    client.delete("/a").recursive().await.unwrap();
    assert_eq!(context.proxy.traffic().requests() - before, 5 + u64::from(is_old_server().await));
}

#[tokio::test]
async fn line_1_others_writes_do_not_pass_for_ours_where_our_data_repeats() {
    let context = TestContext::new().await;
    context.client.create("/a", "").await.unwrap();
    context.put("/a=1 /a=2").await;
    let set = |data: &str| begin(context.client.set("/a", data));
    context.proxy.hold_replies();
    let _first = set("on");
    wait_until(async || version(&context, "/a").await == 3).await;
    let [off, _on] = lose_requests(&context, 3, || ["off", "on"].map(set)).await;
    context.proxy.heal();
    assert_eq!(expect_error(off).await, (ConnectionLoss, true));
}

/// The server does not count `/zookeeper` as created, so the root's counts start one lower.
#[tokio::test]
async fn line_1_the_first_node_deleted_from_the_root_is_not_taken_for_one_that_never_was() {
    let server = zk_recipes_testkit::TestServer::builder().start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/a").await;
    let purge = async { context.admin.delete("/").recursive().await.unwrap() };
    let deleted = lose_reply(&context, context.client.delete("/a"), purge).await;
    assert!(deleted.unwrap_err().may_have_applied());
}
