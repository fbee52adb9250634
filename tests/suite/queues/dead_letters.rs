//! Dead letters, and items that are quarantined.

use zk_recipes::*;
use zk_recipes_tests::*;

use crate::coordination::locks::wait_for_contender_count;

fn create_queue(client: &Client, layout: QueueLayout) -> Queue {
    Queue::builder(client, "/q").layout(layout).dead_letter("/dead", 1).build().unwrap()
}

/// Fails each job until `count` items are no longer delivered.
async fn fail_jobs(queue: &Queue, count: u64) {
    let before = queue.stats().dead_letters() + queue.stats().set_aside();
    let pool = queue.consume(4, async |_: &Delivery| Err("no good"));
    let all = wait_until(async || {
        queue.stats().dead_letters() + queue.stats().set_aside() == before + count
    });
    pool.until(all).await.unwrap();
}

#[tokio::test]
async fn broken_nodes_are_reported_once_among_all_consumers_and_the_good_item_comes_at_once() {
    let context = TestContext::new().await;
    context.put("/q").await;
    populate(&context.admin, (0..12).map(|n| format!("/q/queue-{n:010}")), b"no frame").await;
    let [first, second] = [&context.client, &context.admin]
        .map(|client| create_queue(client, QueueLayout::Distributed));
    first.put_many(["a", "b"]).await.unwrap();
    assert_eq!(with_timeout(first.receive()).await.unwrap().ack().await.ok(), Some(()));
    assert_eq!(second.poll().await.unwrap().unwrap(), b"b");
    assert_eq!((first.stats().set_aside(), second.stats().set_aside()), (12, 0));
    let letters = second.dead_letters().await.unwrap();
    assert!(
        letters.len() == 12
            && letters.iter().all(|letter| letter.is_set_aside() && letter.data() == b"no frame")
    );
    assert!(letters[0].cause().unwrap().contains("framing"));

    context.admin.set(letters[0].path(), b"\0\x01\0\x01\x01\0\0\0\x01c\x02").await.unwrap();
    second.put_back(&letters[0]).await.unwrap();
    assert_eq!(with_timeout(first.take()).await.unwrap(), b"c");
}

#[tokio::test]
async fn an_item_too_large_to_be_moved_is_set_aside_and_can_be_put_back() {
    let context = TestContext::with_options(|client| client.max_request_size(10_000)).await;
    let queue = create_queue(&context.client, QueueLayout::Simple);
    Queue::new(&context.admin, "/q").unwrap().put_many([vec![7; 20_000], vec![1]]).await.unwrap();
    fail_jobs(&queue, 2).await;
    let letters = queue.dead_letters().await.unwrap();
    assert_eq!(
        Vec::from_iter(letters.iter().map(|l| (l.data().len(), l.is_set_aside()))),
        [(1, false), (20_000, true)]
    );
    assert!(
        letters[1].cause().unwrap().contains("no good") && queue.poll().await.unwrap().is_none()
    );
    queue.put_back(&letters[1]).await.unwrap();
    let job = with_timeout(queue.receive()).await.unwrap();
    assert_eq!((job.data(), job.attempts()), (&[7; 20_000][..], 1));
    drop(job);
    tokio::select! {
        again = queue.receive() => panic!("its attempt was not counted: {again:?}"),
        () = wait_until(async || queue.stats().set_aside() == 2) => {}
    }
}

