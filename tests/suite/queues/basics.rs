//! The queue.

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::client::retries::lose_reply;
use crate::coordination::locks::wait_for_contender_count;

fn create_queue(client: &Client) -> Queue {
    Queue::new(client, "/q").unwrap()
}

/// Returns a queue that has created its znode and a receipt, so that its next write is the one under test.
async fn create_initialized_queue(client: &Client) -> Queue {
    let queue = create_queue(client);
    queue.put("").await.unwrap();
    queue.take().await.unwrap();
    queue
}

#[tokio::test]
async fn items_come_out_in_order_and_foreign_children_are_ignored() {
    let context = TestContext::new().await;
    let queue = create_queue(&context.client);
    assert_eq!((queue.peek().await.unwrap(), queue.poll().await.unwrap()), (None, None));
    let (taken, ()) = tokio::join!(with_timeout(queue.take()), async {
        context.put("/q/!a /q/qn- /q/qn-x /q/z").await;
        for item in ["1", "2", "3"] {
            create_queue(&context.admin).put(item).await.unwrap();
        }
    });
    assert_eq!((taken.unwrap(), queue.peek().await.unwrap()), (b"1".into(), Some(b"2".into())));
    for item in [Some("2"), Some("3"), None] {
        assert_eq!(queue.poll().await.unwrap(), item.map(Vec::from));
    }
    queue.put("").await.unwrap();
    let before = context.proxy.traffic().writes();
    assert_eq!(expect_error(queue.put(vec![0; 1 << 20])).await, (ErrorKind::TooLarge, false));
    assert!(
        context.proxy.traffic().writes() <= before + 1 && Queue::new(&context.client, "/").is_err()
    );
}

#[tokio::test]
async fn a_lost_reply_neither_loses_nor_duplicates_an_item() {
    let context = TestContext::new().await;
    let queue = create_initialized_queue(&context.client).await;
    for item in ["1", "2", "3"] {
        let put = lose_reply(&context, queue.put(item), async {}).await;
        // Without a receipt, the outcome is unknown.
        let expected = if is_old_server().await { Err(true) } else { Ok(()) };
        assert_eq!(put.map_err(|error| error.may_have_applied()), expected);
        context.heal().await;
    }
    assert_eq!(context.admin.children("/q").await.unwrap().len(), 3);
    assert_eq!(lose_reply(&context, queue.take(), async {}).await.unwrap(), b"1");
    let delivery = lose_reply(&context, queue.receive(), async {}).await.unwrap();
    assert_eq!(delivery.data(), b"2");
    lose_reply(&context, delivery.ack(), async {}).await.unwrap();
    assert_eq!(context.admin.children("/q").await.unwrap().len(), 1);

    // The receipt is deleted with the session, so the outcome is unknown.
    assert_eq!(
        lose_reply(&context, expect_error(queue.take()), context.expire()).await,
        (ErrorKind::SessionExpired, true)
    );
    let queue = create_initialized_queue(&context.client).await;
    assert!(lose_reply(&context, expect_error(queue.put("4")), context.expire()).await.1);
}

#[tokio::test]
async fn an_item_that_a_dropped_take_removed_goes_to_the_next() {
    let context = TestContext::new().await;
    let queue = create_initialized_queue(&context.client).await;
    queue.put("1").await.unwrap();
    tokio::select! { _ = queue.take() => unreachable!(), () = context.proxy.lose_next_reply() => {} }
    context.heal().await;
    assert_eq!(
        (context.admin.children("/q").await.unwrap().len(), queue.poll().await.unwrap()),
        (0, Some(b"1".into()))
    );
}

/// CURATOR-623
#[tokio::test]
async fn a_waiting_consumer_outlives_its_session() {
    let context = TestContext::new().await;
    for acknowledging in [false, true] {
        let consumer = create_queue(&context.client);
        let before = context.proxy.traffic().requests();
        let waiting = tokio::spawn(async move {
            if acknowledging {
                consumer.receive().await.unwrap().data().to_vec()
            } else {
                consumer.take().await.unwrap()
            }
        });
        wait_until(async || context.proxy.traffic().requests() > before + 2).await;
        context.expire().await;
        create_queue(&context.admin).put("1").await.unwrap();
        context.heal().await;
        assert_eq!(with_timeout(waiting).await.unwrap(), b"1");
    }
}

