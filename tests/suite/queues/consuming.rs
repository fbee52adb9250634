//! `consume`.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};
use zk_recipes::*;
use zk_recipes_tests::*;

const SHORT_DELAY: Duration = Duration::from_millis(20);

fn create_builder(client: &Client) -> QueueBuilder {
    Queue::builder(client, "/q").dead_letter("/dead", 3).backoff(SHORT_DELAY, 4 * SHORT_DELAY)
}

#[tokio::test]
async fn ok_acknowledges_and_an_error_or_a_panic_ends_as_a_dead_letter_with_its_cause() {
    let context = TestContext::new().await;
    let queue = create_builder(&context.client).build().unwrap();
    let calls = Mutex::new(Vec::new());
    queue.put_many(["fine", "error", "panic", "flaky"]).await.unwrap();
    let pool = queue.consume(2, async |job: &Delivery| {
        calls.lock().unwrap().push(format!(
            "{}{}",
            String::from_utf8_lossy(job.data()),
            job.attempts()
        ));
        match (job.data(), job.attempts()) {
            (b"panic", _) => panic!("this handler panics on purpose"),
            (b"error", _) | (b"flaky", 1) => Err("the disk is full"),
            _ => Ok(()),
        }
    });
    let all_ended =
        wait_until(async || (queue.stats().acknowledged(), queue.stats().dead_letters()) == (2, 2));
    pool.until(all_ended).await.unwrap();
    let mut calls = calls.into_inner().unwrap();
    calls.sort();
    assert_eq!(calls.join(" "), "error1 error2 error3 fine1 flaky1 flaky2 panic1 panic2 panic3");
    assert_eq!((queue.stats().retried(), queue.stats().held()), (5, 0));
    let letters = queue.dead_letters().await.unwrap();
    assert_eq!((letters.len(), queue.peek().await.unwrap()), (2, None));
    for letter in &letters {
        let cause =
            if letter.data() == b"error" { "the disk is full" } else { "the handler panicked" };
        assert!(letter.cause().unwrap().contains(cause), "{:?}", letter.cause());
    }
}

#[tokio::test]
async fn a_shutdown_lets_jobs_finish_within_the_grace_period_and_gives_back_the_rest() {
    let context = TestContext::new().await;
    let queue =
        create_builder(&context.client).grace_period(Duration::from_secs(1)).build().unwrap();
    queue.put("endless").await.unwrap();
    for _ in 0..4 {
        queue.put("short").await.unwrap();
        let started = AtomicUsize::new(0);
        let (stopping, stopped) = tokio::sync::watch::channel(false);
        let pool = queue.consume(5, async |job: &Delivery| {
            assert_eq!(job.attempts(), 1);
            started.fetch_add(1, SeqCst);
            stopped.clone().wait_for(|stopped| *stopped && job.data() == b"short").await.map(drop)
        });
        let signal = async {
            wait_until(async || started.load(SeqCst) == 2).await;
            stopping.send_replace(true);
        };
        with_timeout(pool.until(signal)).await.unwrap();
        assert_eq!(context.admin.children("/q").await.unwrap(), ["qn-0000000000"]);
        assert_eq!(context.admin.exists("/q.claims/qn-0000000000").await.unwrap(), None);
    }
    assert_eq!((queue.stats().given_back(), queue.stats().acknowledged()), (4, 4));
}

#[tokio::test]
async fn a_handler_is_stopped_with_its_delivery_and_the_pool_survives_the_outage() {
    struct Running<'a>(&'a AtomicUsize);
    impl Drop for Running<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }
    let context = TestContext::new().await;
    let queue = create_builder(&context.client).build().unwrap();
    let running = AtomicUsize::new(0);
    let attempts = Mutex::new(Vec::new());
    queue.put("job").await.unwrap();
    let pool = queue.consume(1, async |job: &Delivery| {
        running.fetch_add(1, SeqCst);
        let _running = Running(&running);
        attempts.lock().unwrap().push(job.attempts());
        if job.attempts() == 1 { pending().await } else { Ok::<_, Error>(()) }
    });
    let faults = async {
        for loses_session in [false, true] {
            wait_until(async || running.load(SeqCst) == 1).await;
            if loses_session {
                context.expire().await
            } else {
                context.cut().await
            }
            wait_until(async || running.load(SeqCst) == 0).await;
            context.heal().await;
        }
        wait_until(async || queue.stats().acknowledged() == 1).await;
    };
    with_timeout(pool.until(faults)).await.unwrap();
    assert_eq!((attempts.into_inner().unwrap(), queue.stats().lost()), (vec![1, 1, 2], 2));
}

#[tokio::test]
async fn a_hundred_workers_on_slow_connections_do_each_job_once() {
    let context = TestContext::new().await;
    Queue::new(&context.admin, "/q")
        .unwrap()
        .put_many((0..1000u16).map(u16::to_be_bytes))
        .await
        .unwrap();
    let clients = context.connect_clients(10).await;
    let done = Mutex::new(BTreeSet::new());
    context.proxy.delay(SHORT_DELAY);
    let pools = clients.iter().map(|client| {
        let pool = create_builder(client).build().unwrap().consume(10, async |job: &Delivery| {
            sleep(SHORT_DELAY).await;
            let is_new = done.lock().unwrap().insert((job.data().to_vec(), job.attempts()));
            if is_new { Ok(()) } else { Err("it has come twice") }
        });
        pool.until(wait_until(async || done.lock().unwrap().len() == 1000))
    });
    try_join_all(pools).await.unwrap();
    assert!(done.lock().unwrap().iter().all(|(_, attempts)| *attempts == 1));
    assert!(context.admin.children("/q").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_pool_ends_with_a_refusal_and_does_not_hang_in_an_outage() {
    let context = TestContext::simulated(|client| client).await;
    let queue = create_builder(&context.client).build().unwrap();
    let pool = |workers| queue.consume(workers, async |_: &Delivery| Ok::<_, Error>(()));
    assert_eq!(pool(0).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    queue.put("job").await.unwrap();
    context.restrict("/q", Permissions::READ | Permissions::ADMIN).await;
    assert_eq!(with_timeout(pool(2)).await.unwrap_err().kind(), ErrorKind::NoAuth);
    context.cut().await;
    let began = Instant::now();
    pool(2).until(sleep(Duration::from_secs(1))).await.unwrap();
    assert!(began.elapsed() < Duration::from_secs(2));
}

#[tokio::test]
async fn an_item_that_may_not_be_read_stops_no_pool() {
    let context = TestContext::new().await;
    let queue = create_builder(&context.client).build().unwrap();
    queue.put_many(["secret", "good"]).await.unwrap();
    context.restrict("/q/qn-0000000000", Permissions::ADMIN).await;
    let pool = queue.consume(2, async |_: &Delivery| Ok::<_, Error>(()));
    pool.until(wait_until(async || queue.stats().acknowledged() == 1)).await.unwrap();
    assert_eq!(queue.stats().last_error().unwrap().path(), Some("/q/qn-0000000000"));
}
