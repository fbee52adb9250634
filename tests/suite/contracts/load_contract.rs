//! The lines of the load contract. `logs.rs` has line 8, and the field cases have more for each.

use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use zk_recipes::ConnectionState::*;
use zk_recipes::request::Reply;
use zk_recipes::retry::{Forever, Never};
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::client::field_cases::lock;
use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

const SECOND: Duration = Duration::from_secs(1);

/// Polls a request once, which queues it.
fn start<T>(request: impl IntoFuture<IntoFuture = Reply<T>>) -> Reply<T> {
    let mut reply = request.into_future();
    assert!((&mut reply).now_or_never().is_none());
    reply
}

#[tokio::test(flavor = "multi_thread")]
async fn line_1_housekeeping_does_not_wait_behind_the_requests_of_the_application() {
    let context = TestContext::with_options(|client| client.session_timeout(4 * SECOND)).await;
    context.admin.create("/large", [7; 100_000]).await.unwrap();
    context.put("/old /watched=1").await;
    let kept = lock(&context.client).await;
    let released = Lock::new(&context.client, "/r").unwrap();
    let released = released.acquire().await.unwrap();
    // These would take half an hour.
    context.proxy.limit_bandwidth(1_000_000);
    let mut gets: Vec<_> = (0..20_000).map(|_| start(context.client.get("/large"))).collect();

    context.client.delete("/old").detach();
    released.release().await.unwrap();
    let cache = NodeCache::builder(&context.client, "/watched").start().await.unwrap();
    with_timeout(cache.wait_until(|snapshot| format_snapshot(snapshot) == "/watched=1"))
        .await
        .unwrap();
    assert_eq!(context.admin.exists("/old").await.unwrap(), None);
    // Longer than the session timeout.
    with_timeout(&mut gets[60]).await.unwrap();
    assert!(kept.is_held() && context.client.state() == Connected);
}

#[tokio::test]
async fn line_2_requests_that_are_not_polled_are_sent_in_order_through_a_disconnect() {
    let context = TestContext::new().await;
    context.put("/q").await;
    context.cut().await;
    let create = |n: u32| start(context.client.create(format!("/q/{n}"), ""));
    let creates: Vec<_> = (0..6000).map(create).collect();
    context.heal().await;
    wait_for_contender_count(&context.admin, "/q", 6000).await;
    let zxids = join_all(creates).await.into_iter().map(|created| created.unwrap().stat().czxid());
    assert!(zxids.is_sorted());
}

/// On 3.4 each needs a second request, for its stat. One at a time, they would take four minutes.
#[tokio::test]
async fn concurrent_sequential_creates_share_their_round_trips() {
    let context = TestContext::new().await;
    context.put("/q").await;
    context.proxy.delay(SECOND / 2);
    let creates: Vec<_> =
        (0..500).map(|_| start(context.client.create_sequential("/q/", ""))).collect();
    for created in with_timeout(join_all(creates)).await {
        let created = created.unwrap();
        assert_eq!(
            context.admin.exists(created.path()).await.unwrap().as_ref(),
            Some(created.stat())
        );
    }
}

#[tokio::test]
async fn line_2_a_waiting_request_that_is_dropped_or_past_its_deadline_is_never_sent() {
    let context = TestContext::new().await;
    context.proxy.hold_replies();
    let _ahead: Vec<_> = (0..5000).map(|_| start(context.client.get("/"))).collect();
    drop(start(context.client.create("/dropped", "")));
    drop(start(context.client.create("/protected", "").protected()));
    let unpolled = start(context.client.create("/unpolled", "").timeout(SECOND / 10));
    let polled = context.client.create("/polled", "").timeout(SECOND / 10);
    assert_eq!(expect_error(polled).await, (ErrorKind::Timeout, false));
    context.proxy.release();
    context.client.create("/marker", "").await.unwrap();
    assert_eq!(expect_error(unpolled).await, (ErrorKind::Timeout, false));
    assert_eq!(
        (context.admin.children("/").await.unwrap().len(), context.proxy.traffic().writes()),
        (1, 1)
    );
}

#[tokio::test]
async fn line_3_a_reply_that_takes_longer_than_the_session_timeout_keeps_the_session() {
    let context = TestContext::simulated(|client| client.session_timeout(3 * SECOND)).await;
    context.admin.create("/large", [7; 900_000]).await.unwrap();
    context.proxy.limit_bandwidth(150_000);
    with_timeout(context.client.get("/large").retry_policy(Never)).await.unwrap();
    context.client.sync().await.unwrap();
    assert_eq!(context.client.state(), Connected);
}

