//! `PersistentNode` and `GroupMember`.

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::client::retries::lose_reply;

/// Waits until the context's client owns exactly one child of `/p`, and returns its name and data.
async fn wait_for_owned_node(context: &TestContext, node: &PersistentNode) -> (String, String) {
    let path = with_timeout(node.ready()).await.unwrap();
    let (data, stat) = context.admin.get(&path).await.unwrap();
    assert_eq!(stat.ephemeral_owner(), Some(context.client.session().await.unwrap().id()));
    assert_eq!(context.admin.children("/p").await.unwrap(), [path.name()]);
    (path.name().to_owned(), String::from_utf8(data).unwrap())
}

async fn wait_until_pending(node: &PersistentNode) {
    wait_until(async || matches!(node.status(), NodeStatus::Pending)).await;
}

/// CURATOR-154
#[tokio::test]
async fn data_set_during_a_disconnect_or_an_expiry_reaches_the_server() {
    let context = TestContext::new().await;
    let node = PersistentNode::builder(&context.client, "/p/n", "v1").start().await.unwrap();
    for (expire, data) in [(false, "v2"), (true, "v3")] {
        if expire {
            context.expire().await
        } else {
            context.cut().await
        }
        wait_until_pending(&node).await;
        node.set_data(data);
        context.heal().await;
        assert_eq!(wait_for_owned_node(&context, &node).await, ("n".into(), data.into()));
    }
    node.close().await.unwrap();
    assert_eq!(context.admin.exists("/p/n").await.unwrap(), None);
    assert_eq!(expect_error(node.ready()).await.0, ErrorKind::Closed);
}

#[tokio::test]
async fn a_node_that_another_client_deletes_or_overwrites_is_restored() {
    let context = TestContext::new().await;
    let _node = PersistentNode::builder(&context.client, "/p/n", "mine").start().await.unwrap();
    let is_restored =
        async || context.admin.get("/p/n").await.is_ok_and(|(data, _)| data == b"mine");
    context.admin.delete("/p").recursive().await.unwrap();
    wait_until(is_restored).await;
    context.admin.set("/p/n", "theirs").await.unwrap();
    wait_until(is_restored).await;
}

/// Dubbo 5125
#[tokio::test]
async fn a_dying_sessions_node_is_waited_for_and_never_taken() {
    let context = TestContext::new().await;
    let (previous_owner, proxy) = context.connect_another(|client| client).await;
    let theirs =
        *previous_owner.create("/p/n", "old").ephemeral().with_parents().await.unwrap().stat();
    let start =
        async || PersistentNode::builder(&context.client, "/p/n", "new").start().await.unwrap();
    start().await.close().await.unwrap();
    let node = start().await;
    assert!(
        matches!(node.status(), NodeStatus::Occupied { owner, .. } if owner == theirs.ephemeral_owner())
    );
    assert_eq!(context.admin.get("/p/n").await.unwrap(), (b"old".into(), theirs));
    proxy.expire().await.unwrap();
    assert_eq!(wait_for_owned_node(&context, &node).await.1, "new");
    assert!(
        matches!(start().await.status(), NodeStatus::Occupied { .. }),
        "two `PersistentNode`s share a node"
    );
}

#[tokio::test]
async fn every_form_has_curators_name_and_one_node_after_a_lost_reply_and_an_expiry() {
    for (sequential, protected) in [(false, false), (true, false), (false, true), (true, true)] {
        let context = TestContext::new().await;
        context.put("/p").await;
        let mut node = PersistentNode::builder(&context.client, "/p/node", "x");
        node = if sequential { node.sequential() } else { node };
        node = if protected { node.protected() } else { node };
        let node = lose_reply(&context, node.start(), async {}).await.unwrap();
        let (name, _) = wait_for_owned_node(&context, &node).await;
        assert_eq!(name.starts_with("_c_"), protected);
        assert_eq!(
            &name[if protected { 40 } else { 0 }..],
            if sequential { "node0000000000" } else { "node" }
        );
        context.expire().await;
        wait_until_pending(&node).await;
        context.heal().await;
        wait_for_owned_node(&context, &node).await;
        drop(node);
        wait_until(async || context.admin.children("/p").await.unwrap().is_empty()).await;
    }
}

