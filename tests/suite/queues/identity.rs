//! Item names that are reused after a purge or a restore.

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_tests::*;

/// Returns a delivery from before a purge, and one of a new item that has the same name and version.
async fn receive_before_and_after_purge(context: &TestContext) -> (Delivery, Delivery) {
    let [ours, theirs] = [&context.client, &context.admin].map(|c| Queue::new(c, "/q").unwrap());
    ours.put("old").await.unwrap();
    let old = ours.receive().await.unwrap();
    for path in ["/q", "/q.claims"] {
        context.admin.delete(path).recursive().await.unwrap();
    }
    theirs.put("new").await.unwrap();
    let new = theirs.receive().await.unwrap();
    assert_eq!(old.path(), new.path());
    (old, new)
}

async fn assert_redelivered(context: &TestContext, new: Delivery) {
    drop(new);
    let queue = Queue::new(&context.admin, "/q").unwrap();
    assert_eq!(with_timeout(queue.receive()).await.unwrap().data(), b"new");
}

#[tokio::test]
async fn an_ack_after_a_purge_spares_the_new_item_of_its_name() {
    let context = TestContext::new().await;
    let (old, new) = receive_before_and_after_purge(&context).await;
    assert_eq!(old.ack().await.unwrap_err().kind(), ErrorKind::NoNode);
    assert_redelivered(&context, new).await;
}

#[tokio::test]
async fn a_retry_after_a_purge_does_not_delay_the_new_item_of_its_name() {
    let context = TestContext::new().await;
    let (old, new) = receive_before_and_after_purge(&context).await;
    old.retry_after(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(context.admin.children("/q.claims").await.unwrap().len(), 1);
    assert_redelivered(&context, new).await;
}

#[tokio::test]
async fn after_a_purge_an_old_delivery_is_lost_and_all_new_items_are_delivered() {
    let context = TestContext::new().await;
    let queue = Queue::new(&context.client, "/q").unwrap();
    queue.put_many(["held", "parked", "given back"]).await.unwrap();
    let old = queue.receive().await.unwrap();
    queue.receive().await.unwrap().retry_after(Duration::from_secs(3600)).await.unwrap();
    queue.receive().await.unwrap().give_back().await.unwrap();
    context.admin.delete("/q").recursive().await.unwrap();
    with_timeout(old.lost()).await;
    Queue::new(&context.admin, "/q").unwrap().put_many(["1", "2", "3"]).await.unwrap();
    assert_eq!(old.ack().await.unwrap_err().kind(), ErrorKind::NoNode);
    let mut delivered = Vec::new();
    for _ in 0..3 {
        let job = with_timeout(queue.receive()).await.unwrap();
        delivered.push((job.data()[0], job.attempts()));
        job.ack().await.unwrap();
    }
    delivered.sort();
    assert_eq!(delivered, [(b'1', 1), (b'2', 1), (b'3', 1)]);
}

#[tokio::test]
async fn a_queue_that_was_copied_node_by_node_takes_further_puts() {
    for (first, count, batch) in [(3, 2, 1), (3, 2, 4), (601, 600, 3)] {
        let context = TestContext::new().await;
        context.put("/q").await;
        populate(&context.admin, (first..first + count).map(|n| format!("/q/qn-{n:010}")), b"old")
            .await;
        let queue = Queue::new(&context.client, "/q").unwrap();
        futures_util::future::try_join_all((0..5).map(|_| queue.put_many(vec!["new"; batch])))
            .await
            .unwrap();
        let items = queue.take_many(2000).await.unwrap();
        assert_eq!(
            (items.len(), items.iter().filter(|item| *item == b"old").count()),
            (count + 5 * batch, count)
        );
        assert!(context.admin.children("/q").await.unwrap().is_empty());
    }
}