#[tokio::test(flavor = "multi_thread")]
async fn line_3_a_flood_of_notifications_keeps_the_session_with_persistent_watches() {
    let context = TestContext::with_options(|client| client.session_timeout(3 * SECOND)).await;
    let path = format!("/a/{}", "x".repeat(1000));
    context.put(&format!("{path} /a/last")).await;
    let mut events = context.client.watch("/a").recursive().await.unwrap();
    context.proxy.limit_bandwidth(100_000);
    context.admin.transaction((0..600).map(|_| Op::set(&path, ""))).await.unwrap();
    context.admin.set("/a/last", "").await.unwrap();
    loop {
        let event = with_timeout(events.next()).await.unwrap();
        assert_eq!(event.kind(), WatchEventKind::DataChanged);
        if event.path() == "/a/last" {
            break;
        }
    }
    context.client.sync().await.unwrap();
    assert_eq!(context.client.state(), Connected);
}

#[tokio::test]
async fn line_5_a_throttled_request_of_any_kind_is_retried_and_applies_once() {
    let context = TestContext::new().await;
    context.put("/a /tree/x/y /tree/z").await;
    let client = &context.client;
    let stat = client.create("/mine", "").await.unwrap().stat().to_owned();
    // Before 3.6 some calls are two requests, so one in two could hit the same one for ever.
    context.proxy.throttle(2 + u64::from(is_one_shot().await));
    for _ in 0..2 {
        client.create_sequential("/a/n", "").await.unwrap();
        client.create("/a/p", "").protected().await.unwrap();
        client.transaction([Op::set("/a", "")]).await.unwrap();
    }
    assert_eq!(client.get_many(["/a", "/none"]).await.unwrap().len(), 2);
    client.delete("/tree").recursive().retry_policy(Forever::new(SECOND / 100)).await.unwrap();
    context.proxy.throttle(0);
    context.proxy.throttle_next(2);
    client.delete("/mine").guaranteed(&stat).await.unwrap();
    let stat = context.admin.exists("/a").await.unwrap().unwrap();
    assert_eq!((stat.num_children(), stat.version()), (4, 2));
    assert_eq!(context.admin.children("/").await.unwrap(), ["a"]);

    context.proxy.throttle(1);
    assert_eq!(
        expect_error(client.create_sequential("/a/n", "")).await,
        (ErrorKind::Throttled, false)
    );
    assert_eq!(client.state(), Connected);
}

#[tokio::test(flavor = "multi_thread")]
async fn line_5_caches_watches_locks_and_clean_up_wait_while_the_server_throttles() {
    let run = async |(one_shot, one_in): (bool, u64)| {
        let context = TestContext::with_options(|client| {
            client.one_shot_watches(one_shot).retry_policy(Never)
        })
        .await;
        context.put("/a /old /w").await;
        populate(&context.admin, (0..150).map(|n| format!("/a/{n}")), b"").await;
        let client = &context.client;
        let unrelated = lock(&context.client).await;
        let watcher = client.get("/w").watch().await.unwrap().2;
        context.proxy.throttle(1);
        client.delete("/old").detach();
        let work = async {
            let cache = TreeCache::builder(client, "/a").create_parents(true).start().await?;
            let node = PersistentNode::builder(client, "/node", "").start().await?;
            Lock::new(client, "/other")?.acquire().await?.release().await?;
            context.put("/w=1 /a/late").await;
            cache.sync().await?;
            node.ready().await?;
            Ok::<_, Error>((cache.snapshot(), watcher.await?))
        };
        let stop_throttling = async {
            wait_until(async || context.proxy.traffic().throttled() > 30).await;
            context.proxy.throttle(one_in);
        };
        let (snapshot, event) =
            with_timeout(async { tokio::join!(work, stop_throttling).0 }).await.unwrap();
        assert_eq!((snapshot.len(), snapshot.problems().count()), (152, 0));
        assert_eq!(event.kind(), WatchEventKind::DataChanged);
        wait_until(async || context.admin.exists("/old").await.unwrap().is_none()).await;
        assert!(unrelated.is_held() && client.state() == Connected);
    };
    join_all([(false, 0), (true, 0), (false, 3), (true, 7)].map(run)).await;
}

