//! Line 11 of the load contract: a queue pays for the work at hand.

use std::time::Duration;

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_tests::*;

const ITEMS: u64 = 20;

/// The requests and the bytes for each item that is received and acknowledged, after the first.
async fn measure_delivery_cost(layout: QueueLayout, unavailable_count: usize) -> (u64, u64) {
    let context = TestContext::new().await;
    context.put("/q /q.claims").await;
    let name = |n: usize| {
        if layout == QueueLayout::Delay {
            format!("queue-|7FFFFFFFFFFF|{n:010}")
        } else {
            format!("qn-{n:010}")
        }
    };
    populate(&context.admin, (0..unavailable_count).map(|n| format!("/q/{}", name(n))), b"").await;
    if layout == QueueLayout::Simple {
        populate(
            &context.admin,
            (0..unavailable_count).map(|n| format!("/q.claims/{}@99999999999999", name(n))),
            b"",
        )
        .await;
    }
    let [consumer, producer] = [&context.client, &context.admin]
        .map(|client| Queue::builder(client, "/q").layout(layout).build().unwrap());
    let mut before = context.proxy.traffic();
    for round in 0..=ITEMS {
        let (job, put) =
            tokio::join!(with_timeout(consumer.receive()), producer.put_many(["good"]));
        put.and(job.unwrap().ack().await).unwrap();
        if round == 0 {
            before = context.proxy.traffic();
        }
    }
    let after = context.proxy.traffic();
    (
        (after.requests() - before.requests()) / ITEMS,
        (after.bytes_received() - before.bytes_received()) / ITEMS,
    )
}

#[tokio::test]
async fn parked_and_future_items_add_nothing_to_the_cost_of_a_delivery_with_persistent_watches() {
    for layout in [QueueLayout::Simple, QueueLayout::Delay] {
        let few = measure_delivery_cost(layout, 2000).await;
        let many = measure_delivery_cost(layout, 20_000).await;
        assert!(
            many.0 <= 2 * few.0 && many.1 <= 2 * few.1 && many.1 < 2000,
            "{layout:?}: {few:?}, {many:?}"
        );
    }
}

#[tokio::test]
async fn one_put_costs_each_of_a_hundred_idle_sessions_a_few_requests() {
    let context = TestContext::simulated(|client| client).await;
    let clients = context.connect_clients(100).await;
    let producer = Queue::new(&context.admin, "/q").unwrap();
    context.proxy.delay(Duration::from_millis(20));
    let queues = Vec::from_iter(clients.iter().map(|client| Queue::new(client, "/q").unwrap()));
    let work = async |queue: &Queue| while queue.receive().await.unwrap().ack().await.is_ok() {};
    let measure = async {
        for round in 1..=5 {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let before = context.proxy.traffic().requests();
            producer.put("job").await.unwrap();
            tokio::time::sleep(Duration::from_secs(5)).await;
            assert_eq!(queues.iter().map(|queue| queue.stats().acknowledged()).sum::<u64>(), round);
            let requests = context.proxy.traffic().requests() - before;
            let max_requests = if is_one_shot().await { 2000 } else { 600 };
            assert!(requests <= max_requests, "{requests} in round {round}");
        }
    };
    tokio::select! { _ = join_all(queues.iter().map(work)) => unreachable!(), () = measure => {} }
}
