//! A delivery is a hold.

use std::time::Duration;

use zk_recipes::*;
use zk_recipes_tests::*;

fn create_queue(client: &Client) -> Queue {
    Queue::builder(client, "/q").dead_letter("/dead", 3).build().unwrap()
}

#[tokio::test]
async fn every_consuming_call_skips_claimed_and_delayed_items() {
    let context = TestContext::new().await;
    let worker = create_queue(&context.client);
    let other = create_queue(&context.admin);
    assert_eq!(other.poll().await.unwrap(), None);
    worker.put_many(["held", "parked", "1", "2", "3"]).await.unwrap();
    let held = worker.receive().await.unwrap();
    worker.receive().await.unwrap().retry_after(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(other.poll().await.unwrap().unwrap(), b"1");
    assert_eq!(worker.take().await.unwrap(), b"2");
    assert_eq!(
        (other.take_many(9).await.unwrap(), other.poll().await.unwrap()),
        (vec![b"3".to_vec()], None)
    );
    let (taken, ()) = tokio::join!(with_timeout(other.take()), async { drop(held) });
    assert_eq!(taken.unwrap(), b"held");
}

#[tokio::test]
async fn a_worker_is_told_when_its_session_ends_and_its_token_is_overtaken() {
    let context = TestContext::new().await;
    create_queue(&context.admin).put("job").await.unwrap();
    let first = create_queue(&context.client).receive().await.unwrap();
    first.transaction([Op::set("/q", "mine")]).await.unwrap();
    context.expire().await;
    let second = with_timeout(create_queue(&context.admin).receive()).await.unwrap();
    with_timeout(first.lost()).await;
    assert!(!first.is_held() && second.is_held() && second.token() > first.token());
    assert_eq!(
        first.transaction([Op::set("/q", "")]).await.unwrap_err().kind(),
        ErrorKind::NotHeld
    );
    context.admin.delete("/q.claims/qn-0000000000").await.unwrap();
    with_timeout(second.lost()).await;
}

#[tokio::test]
async fn a_silenced_worker_stops_before_the_next_starts_even_if_it_tolerates_a_disconnect() {
    let context = TestContext::simulated(|client| client).await;
    let tolerant = Queue::builder(&context.client, "/q").tolerate_suspension(true).build().unwrap();
    tolerant.put("job").await.unwrap();
    let first = tolerant.receive().await.unwrap();
    context.cut().await;
    context.heal().await;
    assert!(first.is_held());
    context.proxy.silence();
    let _second = with_timeout(create_queue(&context.admin).receive()).await.unwrap();
    assert!(!first.is_held());
}

#[tokio::test]
async fn clean_stops_use_no_attempt_and_failures_still_count() {
    let context = TestContext::new().await;
    create_queue(&context.admin).put("job").await.unwrap();
    for round in 0..8 {
        let client = context.direct_builder().connect().await.unwrap();
        let job = with_timeout(create_queue(&client).receive()).await.unwrap();
        assert_eq!(job.attempts(), 1 + round / 4);
        match round % 4 {
            0 | 1 => job.give_back().await.unwrap(),
            2 => client.close().await.unwrap(),
            _ => drop(job),
        }
        client.close().await.unwrap();
    }
    // Version 0.2 ignores a name that is neither an item's nor has an `@`.
    let metadata_names = context.admin.children("/q.claims").await.unwrap();
    let stat = context.admin.get("/q/qn-0000000000").await.unwrap().1;
    assert!(
        metadata_names.contains(&format!("qn-0000000000+{}+6+0", stat.czxid())),
        "{metadata_names:?}"
    );
    create_queue(&context.client).receive().await.unwrap().ack().await.unwrap();
    crate::coordination::locks::wait_for_contender_count(&context.admin, "/q.claims", 0).await;
}

#[tokio::test]
async fn the_lock_path_of_java_is_no_container() {
    let context = TestContext::simulated(|client| client).await;
    let queue = Queue::builder(&context.client, "/q").claims_at("/java/locks").build().unwrap();
    queue.put("job").await.unwrap();
    queue.receive().await.unwrap().ack().await.unwrap();
    tokio::time::sleep(Duration::from_secs(300)).await;
    assert!(context.admin.exists("/java/locks").await.unwrap().is_some());
}

#[tokio::test]
async fn a_claim_without_notifications_is_respected_until_it_is_deleted() {
    let context = TestContext::simulated(|client| client).await;
    context.put("/q/qn-0000000000=1 /q/qn-0000000001=2 /q/qn-0000000002=3 /q.claims").await;
    let queue = create_queue(&context.client);
    queue.receive().await.unwrap().ack().await.unwrap();
    context
        .admin
        .create("/q.claims/qn-0000000001", "")
        .acl([Acl::anyone(Permissions::ADMIN)])
        .await
        .unwrap();
    let _third = with_timeout(queue.receive()).await.unwrap();
    let (second, deleted) = tokio::join!(
        with_timeout(queue.receive()),
        context.admin.delete("/q.claims/qn-0000000001")
    );
    assert_eq!((second.unwrap().data(), deleted.is_ok()), (&b"2"[..], true));
}