#[tokio::test]
async fn a_letter_is_put_back_once_with_its_id_and_new_attempts() {
    let context = TestContext::new().await;
    let queue = create_queue(&context.client, QueueLayout::Id);
    queue.put_with_id("job", "a+1@2").await.unwrap();
    fail_jobs(&queue, 1).await;
    assert!(
        create_queue(&context.client, QueueLayout::Simple).dead_letters().await.unwrap().is_empty()
    );
    context.client.sync().await.unwrap();
    let letters = queue.dead_letters().await.unwrap();
    assert!(letters[0].cause().is_some());
    let other = Queue::new(&context.client, "/other").unwrap();
    assert_eq!(other.put_back(&letters[0]).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    queue.put_back(&letters[0]).await.unwrap();
    assert_eq!(queue.put_back(&letters[0]).await.unwrap_err().kind(), ErrorKind::NoNode);
    queue.receive().await.unwrap().give_back().await.unwrap();
    let job = with_timeout(queue.receive()).await.unwrap();
    assert_eq!((job.data(), job.id(), job.attempts()), (&b"job"[..], Some("a+1@2"), 1));
    assert!(queue.dead_letters().await.unwrap().is_empty());
    wait_for_contender_count(&context.admin, "/dead.causes", 0).await;
}

#[tokio::test]
async fn causes_and_metadata_of_removed_items_do_not_accumulate() {
    let context = TestContext::simulated(|client| client).await;
    let queue = create_queue(&context.client, QueueLayout::Simple);
    let dead = Queue::new(&context.admin, "/dead").unwrap();
    for _ in 0..60 {
        queue.put("job").await.unwrap();
        fail_jobs(&queue, 1).await;
        assert_eq!(dead.take().await.unwrap(), b"job");
    }
    assert!(context.admin.children("/dead.causes").await.unwrap().len() < 20);

    queue.put("job").await.unwrap();
    let job = queue.receive().await.unwrap();
    let path = job.path().clone();
    job.retry_after(std::time::Duration::MAX).await.unwrap();
    context.admin.delete(path).await.unwrap();
    tokio::select! {
        job = queue.receive() => panic!("{job:?}"),
        () = async {
            wait_for_contender_count(&context.admin, "/q.claims", 0).await;
        } => {}
    }
}

#[tokio::test]
async fn queues_that_share_a_dead_letter_queue_keep_their_letters_apart() {
    let context = TestContext::new().await;
    let queues = ["/q", "/all/q", "/all/q-1"].map(|path| {
        (path, Queue::builder(&context.client, path).dead_letter("/all/dead", 1).build().unwrap())
    });
    for (path, queue) in &queues {
        queue.put(path).await.unwrap();
        fail_jobs(queue, 1).await;
    }
    for (number, (path, queue)) in queues.iter().enumerate() {
        let letters = queue.dead_letters().await.unwrap();
        assert_eq!(Vec::from_iter(letters.iter().map(DeadLetter::data)), [path.as_bytes()]);
        let error = queues[(number + 1) % 3].1.put_back(&letters[0]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
    let nested = context.admin.namespaced("all").unwrap();
    let same = Queue::builder(&nested, "/q").dead_letter("/dead", 1).build().unwrap();
    same.put_back(&same.dead_letters().await.unwrap()[0]).await.unwrap();
    assert_eq!(with_timeout(queues[1].1.take()).await.unwrap(), b"/all/q");
}

#[tokio::test]
async fn a_cause_as_3_4_stores_it_is_read_on_any_server_and_a_letter_without_one_is_not_lost() {
    let context = TestContext::new().await;
    context.put("/dead /dead.causes").await;
    for (data, prefix) in [("ours", Some("1|q-")), ("theirs", Some("1|q-1-")), ("unknown", None)] {
        let letter = context.admin.create_sequential("/dead/qn-", data).await.unwrap();
        if let Some(prefix) = prefix {
            let cause = format!("/dead.causes/{prefix}@{}", letter.stat().czxid());
            context.admin.create(cause, "too bad").await.unwrap();
        }
    }
    let queue = create_queue(&context.client, QueueLayout::Simple);
    let letters = queue.dead_letters().await.unwrap();
    assert_eq!(
        Vec::from_iter(letters.iter().map(|letter| (letter.data(), letter.cause()))),
        [(&b"ours"[..], Some("too bad")), (b"unknown", None)]
    );
    for letter in &letters {
        queue.put_back(letter).await.unwrap();
        assert_eq!(with_timeout(queue.take()).await.unwrap(), letter.data());
    }
    wait_for_contender_count(&context.admin, "/dead.causes", 1).await;
}
