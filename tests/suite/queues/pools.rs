//! The queue as a pool of workers uses it.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::time::Instant;
use tokio::time::timeout;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::coordination::locks::wait_for_contender_count;

const ROUND_TRIP: Duration = Duration::from_millis(20);

fn create_queue(client: &Client) -> Queue {
    Queue::new(client, "/q").unwrap()
}

fn format_item(number: usize) -> Vec<u8> {
    format!("{number:05}").into()
}

async fn create_filled_context(count: usize) -> TestContext {
    let context = TestContext::new().await;
    create_queue(&context.admin).put_many((0..count).map(format_item)).await.unwrap();
    context
}

#[tokio::test]
async fn a_free_item_behind_many_claimed_ones_takes_a_few_requests() {
    let context = create_filled_context(310).await;
    let busy = create_queue(&context.admin);
    let held = join_all((0..300).map(|_| with_timeout(busy.receive()))).await;
    assert!(
        held.iter().map(|delivery| delivery.as_ref().unwrap().data()).eq((0..300).map(format_item))
    );
    context.proxy.delay(ROUND_TRIP);
    let before = context.proxy.traffic().requests();
    assert_eq!(
        with_timeout(create_queue(&context.client).receive()).await.unwrap().data(),
        format_item(300)
    );
    assert!(context.proxy.traffic().requests() - before <= 14);
}

#[tokio::test]
async fn calls_that_are_cancelled_before_one_round_trip_still_get_every_item_in_order() {
    let context = create_filled_context(10).await;
    context.proxy.delay(ROUND_TRIP);
    let queue = create_queue(&context.client);
    let short = ROUND_TRIP / 4;
    for number in 0..10 {
        wait_until(async || {
            let data = if number < 5 {
                timeout(short, queue.take()).await.ok().map(Result::unwrap)
            } else if let Ok(delivery) = timeout(short, queue.receive()).await {
                let delivery = delivery.unwrap();
                let data = delivery.data().to_vec();
                delivery.ack().await.unwrap();
                Some(data)
            } else {
                None
            };
            data.inspect(|data| assert_eq!(*data, format_item(number))).is_some()
        })
        .await;
    }
}

#[tokio::test]
async fn a_claim_for_a_dropped_call_is_given_back_and_uses_no_attempt() {
    let context = create_filled_context(1).await;
    context.proxy.delay(ROUND_TRIP);
    let idle = create_queue(&context.client);
    timeout(ROUND_TRIP, idle.receive()).await.unwrap_err();
    wait_until(async || context.admin.get("/q/qn-0000000000").await.unwrap().1.version() == 1)
        .await;
    assert_eq!(with_timeout(create_queue(&context.admin).receive()).await.unwrap().attempts(), 1);
}

/// For each item that is received. On 3.4 a claim cannot share a transaction with its count.
async fn max_writes_per_item() -> f64 {
    if is_old_server().await { 4.0 } else { 3.0 }
}

/// Drains the queue, and returns the writes for each item. Calls that do not overlap follow.
async fn drain_queue(sessions: usize, tasks: usize, count: usize, claims: bool) -> f64 {
    let context = create_filled_context(count).await;
    let clients = join_all((0..sessions).map(|_| context.connect_another(|client| client))).await;
    let writes = || clients.iter().map(|(_, proxy)| proxy.traffic().writes()).sum::<u64>();
    let queues: Vec<_> = clients.iter().map(|(client, _)| create_queue(client)).collect();
    let next = async |queue: &Queue| {
        if !claims {
            return queue.take().await.unwrap();
        }
        let delivery = queue.receive().await.unwrap();
        let data = delivery.data().to_vec();
        delivery.ack().await.unwrap();
        data
    };
    let before = writes();
    let received = Mutex::new(BTreeSet::new());
    let work = async |queue: &Queue| {
        while received.lock().unwrap().len() < count {
            let data = next(queue).await;
            assert!(received.lock().unwrap().insert(data), "an item has come twice");
        }
    };
    with_timeout(select_all(
        queues.iter().cycle().take(sessions * tasks).map(|queue| Box::pin(work(queue))),
    ))
    .await;
    let cost = (writes() - before) as f64 / count as f64;

    // Once each has found the queue empty, no cancelled call is still at work.
    for queue in &queues {
        assert_eq!(queue.poll().await.unwrap(), None);
    }
    if !claims {
        create_queue(&context.admin).put_many((0..40).map(format_item)).await.unwrap();
        for (number, queue) in queues.iter().cycle().take(40).enumerate() {
            assert_eq!(next(queue).await, format_item(number));
        }
    }
    cost
}