#[tokio::test]
async fn line_5_a_watch_whose_removal_is_throttled_is_still_removed() {
    let server = TestServer::start().await.unwrap();
    let context = TestContext::on_hosts(server.connect_string(), |client| client).await;
    context.put("/a").await;
    let cache = TreeCache::builder(&context.client, "/a").start().await.unwrap();
    cache.sync().await.unwrap();
    context.proxy.throttle_next(2);
    cache.close().await;
    // One-shot watches are never removed, but deleting the node fires them.
    if is_one_shot().await {
        context.admin.delete("/a").await.unwrap();
    }
    wait_until(async || server.watch_count().await.unwrap() == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn line_5_a_burst_gets_through_a_server_that_really_throttles() {
    let server = TestServer::builder().jvm_option("-Dzookeeper.throttled_op_wait_time=5");
    let server =
        server.jvm_option("-Dzookeeper.request_throttle_max_requests=20").start().await.unwrap();
    let client = builder(server.connect_string()).retry_policy(Forever::new(SECOND / 50));
    let client = client.connect().await.unwrap();
    client.create("/q", "").await.unwrap();
    let creates = (0..5000).map(|_| client.create_sequential("/q/n", "").into_future());
    with_timeout(join_all(creates)).await.into_iter().for_each(|created| drop(created.unwrap()));
    assert_eq!(client.children("/q").await.unwrap().len(), 5000);
    assert_eq!(client.state(), Connected);
}

/// An executor is the only code of the application that the connection's thread calls.
struct Executor<F>(F);

impl<F: Fn() + Send + Sync + 'static> Wake for Executor<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll_with(future: &mut (impl Future + Unpin), on_wake: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(Executor(on_wake)));
    assert!(future.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
}

#[tokio::test]
async fn line_7_a_thread_that_dies_closes_the_client_and_every_handle_says_why() {
    let context = TestContext::on_real_server(|client| client).await;
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    let node = PersistentNode::builder(&context.client, "/n", "").start().await.unwrap();
    let guard = Lock::new(&context.client, "/l").unwrap().tolerate_suspension(true);
    let guard = guard.acquire().await.unwrap();

    // It survives this one.
    context.proxy.hold_replies();
    let mut get = context.client.get("/").into_future();
    poll_with(&mut get, || panic!("the executor is broken"));
    context.proxy.release();
    context.client.sync().await.unwrap();

    let mut states = context.client.state_changes();
    states.next().await;
    let mut next = pin!(states.next());
    poll_with(&mut next, || panic!("the executor is broken"));
    context.proxy.cut();
    wait_until(async || context.client.state() == Closed).await;
    context.proxy.heal();
    wait_until(async || matches!(node.status(), NodeStatus::Closed)).await;
    let errors = [
        context.client.get("/").await.unwrap_err(),
        with_timeout(cache.wait_until(|_| false)).await.unwrap_err(),
        node.ready().await.unwrap_err(),
        with_timeout(context.client.close()).await.unwrap_err(),
    ];
    for error in errors {
        let says_why = error.to_string().contains("the executor is broken");
        assert!(error.kind() == ErrorKind::Closed && says_why, "{error}");
    }
    assert!(!guard.is_held());
    wait_until(async || context.admin.exists("/n").await.unwrap().is_none()).await;
}

#[tokio::test]
async fn line_7_a_thread_that_is_not_being_run_is_not_called_connected() {
    let context = TestContext::with_options(|client| client.session_timeout(3 * SECOND)).await;
    let guard = lock(&context.client).await;
    let resume = Arc::new(Barrier::new(2));
    context.proxy.hold_replies();
    let mut get = context.client.get("/").into_future();
    let stuck = resume.clone();
    poll_with(&mut get, move || _ = stuck.wait());
    context.proxy.release();
    wait_until(async || context.client.state() == Suspended && !guard.is_held()).await;
    resume.wait();
    with_timeout(context.client.get("/")).await.unwrap();
}

#[tokio::test]
async fn line_9_a_write_that_was_started_before_a_release_or_a_close_is_sent_before_it() {
    let context = TestContext::new().await;
    context.put("/a /l/keep").await;
    for _ in 0..50 {
        let guard = lock(&context.client).await;
        let (set, released) =
            tokio::join!(biased; context.client.set("/a", "").into_future(), guard.release());
        released.unwrap();
        assert!(set.unwrap().mzxid() < context.admin.exists("/l").await.unwrap().unwrap().pzxid());
    }
    let (set, closed) =
        tokio::join!(biased; context.client.set("/a", "").into_future(), context.client.close());
    assert!(set.is_ok() && closed.is_ok());
}

#[tokio::test]
async fn a_guaranteed_delete_checks_its_node_again_after_a_disconnect() {
    let context = TestContext::new().await;
    let stat = *context.admin.create("/a", "").await.unwrap().stat();
    // The check is answered, and the delete that follows it is throttled.
    let before = context.proxy.traffic();
    context.proxy.hold_replies();
    let delete = context.client.delete("/a").guaranteed(&stat);
    let delete = start(delete.retry_policy(Forever::new(2 * SECOND)));
    wait_until(async || context.proxy.traffic().requests() > before.requests()).await;
    context.proxy.throttle(1);
    context.proxy.release();
    wait_until(async || context.proxy.traffic().throttled() > 0).await;
    context.cut().await;
    context.commit("-/a +/a=another").await;
    context.heal().await;
    with_timeout(delete).await.unwrap();
    assert!(context.admin.exists("/a").await.unwrap().is_some());
}

#[tokio::test]
async fn line_9_a_close_says_so_if_its_clean_up_was_not_done() {
    for is_refused in [false, true] {
        let context = TestContext::new().await;
        context.put("/a/child").await;
        context.proxy.delay(SECOND / 5);
        context.proxy.throttle(u64::from(!is_refused));
        context.client.delete("/a").detach();
        let error = with_timeout(context.client.close()).await.unwrap_err();
        let kind = if is_refused { ErrorKind::NotEmpty } else { ErrorKind::ConnectionLoss };
        assert!(error.kind() == kind && error.to_string().contains("clean-up"), "{error}");
    }
}

#[tokio::test]
async fn line_9_a_node_that_is_closed_while_its_create_is_in_flight_is_removed() {
    let run = async |(form, expires): (&str, bool)| {
        let context = TestContext::new().await;
        context.put("/p").await;
        let node = PersistentNode::builder(&context.client, "/p/n", "");
        let node = if form.contains("persistent") { node.persistent() } else { node };
        let node = if form.contains("sequential") { node.sequential() } else { node };
        let node = if form.contains("protected") { node.protected() } else { node };
        let node = node.start().await.unwrap();
        let lost = context.proxy.lose_next_reply();
        context.admin.delete(node.ready().await.unwrap()).await.unwrap();
        with_timeout(lost).await;
        if expires {
            context.expire().await;
        }
        let (closed, ()) = tokio::join!(biased; node.close(), context.heal());
        if closed.is_ok() {
            assert_eq!(context.admin.children("/p").await.unwrap(), [""; 0], "{form}, {expires}");
        }
        wait_for_contender_count(&context.admin, "/p", 0).await;
    };
    let forms = ["", "sequential", "protected", "persistent", "persistent sequential protected"];
    join_all(forms.into_iter().flat_map(|form| [(form, false), (form, true)]).map(run)).await;
}

#[tokio::test]
async fn ensure_path_says_whether_it_may_have_created_anything() {
    let context = TestContext::with_options(|client| client.retry_policy(Never)).await;
    let lost = context.proxy.lose_next_reply();
    assert_eq!(
        expect_error(context.client.ensure_path("/a")).await,
        (ErrorKind::ConnectionLoss, true)
    );
    lost.await;
    assert_eq!(
        expect_error(context.client.ensure_path("/b").timeout(SECOND / 20)).await,
        (ErrorKind::Timeout, false)
    );
    assert_eq!(context.admin.children("/").await.unwrap(), ["a"]);

    // The parent is created, and its ACL then refuses the child.
    let (client, _proxy) =
        context.connect_another(|c| c.default_acl([Acl::anyone(Permissions::READ)])).await;
    assert_eq!(expect_error(client.ensure_path("/c/d")).await, (ErrorKind::NoAuth, true));
    assert_eq!(expect_error(client.ensure_path("/c/d")).await, (ErrorKind::NoAuth, false));
}

#[tokio::test]
async fn line_2_a_consumer_that_is_not_polled_holds_up_no_other() {
    let context = TestContext::new().await;
    let queue = Queue::new(&context.client, "/jobs").unwrap();
    for item in ["a", "b"] {
        queue.put(item).await.unwrap();
    }
    let mut peek = Box::pin(queue.peek());
    let mut poll = Box::pin(queue.poll());
    assert!((&mut peek).now_or_never().is_none());
    assert!((&mut poll).now_or_never().is_none());
    assert_eq!(with_timeout(queue.take()).await.unwrap(), b"a");
    assert_eq!(with_timeout(queue.take()).await.unwrap(), b"b");

    let mut waiting = Box::pin(queue.take());
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut waiting).await.is_err());
    drop(poll);
    queue.put("c").await.unwrap();
    assert_eq!(with_timeout(waiting).await.unwrap(), b"c");
}

#[tokio::test]
async fn line_1_a_burst_of_puts_makes_few_receipts() {
    let context = TestContext::new().await;
    let queue = Queue::new(&context.client, "/jobs").unwrap();
    queue.put("first").await.unwrap();
    let done = std::cell::Cell::new(false);
    let puts = async {
        futures_util::future::try_join_all((0..2000).map(|_| queue.put(""))).await.unwrap();
        done.set(true);
    };
    let count = async {
        let mut most = 0;
        while !done.get() {
            most = most.max(context.admin.children("/jobs.receipts").await.unwrap().len());
        }
        most
    };
    let ((), most) = with_timeout(futures_util::future::join(puts, count)).await;
    assert!(most < 600, "{most}");
    assert_eq!(context.admin.children("/jobs").await.unwrap().len(), 2001);
}
