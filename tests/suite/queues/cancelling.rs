//! A `take` that is cancelled while its transaction is in flight.

use zk_recipes::*;
use zk_recipes_tests::*;

/// Puts three items, and cancels a call once the server has removed up to `max` for it. The client has
/// yet to learn of that, until the proxy is healed.
async fn cancel_a_take(context: &TestContext, layout: QueueLayout, max: usize) -> Queue {
    let queue = Queue::builder(&context.client, "/q").layout(layout).build().unwrap();
    queue.put_many(["1", "2", "3"]).await.unwrap();
    let lost = context.proxy.lose_next_reply();
    tokio::select! { _ = queue.take_many(max) => unreachable!(), () = with_timeout(lost) => {} }
    assert_eq!(context.admin.children("/q").await.unwrap().len(), 3 - max);
    queue
}

async fn drain_queue(context: &TestContext, layout: QueueLayout) -> String {
    let queue = Queue::builder(&context.admin, "/q").layout(layout).build().unwrap();
    let mut items = Vec::new();
    while let Some(item) = queue.poll().await.unwrap() {
        items.extend(item);
    }
    String::from_utf8(items).unwrap()
}

#[tokio::test]
async fn a_close_waits_until_the_items_are_requeued_at_their_positions() {
    for (layout, max, keeps_handle) in
        [(QueueLayout::Simple, 1, false), (QueueLayout::Priority, 2, true)]
    {
        let context = TestContext::new().await;
        let handle = cancel_a_take(&context, layout, max).await;
        let _kept = keeps_handle.then_some(handle);
        context.proxy.heal();
        context.client.close().await.unwrap();
        assert_eq!(drain_queue(&context, layout).await, "123");
    }
}

#[tokio::test]
async fn a_surplus_item_is_requeued_for_other_consumers() {
    let context = TestContext::new().await;
    let queue = cancel_a_take(&context, QueueLayout::Simple, 1).await;
    context.heal().await;
    wait_until(async || context.admin.children("/q").await.unwrap().len() == 3).await;
    assert_eq!(queue.take().await.unwrap(), b"1");
}

#[tokio::test]
async fn during_an_outage_the_item_stays_for_the_next_call() {
    let context = TestContext::simulated(|client| client).await;
    let queue = cancel_a_take(&context, QueueLayout::Simple, 1).await;
    context.heal().await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    context.cut().await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert_eq!(with_timeout(queue.poll()).await.unwrap().unwrap(), b"1");
}

#[tokio::test]
async fn a_slow_close_uses_up_no_attempts_of_a_waiting_worker() {
    let context = TestContext::simulated(|client| client).await;
    let queue = Queue::builder(&context.client, "/q").dead_letter("/dead", 3).build().unwrap();
    queue.put("job").await.unwrap();
    let slow = toolkit::BackgroundTask::spawn(&context.client, async |_| {
        toolkit::sleep(std::time::Duration::from_secs(2)).await;
        Ok(())
    });
    drop(slow);
    let (closed, _job) = tokio::join!(context.client.close(), queue.receive());
    assert_eq!((closed.is_ok(), context.admin.children("/q").await.unwrap().len()), (true, 1));
}

#[tokio::test]
async fn an_item_goes_back_into_a_node_that_java_has_filled_with_several() {
    let context = TestContext::new().await;
    let layout = QueueLayout::Distributed;
    let queue = Queue::builder(&context.client, "/q").layout(layout).build().unwrap();
    queue.put("0").await.unwrap();
    let frame = b"\0\x01\0\x01\x01\0\0\0\x011\x01\0\0\0\x012\x02";
    context.admin.create_sequential("/q/queue-", frame).await.unwrap();
    queue.take().await.unwrap();
    let lost = context.proxy.lose_next_reply();
    tokio::select! { _ = queue.take() => unreachable!(), () = with_timeout(lost) => {} }
    context.proxy.heal();
    context.client.close().await.unwrap();
    assert_eq!(drain_queue(&context, layout).await, "12");
}

#[tokio::test]
async fn an_item_whose_queue_was_deleted_takes_no_name_that_a_later_put_needs() {
    let context = TestContext::new().await;
    drop(cancel_a_take(&context, QueueLayout::Simple, 3).await);
    context.admin.delete("/q").await.unwrap();
    let other = Queue::new(&context.admin, "/q").unwrap();
    other.put("a").await.unwrap();
    context.proxy.heal();
    context.client.close().await.unwrap();
    other.put_many(["b", "c", "d"]).await.unwrap();
    assert_eq!(drain_queue(&context, QueueLayout::Simple).await, "a123bcd");
}

#[tokio::test]
async fn a_close_names_the_item_that_cannot_be_requeued() {
    for is_refused in [true, false] {
        let context = TestContext::new().await;
        drop(cancel_a_take(&context, QueueLayout::Simple, 1).await);
        if is_refused {
            context.restrict("/q", Permissions::READ | Permissions::DELETE).await;
            context.proxy.heal();
        }
        let error = context.client.close().await.unwrap_err();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        assert!(
            causes.map(|e| e.to_string()).any(|text| text.contains("/q/qn-0000000000")),
            "{error:?}"
        );
    }
}
