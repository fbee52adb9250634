//! Our recipes beside Curator, kazoo and go-zookeeper, on the same znodes. Run it with `cargo xtask interop`.

mod certificates;
mod coordination;
mod frameworks;
mod instances;
mod locks;
mod peer;
mod queues;

use serde_json::json;
use zk_recipes::discovery::{Discovery, Instance};
use zk_recipes::{GroupMember, LeaderLatch, Queue};
use zk_recipes_tests::*;

use crate::peer::Peer;

#[tokio::test]
async fn each_side_finds_the_others_instances_and_sees_them_leave() {
    let (context, mut java) = Peer::start().await;
    let discovery = Discovery::new(&context.client, "/services").unwrap();
    let provider = discovery.provider("api").start().await.unwrap();
    java.send_command("register java süd").await;
    let listing =
        with_timeout(provider.wait_until(|listing| listing.instances().len() == 1)).await.unwrap();
    let theirs = listing.instances().next().unwrap();
    assert_eq!(
        (theirs.id(), theirs.address(), theirs.port()),
        ("java", Some("127.0.0.1"), Some(8080))
    );
    assert_eq!(
        (theirs.payload(), theirs.payload_class()),
        (Some(&json!({ "zone": "süd" })), Some("java.util.HashMap"))
    );
    java.send_command("unregister").await;
    with_timeout(provider.wait_until(|listing| listing.instances().len() == 0)).await.unwrap();

    let ours = Instance::new("api", "10.0.0.7", 80)
        .with_id("rust")
        .with_uri_spec("{scheme}://{address}:{port}");
    let ours = ours.with_payload(json!({ "zone": "日本" })).with_payload_class("java.util.HashMap");
    let registration = discovery.register(&ours).await.unwrap();
    for enabled in [true, false, true] {
        registration.update(&ours.clone().with_enabled(enabled)).unwrap();
        java.wait_for_reply(
            "instances",
            if enabled { "rust http://10.0.0.7:80 {zone=日本}" } else { "" },
        )
        .await;
    }
    registration.close().await.unwrap();
    java.wait_for_reply("instances", "").await;
}

#[tokio::test]
async fn a_group_has_members_of_both_sides() {
    let (context, mut java) = Peer::start().await;
    let member = GroupMember::join(&context.client, "/group", "rust", "1").await.unwrap();
    let mut recorder = EventRecorder::after_load(member.members()).await;
    java.send_command("join java 2").await;
    recorder.expect("+/group/java=2").await;
    java.wait_for_reply("members", "{java=2, rust=1}").await;
    member.node().close().await.unwrap();
    java.wait_for_reply("members", "{java=2}").await;
    java.send_command("leave").await;
    recorder.expect("-/group/rust=1 -/group/java=2").await;
}

#[tokio::test]
async fn each_side_reads_the_others_gzip() {
    let (context, mut java) = Peer::start().await;
    java.send_command("pack /java größe").await;
    assert_eq!(context.client.get("/java").compressed().await.unwrap().0, "größe".as_bytes());
    for (path, data) in [("/rust", "日本語"), ("/empty", "")] {
        context.client.create(path, data).compressed().await.unwrap();
        assert_eq!(java.send_command(&format!("unpack {path}")).await, data);
    }
}

#[tokio::test]
async fn latches_elect_one_leader_in_both_orders_of_arrival() {
    let (context, mut java) = Peer::start().await;
    java.send_command("latch").await;
    java.wait_for_reply("leadership", "true java").await;
    let latch = LeaderLatch::builder(&context.client, "/latch").id("rust").start().await.unwrap();
    tokio::time::timeout(std::time::Duration::from_millis(300), latch.elected()).await.unwrap_err();
    assert_eq!(latch.leader().await.unwrap().unwrap().id(), "java");
    java.send_command("unlatch").await;
    with_timeout(latch.elected()).await.unwrap();
    java.send_command("latch").await;
    java.wait_for_reply("leadership", "false rust,java").await;
    latch.close().await.unwrap();
    java.wait_for_reply("leadership", "true java").await;
}

#[tokio::test]
async fn queue_items_pass_both_ways_in_order() {
    let (context, mut java) = Peer::start().await;
    let queue = Queue::new(&context.client, "/queue").unwrap();
    for _ in 0..2 {
        queue.put("größe").await.unwrap();
        java.send_command("offer 日本").await;
    }
    assert_eq!(java.send_command("take").await, "größe");
    assert_eq!(queue.take().await.unwrap(), "日本".as_bytes());
    assert_eq!(queue.take().await.unwrap(), "größe".as_bytes());
    assert_eq!(java.send_command("take").await, "日本");

    // Java still takes an item that has been attempted, beside a directory of claims.
    context.put("/queue/claims").await;
    queue.put_many(["1", "2"]).await.unwrap();
    queue.receive().await.unwrap().retry_after(std::time::Duration::ZERO).await.unwrap();
    assert_eq!([java.send_command("take").await, java.send_command("take").await], ["1", "2"]);
}
