//! Every kind of write with its reply lost, and the policies.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use zk_recipes::ErrorKind::*;
use zk_recipes::retry::{Failure, FixedDelay, Never, RetryPolicy};
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

/// Runs a write whose first reply is lost. `during_outage` runs before the connection returns.
pub(crate) async fn lose_reply<T>(
    context: &TestContext,
    write: impl IntoFuture<Output = T>,
    during_outage: impl Future,
) -> T {
    let reply_lost = context.proxy.lose_next_reply();
    let (outcome, ()) = tokio::join!(with_timeout(write), async {
        with_timeout(reply_lost).await;
        during_outage.await;
        context.proxy.heal();
    });
    outcome
}

async fn run_with_lost_reply<T>(context: &TestContext, write: impl IntoFuture<Output = T>) -> T {
    lose_reply(context, write, async {}).await
}

async fn list_root_children(context: &TestContext) -> Vec<String> {
    context.admin.children("/").await.unwrap()
}

#[tokio::test]
async fn a_set_of_a_node_whose_stat_was_never_received_applies_once_and_is_in_doubt() {
    let context = TestContext::new().await;
    context.put("/a").await;
    assert_eq!(
        run_with_lost_reply(&context, expect_error(context.client.set("/a", "1"))).await,
        (ConnectionLoss, true)
    );
    assert_eq!(context.admin.get("/a").await.unwrap().1.version(), 1);
}

#[tokio::test]
async fn versioned_writes_apply_once_and_say_that_they_may_have() {
    let context = TestContext::new().await;
    context.put("/a /b").await;
    assert_eq!(
        run_with_lost_reply(&context, expect_error(context.client.set("/a", "1").version(0))).await,
        (BadVersion, true)
    );
    let set_acl = context.client.set_acl("/a", [Acl::anyone(Permissions::ALL)]).version(0);
    assert_eq!(run_with_lost_reply(&context, expect_error(set_acl)).await, (BadVersion, true));
    let (data, stat) = context.admin.get("/a").await.unwrap();
    assert_eq!((data, stat.version(), stat.aversion()), (b"1".into(), 1, 1));
    assert_eq!(
        run_with_lost_reply(&context, expect_error(context.client.delete("/b").version(0))).await,
        (NoNode, true)
    );
    assert_eq!(list_root_children(&context).await, ["a"]);
}

#[tokio::test]
async fn a_missing_node_is_a_success_only_for_a_delete_that_allows_it() {
    let context = TestContext::new().await;
    context.put("/a /b/c/d /e").await;
    assert_eq!(
        run_with_lost_reply(&context, expect_error(context.client.delete("/a"))).await,
        (ConnectionLoss, true)
    );
    run_with_lost_reply(&context, context.client.delete("/e").if_exists()).await.unwrap();
    run_with_lost_reply(&context, context.client.delete("/b").recursive()).await.unwrap();
    assert_eq!(list_root_children(&context).await, [""; 0]);
}

#[tokio::test]
async fn a_persistent_create_says_that_the_node_may_be_its_own_on_new_servers() {
    let context = TestContext::new().await;
    let create = |path: &str| context.client.create(path, "");
    for create in [
        create("/plain"),
        create("/container").container(),
        create("/ttl").ttl(Duration::from_secs(600)),
    ] {
        assert_eq!(run_with_lost_reply(&context, expect_error(create)).await, (NodeExists, true));
    }
    run_with_lost_reply(&context, context.client.create("/or-set", "1").or_set()).await.unwrap();
    run_with_lost_reply(&context, context.client.ensure_path("/ensured")).await.unwrap();
    assert_eq!(
        list_root_children(&context).await,
        ["container", "ensured", "or-set", "plain", "ttl"]
    );
}

#[tokio::test]
async fn an_ephemeral_create_is_resolved_by_its_owner() {
    let context = TestContext::new().await;
    let ephemeral = |path: &str| context.client.create(path, "").ephemeral();
    let own = run_with_lost_reply(&context, ephemeral("/own")).await.unwrap();
    assert_eq!(Some(*own.stat()), context.admin.exists("/own").await.unwrap());

    context.admin.create("/taken", "").ephemeral().await.unwrap();
    context.client.exists("/taken").await.unwrap();
    assert_eq!(
        run_with_lost_reply(&context, expect_error(ephemeral("/taken"))).await,
        (NodeExists, false)
    );

    let ended = expect_error(ephemeral("/ended"));
    assert_eq!(lose_reply(&context, ended, context.expire()).await, (ConnectionLoss, true));
    let renewed = ephemeral("/renewed").idempotent();
    let renewed = lose_reply(&context, renewed, context.expire()).await.unwrap();
    assert_eq!(
        renewed.stat().ephemeral_owner(),
        Some(context.client.session().await.unwrap().id())
    );
    assert_eq!(list_root_children(&context).await, ["renewed", "taken"]);
}

#[tokio::test]
async fn sequential_creates_and_transactions_are_sent_twice_only_if_idempotent_on_new_servers() {
    let context = TestContext::new().await;
    let create = || context.client.create_sequential("/n", "");
    let commit = || context.client.transaction([Op::create_sequential("/n", "")]);
    assert_eq!(run_with_lost_reply(&context, expect_error(create())).await, (ConnectionLoss, true));
    context.heal().await;
    assert_eq!(run_with_lost_reply(&context, expect_error(commit())).await, (ConnectionLoss, true));
    context.heal().await;
    assert_eq!(list_root_children(&context).await.len(), 2);
    assert_eq!(
        run_with_lost_reply(&context, create().idempotent()).await.unwrap().path(),
        "/n0000000003"
    );
    assert_eq!(
        run_with_lost_reply(&context, commit().idempotent()).await.unwrap()[0].path(),
        "/n0000000005"
    );
}