#[tokio::test(flavor = "multi_thread")]
async fn competing_consumers_waste_few_writes() {
    for (sessions, tasks) in [(6, 1), (10, 10)] {
        let costs = (
            drain_queue(sessions, tasks, 600, false).await,
            drain_queue(sessions, tasks, 600, true).await,
        );
        assert!(
            costs.0 <= 2.0 && costs.1 <= max_writes_per_item().await,
            "{sessions} sessions of {tasks}: {costs:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_consumers_do_not_all_race_for_each_new_item() {
    let context = TestContext::new().await;
    let clients = join_all((0..10).map(|_| context.connect_another(|client| client))).await;
    let writes = || clients.iter().map(|(_, proxy)| proxy.traffic().writes()).sum::<u64>();
    let (done, mut finished) = tokio::sync::mpsc::channel(1);
    let mut workers = tokio::task::JoinSet::new();
    for (client, proxy) in &clients {
        proxy.delay(ROUND_TRIP / 4);
        let queue = create_queue(client);
        let done = done.clone();
        workers.spawn(async move {
            while queue.receive().await.unwrap().ack().await.is_ok() && done.send(()).await.is_ok()
            {
            }
        });
    }
    let producer = create_queue(&context.admin);
    let before = writes();
    for number in 0..100 {
        producer.put(format_item(number)).await.unwrap();
        with_timeout(finished.recv()).await;
    }
    assert!(
        (writes() - before) as f64 <= 100.0 * max_writes_per_item().await,
        "{}",
        writes() - before
    );
}

#[tokio::test]
async fn many_items_move_in_one_transaction() {
    let context = TestContext::new().await;
    let queue = create_queue(&context.client);
    queue.put("").await.unwrap();
    queue.take().await.unwrap();
    queue.put_many((0..100).map(format_item)).await.unwrap();
    let before = context.proxy.traffic().writes();
    assert!(queue.take_many(60).await.unwrap().into_iter().eq((0..60).map(format_item)));
    assert!(queue.take_many(usize::MAX).await.unwrap().into_iter().eq((60..100).map(format_item)));
    assert_eq!(context.proxy.traffic().writes() - before, 2);
    assert!(queue.take_many(0).await.unwrap().is_empty());
    if !is_old_server().await {
        let error = queue.put_many(vec![vec![0; 400_000]; 3]).await.unwrap_err();
        assert_eq!((error.kind(), queue.poll().await.unwrap()), (ErrorKind::TooLarge, None));
    }
}

#[tokio::test]
async fn a_bad_item_is_counted_delayed_and_then_a_dead_letter() {
    let context = create_filled_context(2).await;
    let start =
        |client: &Client| Queue::builder(client, "/q").dead_letter("/dead", 3).build().unwrap();
    let failing_consumer = start(&context.client);
    let other = start(&context.admin);
    let first = failing_consumer.receive().await.unwrap();
    context.expire().await;
    wait_for_contender_count(&context.admin, "/q.claims", 0).await;
    let second = other.receive().await.unwrap();
    assert_eq!((first.attempts(), second.attempts(), second.data()), (1, 2, &*format_item(0)));

    let returned = Instant::now();
    let delay = Duration::from_secs(3);
    second.retry_after(delay).await.unwrap();
    let names = context.admin.children("/q.claims").await.unwrap();
    let shape = names[0].rsplit_once('@').map(|(item, time)| (item, time.parse::<u64>().is_ok()));
    assert_eq!((names.len(), shape), (1, Some(("qn-0000000000", true))));
    context.heal().await;
    let _behind = failing_consumer.receive().await.unwrap();
    let third = with_timeout(failing_consumer.receive()).await.unwrap();
    assert!(third.attempts() == 3 && returned.elapsed() >= delay);
    drop(third);

    let dead = Queue::new(&context.admin, "/dead").unwrap();
    tokio::select! {
        again = other.receive() => panic!("{again:?}"),
        letter = with_timeout(dead.take()) => assert_eq!(letter.unwrap(), format_item(0)),
    }
    wait_for_contender_count(&context.admin, "/q", 1).await;
    wait_for_contender_count(&context.admin, "/q.claims", 1).await;
}

#[tokio::test]
async fn stored_claims_delays_and_counts_are_respected() {
    let context = TestContext::new().await;
    let fixture = include_str!("../../fixtures/queue-nodes.txt");
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        context.put(line).await;
    }
    let queue = create_queue(&context.client);
    let delivery = with_timeout(queue.receive()).await.unwrap();
    assert_eq!((delivery.data(), delivery.attempts()), (&b"due"[..], 2));
    context.admin.delete("/q.claims/qn-0000000000").await.unwrap();
    assert_eq!(with_timeout(queue.receive()).await.unwrap().data(), b"claimed");
}