#[tokio::test]
async fn an_item_comes_back_when_its_consumer_dies_or_drops_it() {
    let context = TestContext::new().await;
    let failing_consumer = create_queue(&context.client);
    let other = create_queue(&context.admin);
    other.put("1").await.unwrap();
    other.put("2").await.unwrap();
    let first = failing_consumer.receive().await.unwrap();
    let second = other.receive().await.unwrap();
    assert_eq!((first.data(), second.data()), (&b"1"[..], &b"2"[..]));
    second.ack().await.unwrap();
    let (again, ()) = tokio::join!(with_timeout(other.receive()), context.expire());
    assert_eq!(again.unwrap().path(), first.path());
    context.heal().await;
    assert_eq!(expect_error(first.ack()).await, (ErrorKind::SessionExpired, false));
    with_timeout(failing_consumer.receive()).await.unwrap().ack().await.unwrap();
    drop((failing_consumer, other));
    for parent in ["/q", "/q.claims", "/q.receipts"] {
        wait_for_contender_count(&context.admin, parent, 0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn competing_consumers_get_each_item_once() {
    let context = TestContext::new().await;
    let producer = create_queue(&context.admin);
    for item in 0..300u16 {
        producer.put(item.to_be_bytes()).await.unwrap();
    }
    let drain = async |_| {
        let queue = create_queue(&context.client);
        let mut items = Vec::new();
        while let Some(item) = queue.poll().await.unwrap() {
            items.push(item);
        }
        items
    };
    let mut all = join_all((0..3).map(drain)).await.concat();
    all.sort();
    assert!(all.into_iter().eq((0..300u16).map(|item| item.to_be_bytes().to_vec())));
}

#[tokio::test]
async fn a_hundred_thousand_items_are_listed_once() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/q").await;
    let name = |n: usize| format!("/q/qn-{n:010}");
    populate(&context.admin, (0..100_000).map(name), b"").await;
    let queue = create_queue(&context.client);
    for _ in 0..500 {
        queue.take().await.unwrap();
    }
    // Another consumer takes all but the last, and this one reads ahead until a new listing is cheaper.
    for names in (500..99_999).map(name).collect::<Vec<_>>().chunks(5000) {
        context.admin.transaction(names.iter().map(Op::delete)).await.unwrap();
    }
    assert_eq!((queue.poll().await.unwrap(), queue.poll().await.unwrap()), (Some(vec![]), None));
    // One long listing is 1.7 MB. Before 3.6, each item that is missing when it is read is a request.
    let traffic = context.proxy.traffic();
    assert!(traffic.bytes_received() < 2_500_000 && traffic.requests() < 3000, "{traffic:?}");
}

#[tokio::test]
async fn a_long_backlog_that_is_purged_and_filled_again_is_drained_from_its_front() {
    let context = TestContext::simulated(|client| client).await;
    context.put("/q").await;
    let names = |count: usize| (0..count).map(|n| format!("/q/qn-{n:010}"));
    populate(&context.admin, names(50_100), b"old").await;
    let queue = create_queue(&context.client);
    assert_eq!(queue.take().await.unwrap(), b"old");
    context.admin.delete("/q").recursive().await.unwrap();
    context.put("/q/qn-0000000000=first /q/qn-0000000001=second").await;
    assert_eq!(with_timeout(queue.take_many(2)).await.unwrap(), [&b"first"[..], b"second"]);
}

#[tokio::test]
async fn a_recreated_queue_is_drained_from_its_front() {
    let context = TestContext::new().await;
    let producer = create_queue(&context.admin);
    let consumer = create_queue(&context.client);
    for item in ["a", "b", "c"] {
        producer.put(item).await.unwrap();
    }
    assert_eq!(consumer.take().await.unwrap(), b"a");
    context.admin.delete("/q").recursive().await.unwrap();
    for item in ["1", "2", "3"] {
        producer.put(item).await.unwrap();
    }
    assert_eq!(consumer.take().await.unwrap(), b"1");
}

#[tokio::test]
async fn a_lost_reply_does_not_deliver_what_the_same_session_has_claimed() {
    let context = TestContext::new().await;
    for item in ["1", "2"] {
        create_queue(&context.admin).put(item).await.unwrap();
    }
    let first = create_queue(&context.client).receive().await.unwrap();
    let second =
        lose_reply(&context, create_queue(&context.client).receive(), async {}).await.unwrap();
    assert_eq!((first.data(), second.data()), (&b"1"[..], &b"2"[..]));
    first.ack().await.unwrap();
}