#[tokio::test]
async fn a_persistent_one_outlives_the_session_and_is_removed_after_an_outage() {
    let context = TestContext::with_options(|c| {
        c.retry_policy(retry::Never).connection_timeout(Duration::from_secs(2))
    })
    .await;
    context.put("/n=left-over").await;
    let node =
        PersistentNode::builder(&context.client, "/n", "mine").persistent().start().await.unwrap();
    context.expire().await;
    assert_eq!(context.admin.get("/n").await.unwrap().0, b"mine");
    assert_eq!(expect_error(node.close()).await.0, ErrorKind::ConnectionLoss);
    context.heal().await;
    wait_until(async || context.admin.exists("/n").await.unwrap().is_none()).await;
}

#[tokio::test]
async fn errors_reach_the_caller() {
    let context = TestContext::new().await;
    context.admin.create("/locked", "").acl([Acl::anyone(Permissions::READ)]).await.unwrap();
    let node = |path: &str| PersistentNode::builder(&context.client, path, "");
    assert_eq!(expect_error(node("/locked/n").start()).await.0, ErrorKind::NoAuth);
    assert_eq!(expect_error(node("n").start()).await.0, ErrorKind::InvalidArgument);
    assert_eq!(
        expect_error(node("/n").persistent().sequential().start()).await.0,
        ErrorKind::InvalidArgument
    );
    assert_eq!(
        expect_error(GroupMember::join(&context.client, "/g", "a/b", "")).await.0,
        ErrorKind::InvalidArgument
    );
    let node = node("/n").start().await.unwrap();
    node.set_data(vec![0; 2 << 20]);
    assert_eq!(expect_error(node.ready()).await.0, ErrorKind::TooLarge);
    node.set_data("fits");
    node.ready().await.unwrap();
}

#[tokio::test]
async fn group_members_see_each_other_come_change_and_go() {
    let context = TestContext::new().await;
    let ada = GroupMember::join(&context.admin, "/g", "ada", "1").await.unwrap();
    ada.ready().await.unwrap();
    let mut recorder = EventRecorder::after_load(ada.members()).await;
    let bob = GroupMember::join(&context.client, "/g", "bob", "1").await.unwrap();
    recorder.expect("+/g/bob=1").await;
    bob.node().set_data("2");
    bob.ready().await.unwrap();
    assert_eq!(format_snapshot(&bob.members().snapshot()), "/g/ada=1 /g/bob=2");
    recorder.expect("~/g/bob=2").await;
    context.expire().await;
    context.heal().await;
    recorder.expect("-/g/bob=2 +/g/bob=2").await;
    bob.close().await.unwrap();
    recorder.expect("-/g/bob=2").await;
}

#[tokio::test]
async fn closing_after_the_client_says_whether_the_node_is_gone() {
    let context = TestContext::new().await;
    let node = |path: &str| PersistentNode::builder(&context.client, path, "");
    let ephemeral = node("/e").start().await;
    let persistent = node("/p").persistent().start().await;
    let ephemeral = ephemeral.unwrap();
    let persistent = persistent.unwrap();
    context.client.close().await.unwrap();
    wait_until(async || matches!(persistent.status(), NodeStatus::Closed)).await;
    ephemeral.close().await.unwrap();
    assert_eq!(expect_error(persistent.close()).await.0, ErrorKind::Closed);
    assert_eq!(context.admin.children("/").await.unwrap(), ["p"]);
}

#[tokio::test]
async fn two_sequential_nodes_with_one_prefix_stay_distinct_after_lost_replies() {
    let context = TestContext::new().await;
    context.put("/p").await;
    let start = |data| PersistentNode::builder(&context.client, "/p/n", data).sequential().start();
    context.proxy.hold_replies();
    let (a, b, ()) = tokio::join!(start("a"), start("b"), async {
        wait_until(async || context.admin.children("/p").await.unwrap().len() == 2).await;
        context.cut().await;
        context.heal().await;
    });
    let a = a.unwrap();
    let b = b.unwrap();
    assert_ne!(with_timeout(a.ready()).await.unwrap(), with_timeout(b.ready()).await.unwrap());
    assert_eq!(context.admin.children("/p").await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_member_whose_crashed_run_still_has_its_id_sees_the_group_at_once() {
    let context = TestContext::new().await;
    let (crashed, proxy) = context.connect_another(|client| client).await;
    crashed.create("/g/me", "old").ephemeral().with_parents().await.unwrap();
    let me = GroupMember::join(&context.client, "/g", "me", "new").await.unwrap();
    assert_eq!(format_snapshot(&me.members().snapshot()), "/g/me=old");
    proxy.expire().await.unwrap();
    with_timeout(me.ready()).await.unwrap();
    assert_eq!(format_snapshot(&me.members().snapshot()), "/g/me=new");
}