#[tokio::test]
async fn a_protected_create_finds_its_node_and_adopts_it_only_within_its_session() {
    for (ephemeral, expire) in [(false, false), (false, true), (true, false), (true, true)] {
        let context = TestContext::new().await;
        let create = context.client.create_sequential("/lock-", "").protected();
        let during_outage = async {
            if expire {
                context.expire().await;
            }
        };
        let created = lose_reply(
            &context,
            if ephemeral { create.ephemeral() } else { create },
            during_outage,
        );
        let created = created.await.unwrap();
        let name = created.path().name();
        assert_eq!(list_root_children(&context).await, [name]);
        let number = u8::from(ephemeral && expire);
        assert_eq!((&name[..3], &name[39..]), ("_c_", &*format!("-lock-000000000{number}")));
        let session = context.client.session().await.unwrap().id();
        assert_eq!(created.stat().ephemeral_owner(), ephemeral.then_some(session));
    }
}

#[tokio::test]
async fn a_protected_create_that_fails_or_is_dropped_leaves_no_node() {
    let context = TestContext::new().await;
    let create = || context.client.create("/node", "").protected();
    assert_eq!(
        run_with_lost_reply(&context, expect_error(create().retry_policy(Never))).await,
        (ConnectionLoss, true)
    );
    wait_until(async || list_root_children(&context).await.is_empty()).await;

    let pinned = context.client.session().await.unwrap().create("/node", "").protected();
    assert_eq!(
        lose_reply(&context, expect_error(pinned), context.expire()).await,
        (SessionExpired, true)
    );
    wait_until(async || list_root_children(&context).await.is_empty()).await;

    context.proxy.hold_replies();
    tokio::select! {
        _ = create() => unreachable!(),
        () = wait_until(async || list_root_children(&context).await.len() == 1) => context.proxy.release(),
    }
    wait_until(async || list_root_children(&context).await.is_empty()).await;
}

#[tokio::test]
async fn a_guaranteed_delete_continues_in_the_background_but_keeps_a_recreated_node() {
    let context = TestContext::with_options(|client| {
        client.connection_timeout(Duration::from_secs(2)).retry_policy(Never)
    })
    .await;
    let mut stats = Vec::new();
    for path in ["/replaced", "/doomed", "/lost"] {
        stats.push(*context.admin.create(path, "").await.unwrap().stat());
    }
    context.cut().await;
    for (path, stat) in ["/replaced", "/doomed"].into_iter().zip(&stats) {
        assert_eq!(
            expect_error(context.client.delete(path).guaranteed(stat)).await,
            (ConnectionLoss, true)
        );
    }
    context.commit("-/replaced +/replaced").await;
    context.heal().await;
    wait_until(async || list_root_children(&context).await == ["lost", "replaced"]).await;

    let delete = context
        .client
        .delete("/lost")
        .guaranteed(&stats[2])
        .retry_policy(FixedDelay::new(Duration::ZERO, 9));
    lose_reply(&context, delete, context.put("/lost")).await.unwrap();
    assert_eq!(list_root_children(&context).await, ["lost", "replaced"]);
}

#[tokio::test]
async fn a_read_is_sent_again() {
    let context = TestContext::new().await;
    context.put("/a=1").await;
    context.proxy.hold_replies();
    let requests = context.proxy.traffic().requests();
    let (read, ()) = tokio::join!(context.client.get("/a"), async {
        wait_until(async || context.proxy.traffic().requests() > requests).await;
        context.cut().await;
        context.proxy.heal();
    });
    assert_eq!(read.unwrap().0, b"1");
}

#[tokio::test]
async fn a_write_that_timed_out_or_was_dropped_while_disconnected_is_never_sent() {
    let context = TestContext::new().await;
    context.cut().await;
    let wait = Duration::from_millis(50);
    assert_eq!(
        expect_error(context.client.create("/timed-out", "").timeout(wait)).await,
        (Timeout, false)
    );
    tokio::time::timeout(wait, context.client.create("/dropped", "")).await.unwrap_err();
    context.heal().await;
    context.client.create("/marker", "").await.unwrap();
    assert_eq!(list_root_children(&context).await, ["marker"]);
}

#[tokio::test]
async fn a_custom_policy_is_called_only_for_connection_failures_on_the_callers_thread() {
    struct Counting(Arc<AtomicU32>, std::thread::ThreadId);
    impl RetryPolicy for Counting {
        fn next_delay(&self, failure: &Failure<'_>) -> Option<Duration> {
            assert_eq!(std::thread::current().id(), self.1);
            assert_eq!(failure.retries(), self.0.fetch_add(1, Ordering::Relaxed));
            (failure.retries() < 2).then_some(Duration::ZERO)
        }
    }
    let context = TestContext::new().await;
    let call_count = Arc::new(AtomicU32::new(0));
    let policy = Counting(call_count.clone(), std::thread::current().id());
    let (client, proxy) = context
        .connect_another(|c| c.retry_policy(policy).connection_timeout(Duration::from_secs(1)))
        .await;
    assert_eq!(expect_error(client.get("/missing")).await, (NoNode, false));
    proxy.cut();
    wait_for_state(&client, ConnectionState::Suspended).await;
    assert_eq!(expect_error(client.get("/").retry_policy(Never)).await, (ConnectionLoss, false));
    assert_eq!(call_count.load(Ordering::Relaxed), 0);
    assert_eq!(expect_error(client.set("/", "")).await, (ConnectionLoss, false));
    assert_eq!(call_count.load(Ordering::Relaxed), 3);
}
