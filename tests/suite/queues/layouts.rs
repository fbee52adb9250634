//! The framed queues: plain, by priority, by time and with ids.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::time::timeout;
use zk_recipes::QueueLayout::{Delay, Distributed, Id, Priority};
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

fn create_queue(client: &Client, layout: QueueLayout) -> Queue {
    Queue::builder(client, "/q").layout(layout).build().unwrap()
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

async fn put_node(context: &TestContext, hex: &str) -> ZPath {
    let create = context.admin.create_sequential("/q/queue-", from_hex(&hex.replace(' ', "")));
    create.with_parents().await.unwrap().path().clone()
}

async fn take_text(queue: &Queue, count: usize) -> String {
    let mut text = String::new();
    for _ in 0..count {
        text += str::from_utf8(&with_timeout(queue.take()).await.unwrap()).unwrap();
    }
    text
}

#[tokio::test]
async fn each_layout_stores_what_the_fixture_says() {
    let lines = include_str!("../../fixtures/queue-frames.txt").lines().skip(1);
    for (line, layout) in lines.zip([Distributed, Priority, Delay, Id]) {
        let context = TestContext::new().await;
        let queue = create_queue(&context.client, layout);
        let fields = Vec::from_iter(line.split(' '));
        match layout {
            Priority => queue.put_with_priority("hi", -5).await,
            Delay => {
                queue
                    .put_at("hi", SystemTime::UNIX_EPOCH + Duration::from_millis(0x1A2B3C4D5E6))
                    .await
            }
            Id => queue.put_with_id("hi", "a/b|c").await,
            _ => queue.put("hi").await,
        }
        .unwrap();
        assert_eq!(
            context.admin.get(format!("/q/{}", fields[1])).await.unwrap().0,
            from_hex(fields[2])
        );
        assert_eq!(queue.peek().await.unwrap().unwrap(), b"hi");
    }
}

#[tokio::test]
async fn an_urgent_item_overtakes_those_that_a_consumer_has_listed() {
    let context = TestContext::new().await;
    context.put("/q/queue- /q/queue-|| /q/queue-éééééééééééé /q/foreign").await;
    let producer = create_queue(&context.admin, Priority);
    let consumer = create_queue(&context.client, Priority);
    for (item, priority) in [("f", i32::MAX), ("d", 0), ("a", i32::MIN), ("c", -1), ("e", 0)] {
        producer.put_with_priority(item, priority).await.unwrap();
    }
    assert_eq!(take_text(&consumer, 1).await, "a");
    producer.put_with_priority("b", -2).await.unwrap();
    drop(consumer.receive().await.unwrap());
    wait_for_contender_count(&context.admin, "/q.claims", 0).await;
    assert_eq!(take_text(&consumer, 5).await, "bcdef");
    assert_eq!(
        expect_error(producer.put_after("x", Duration::ZERO)).await.0,
        ErrorKind::InvalidArgument
    );
}

#[tokio::test]
async fn a_delayed_item_comes_at_its_time_and_an_earlier_one_wakes_the_waiter() {
    let context = TestContext::on_real_server(|client| client).await;
    let producer = create_queue(&context.admin, Delay);
    let consumer = create_queue(&context.client, Delay);
    producer.put_after("never", Duration::MAX).await.unwrap();
    assert_eq!(consumer.poll().await.unwrap(), None);
    producer.put("now").await.unwrap();
    assert_eq!(consumer.poll().await.unwrap().unwrap(), b"now");
    let mut waiting = pin!(consumer.receive());
    assert_pending(&mut waiting).await;
    let due = SystemTime::now() + Duration::from_millis(400);
    producer.put_at("soon", due).await.unwrap();
    assert_eq!(with_timeout(waiting).await.unwrap().data(), b"soon");
    assert!(SystemTime::now() >= due);
}

#[tokio::test]
async fn items_are_removed_by_id_and_keep_it_through_delays_and_as_dead_letters() {
    let context = TestContext::new().await;
    let ids =
        Queue::builder(&context.client, "/q").layout(Id).dead_letter("/dead", 1).build().unwrap();
    for (item, id) in [("1", "a/b"), ("2", "me@7"), ("3", "a/b"), ("4", "a")] {
        ids.put_with_id(item, id).await.unwrap();
    }
    assert_eq!(expect_error(ids.put_with_id("x", "")).await.0, ErrorKind::InvalidArgument);
    let claimed = ids.receive().await.unwrap();
    assert_eq!((ids.remove("a/b").await.unwrap(), ids.remove("a/b").await.unwrap()), (2, 0));
    claimed.ack().await.unwrap();
    ids.receive().await.unwrap().retry_after(Duration::from_millis(50)).await.unwrap();
    let last = with_timeout(ids.receive()).await.unwrap();
    assert_eq!((last.id(), last.data()), (Some("a"), &b"4"[..]));
    let dead = Queue::builder(&context.admin, "/dead").layout(Id).build().unwrap();
    tokio::select! {
        unexpected = ids.receive() => panic!("{unexpected:?}"),
        letter = with_timeout(dead.receive()) => assert_eq!(letter.unwrap().id(), Some("me@7")),
    }
}

#[tokio::test]
async fn the_items_of_one_node_are_delivered_one_at_a_time_and_outlast_their_consumer() {
    let context = TestContext::new().await;
    put_node(&context, "00010001 02").await;
    put_node(
        &context,
        "00010001 010000000161 0100000000 01000000026263 010000000164 010000000165 02",
    )
    .await;
    assert_eq!(take_text(&create_queue(&context.client, Distributed), 1).await, "a");
    assert_eq!(
        create_queue(&context.client, Distributed).take_many(2).await.unwrap(),
        [&b""[..], b"bc"]
    );
    for expected in [b"d", b"e"] {
        let delivery =
            with_timeout(create_queue(&context.client, Distributed).receive()).await.unwrap();
        assert_eq!(delivery.data(), expected);
        assert!(expected == b"d" || delivery.attempts() == 1);
        context.run_losing_reply(delivery.ack()).await.unwrap();
    }
    wait_for_contender_count(&context.admin, "/q", 0).await;
}

#[tokio::test]
async fn peek_skips_a_frame_without_items() {
    let context = TestContext::new().await;
    put_node(&context, "00010001 02").await;
    let queue = create_queue(&context.client, Distributed);
    assert_eq!(with_timeout(queue.peek()).await.unwrap(), None);
    queue.put("a").await.unwrap();
    assert_eq!(with_timeout(queue.peek()).await.unwrap().unwrap(), b"a");
}

#[tokio::test]
async fn broken_framing_is_set_aside_as_it_is_and_holds_up_nothing() {
    for hex in [
        "",
        "6869",
        "00010001",
        "00010001 01ffffffff61 02",
        "00010001 010000000161",
        "00010001 0200",
        "00020001 02",
    ] {
        let context = TestContext::new().await;
        let queue = create_queue(&context.client, Distributed);
        let path = put_node(&context, hex).await;
        let before = context.admin.get(&path).await.unwrap();
        queue.put_many(["a", "b"]).await.unwrap();
        assert_eq!(queue.peek().await.unwrap().unwrap(), b"a");
        assert_eq!(take_text(&queue, 1).await, "a");
        assert_eq!(with_timeout(queue.receive()).await.unwrap().data(), b"b");
        assert_eq!(context.admin.get(&path).await.unwrap(), before);
        let stats = queue.stats();
        assert_eq!(
            (stats.set_aside(), stats.last_error().unwrap().path()),
            (1, Some(path.as_str()))
        );
    }
}

#[tokio::test]
async fn a_hundred_slow_consumers_that_give_up_get_each_item_once() {
    let context = TestContext::new().await;
    let items = (0..100).map(|n| format!("0100000001{n:02x}")).collect::<Vec<_>>();
    for some in items.chunks(4) {
        put_node(&context, &format!("00010001{}02", some.concat())).await;
    }
    let queues: Vec<_> = context
        .connect_clients(5)
        .await
        .iter()
        .map(|client| create_queue(client, Priority))
        .collect();
    context.proxy.delay(Duration::from_millis(20));
    let consumers = queues.iter().cycle().take(100).map(|queue| async move {
        match timeout(Duration::from_millis(30), queue.take()).await {
            Ok(item) => item.unwrap(),
            Err(_) => queue.take().await.unwrap(),
        }
    });
    let mut taken = with_timeout(join_all(consumers)).await.concat();
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..100));
}
