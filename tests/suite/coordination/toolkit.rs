//! The toolkit, and the recipe that the manual builds from it.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use zk_recipes::retry::Never;
use zk_recipes::toolkit::*;
use zk_recipes::*;
use zk_recipes_tests::*;

use self::on_call::OnCall;
use crate::coordination::locks::wait_for_contender_count;

#[allow(unreachable_pub)]
mod on_call {
    // The build script copies it from docs/writing-a-recipe.md.
    include!(concat!(env!("OUT_DIR"), "/writing-a-recipe.rs"));
}

#[tokio::test]
async fn the_manuals_recipe_loses_its_turn_to_an_expiry_and_to_a_deletion_and_queues_again() {
    let context = TestContext::new().await;
    let join = |client| OnCall::join(client, "/rota", 2).unwrap();
    let first = join(&context.client);
    let second = join(&context.admin);
    let first_turn = with_timeout(first.turn()).await.unwrap();
    let second_turn = with_timeout(second.turn()).await.unwrap();
    let third = join(&context.admin);
    wait_for_contender_count(&context.admin, "/rota", 3).await;
    assert!(third.turn().now_or_never().is_none());

    context.expire().await;
    let third_turn = with_timeout(third.turn()).await.unwrap();
    assert!(!first_turn.is_held() && second_turn.is_held());
    context.heal().await;
    wait_for_contender_count(&context.admin, "/rota", 3).await;
    assert!(first.turn().now_or_never().is_none());

    let line = WaitingLine::new(&context.admin, "/rota", "on-call-").unwrap();
    let oldest = line.contenders().await.unwrap().remove(0);
    context.admin.delete(format!("/rota/{}", oldest.name())).await.unwrap();
    with_timeout(second_turn.lost()).await;
    assert!(with_timeout(first.turn()).await.unwrap().token() > third_turn.token());
    wait_for_contender_count(&context.admin, "/rota", 3).await;

    drop(third);
    with_timeout(second.turn()).await.unwrap();
    first.close().await.unwrap();
    assert_eq!(first.turn().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(line.contenders().await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_contenders_never_exceed_what_the_rule_admits() {
    let context = TestContext::new().await;
    context.put("/line/foreign").await;
    context.proxy.delay(Duration::from_millis(20));
    let line = WaitingLine::new(&context.client, "/line", "slot-").unwrap();
    let line =
        line.admission(|ahead| if ahead.len() < 5 { Admission::Now } else { Admission::AfterAny });
    let slots = tokio::sync::Semaphore::new(5);
    let contend = async |number: u64| {
        let mut place = line.place();
        // One in ten gives up, at some point on its way.
        let wait_timeout =
            Duration::from_millis(if number.is_multiple_of(10) { number } else { 90_000 });
        let Some(turn) = timeout(wait_timeout, place.wait_for_turn()).await else { return 0 };
        let slot = slots.try_acquire().expect("six have their turn at once");
        turn.unwrap().transaction([Op::check("/")]).await.unwrap();
        drop(slot);
        place.leave().await.unwrap();
        1
    };
    assert!(join_all((0..100).map(contend)).await.into_iter().sum::<u32>() >= 90);
    wait_for_contender_count(&context.admin, "/line", 1).await;
}

#[tokio::test]
async fn a_task_cleans_up_before_its_client_closes() {
    let context = TestContext::new().await;
    let client = context.client.clone();
    let task = BackgroundTask::spawn(&context.client, async move |close| {
        close.requested().await;
        client.create("/goodbye", "").await.map(drop)
    });
    let task = task.unwrap();
    drop(task.clone());
    assert_eq!(context.client.exists("/goodbye").await.unwrap(), None);
    drop(task);
    context.client.close().await.unwrap();
    assert!(context.admin.exists("/goodbye").await.unwrap().is_some());
}

#[tokio::test]
async fn work_is_run_again_in_the_next_session_but_not_after_a_refusal() {
    let context = &TestContext::with_options(|client| client.retry_policy(Never)).await;
    let first = context.client.session().await.unwrap().id();
    let mut runs = 0;
    let refused = retry_until_connected(&context.client, |session| {
        runs += 1;
        async move {
            if session.id() == first {
                context.expire().await;
                context.proxy.heal();
            }
            session.get("/missing").await
        }
    });
    assert_eq!((with_timeout(refused).await.unwrap_err().kind(), runs), (ErrorKind::NoNode, 2));
}

#[tokio::test]
async fn a_transaction_applies_once_through_a_lost_reply_and_names_its_own_operations() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let session = context.client.session().await.unwrap();
    let once = ExactlyOnce::new("/r".parse().unwrap());
    let error = once.commit(&session, [Op::set("/a", ""), Op::delete("/none")]).await.unwrap_err();
    assert_eq!((error.kind(), error.failed_op()), (ErrorKind::NoNode, Some(1)));
    let lost = context.proxy.lose_next_reply();
    let heal = lost.map(|()| context.proxy.heal());
    with_timeout(async { tokio::join!(once.commit(&session, [Op::set("/a", "")]), heal).0 })
        .await
        .unwrap();
    assert_eq!(context.admin.exists("/a").await.unwrap().unwrap().version(), 1);
    drop(once);
    wait_for_contender_count(&context.admin, "/r", 0).await;
}

#[tokio::test]
async fn a_hundred_updates_of_one_node_all_count() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let node = CompareAndSet::new(&context.client, "/a").unwrap().compressed(true);
    let updates = (0..100).map(|_| node.update(|old| Ok([old, b"x"].concat())));
    with_timeout(try_join_all(updates)).await.unwrap();
    assert_eq!(context.admin.get("/a").compressed().await.unwrap().0, [b'x'; 100]);
}
