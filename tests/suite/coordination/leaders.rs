//! Leader election.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use zk_recipes::*;
use zk_recipes_testkit::Proxy;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

async fn join(client: &Client, id: &str) -> LeaderLatch {
    LeaderLatch::builder(client, "/e").id(id).start().await.unwrap()
}

async fn start_three_latches(context: &TestContext) -> (Vec<(Client, Proxy)>, Vec<LeaderLatch>) {
    let connections = join_all((0..3).map(|_| context.connect_another(|client| client))).await;
    let latches = join_all(connections.iter().map(|(client, _)| join(client, ""))).await;
    (connections, latches)
}

/// Waits until one latch is the leader, and asserts that no other is.
async fn wait_for_single_leader(latches: &[LeaderLatch]) -> Term {
    let (term, ..) =
        with_timeout(select_all(latches.iter().map(|latch| Box::pin(latch.elected())))).await;
    assert_eq!(latches.iter().filter(|latch| latch.is_leader()).count(), 1);
    term.unwrap()
}

#[tokio::test]
async fn leadership_transfers_on_resign_and_on_close() {
    let context = TestContext::new().await;
    let a = join(&context.client, "a").await;
    let b = join(&context.admin, "b").await;
    let first = with_timeout(a.elected()).await.unwrap();
    let mut changes = a.changes();
    assert_eq!(with_timeout(changes.next()).await, Some(LeaderEvent::elected(first.token())));
    let ids = async || {
        b.participants().await.unwrap().iter().map(|p| p.id().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!((ids().await, b.is_leader()), (vec!["a".into(), "b".into()], false));
    first.transaction([Op::set("/", "by a")]).await.unwrap();

    a.resign().await;
    assert_eq!(
        expect_error(first.transaction([Op::set("/", "too late")])).await.0,
        ErrorKind::NotHeld
    );
    assert!(with_timeout(b.elected()).await.unwrap().token() > first.token() && !a.is_leader());
    wait_until(async || ids().await == ["b", "a"]).await;
    b.close().await.unwrap();
    let third = with_timeout(a.elected()).await.unwrap();
    for event in [LeaderEvent::Deposed, LeaderEvent::elected(third.token())] {
        assert_eq!(with_timeout(changes.next()).await, Some(event));
    }
    assert_eq!(b.leader().await.unwrap().unwrap().id(), "a");
    assert_eq!(expect_error(b.elected()).await.0, ErrorKind::Closed);
    drop(a);
    assert_eq!(
        (with_timeout(changes.next()).await, with_timeout(changes.next()).await),
        (Some(LeaderEvent::Deposed), None)
    );
    wait_for_contender_count(&context.admin, "/e", 0).await;
}

/// CURATOR-696
#[tokio::test]
async fn new_session_does_not_lead_through_the_node_of_an_old_session() {
    let context =
        TestContext::with_options(|client| client.session_timeout(Duration::from_secs(3))).await;
    let latch = join(&context.client, "a").await;
    let first = with_timeout(latch.elected()).await.unwrap();
    // A node of the same name simulates one that outlives its abandoned session.
    let old = latch.leader().await.unwrap().unwrap().path().clone();
    context.expire().await;
    context.admin.create(&old, "a").ephemeral().await.unwrap();
    context.heal().await;
    wait_for_contender_count(&context.admin, "/e", 2).await;
    tokio::time::timeout(Duration::from_millis(300), latch.elected()).await.unwrap_err();
    context.admin.delete(&old).await.unwrap();
    assert!(with_timeout(latch.elected()).await.unwrap().token() > first.token());
}

/// CURATOR-653
#[tokio::test]
async fn at_most_one_leader_for_every_reconnect_order() {
    let context = TestContext::new().await;
    let (connections, latches) = start_three_latches(&context).await;
    let mut term = wait_for_single_leader(&latches).await;
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for (client, proxy) in &connections {
            proxy.cut();
            wait_for_state(client, ConnectionState::Suspended).await;
        }
        assert!(!latches.iter().any(LeaderLatch::is_leader));
        for index in order {
            connections[index].1.heal();
            wait_for_state(&connections[index].0, ConnectionState::Reconnected).await;
            assert!(latches.iter().filter(|latch| latch.is_leader()).count() <= 1);
        }
        let next = wait_for_single_leader(&latches).await;
        assert!(next.token() > std::mem::replace(&mut term, next.clone()).token());
        wait_for_contender_count(&context.admin, "/e", 3).await;
    }
}

/// CURATOR-724
#[tokio::test]
async fn token_increases_after_all_sessions_expire_and_the_parent_is_deleted() {
    let context = TestContext::new().await;
    let (connections, latches) = start_three_latches(&context).await;
    wait_for_single_leader(&latches).await;
    let highest = context.admin.exists("/e").await.unwrap().unwrap().pzxid();
    connections.iter().for_each(|(_, proxy)| proxy.cut());
    for (client, proxy) in &connections {
        proxy.expire().await.unwrap();
        wait_for_state(client, ConnectionState::Suspended).await;
    }
    context.admin.delete("/e").if_exists().await.unwrap();
    connections.iter().for_each(|(_, proxy)| proxy.heal());
    assert!(wait_for_single_leader(&latches).await.token() > highest);
}

/// CURATOR-171
#[tokio::test]
async fn leader_whose_node_is_deleted_steps_down_and_rejoins() {
    let context = TestContext::new().await;
    let a = join(&context.client, "a").await;
    let b = join(&context.admin, "b").await;
    let term = with_timeout(a.elected()).await.unwrap();
    context.admin.delete(a.leader().await.unwrap().unwrap().path()).await.unwrap();
    with_timeout(term.lost()).await;
    with_timeout(b.elected()).await.unwrap();
    wait_for_contender_count(&context.admin, "/e", 2).await;
    assert!(!a.is_leader());
}

/// FLINK-10052
#[tokio::test]
async fn short_disconnect_ends_a_term_unless_tolerated_and_a_long_one_always_does() {
    let context =
        TestContext::simulated(|client| client.session_timeout(Duration::from_secs(10))).await;
    let tolerant = LeaderLatch::builder(&context.client, "/t")
        .tolerate_suspension(true)
        .start()
        .await
        .unwrap();
    let strict = join(&context.client, "").await;
    let tolerant_term = with_timeout(tolerant.elected()).await.unwrap();
    let lost = with_timeout(strict.elected()).await.unwrap();
    context.cut().await;
    assert!(tolerant_term.is_held() && !lost.is_held());
    // The length of the outage is what is being tested.
    tokio::time::sleep(Duration::from_secs(2)).await;
    context.heal().await;
    assert!(
        with_timeout(strict.elected()).await.unwrap().token() > lost.token()
            && tolerant_term.is_held()
    );

    context.cut().await;
    with_timeout(tolerant_term.lost()).await;
    assert_eq!(context.admin.children("/t").await.unwrap().len(), 1, "the server was first");
}

#[tokio::test]
async fn run_while_leader_cancels_its_task_on_loss_and_restarts_it() {
    let context = TestContext::new().await;
    let (started, mut terms) = tokio::sync::mpsc::unbounded_channel();
    let mut runs = 0;
    let run = LeaderLatch::builder(&context.client, "/e").run_while_leader(move |term| {
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        started.send((term.token(), dropped)).unwrap();
        runs += 1;
        async move {
            let _alive = alive;
            if runs == 1 { std::future::pending().await } else { runs }
        }
    });
    let run = tokio::spawn(run);
    let (first, dropped) = with_timeout(terms.recv()).await.unwrap();
    context.cut().await;
    with_timeout(dropped).await.unwrap_err();
    context.heal().await;
    assert!(with_timeout(terms.recv()).await.unwrap().0 > first);
    assert_eq!(with_timeout(run).await.unwrap().unwrap(), 2);
    assert_eq!(context.admin.children("/e").await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn close_of_a_follower_waits_until_its_node_is_deleted() {
    let context = TestContext::new().await;
    let _leader = join(&context.admin, "a").await;
    let follower = join(&context.client, "b").await;
    context.proxy.delay(Duration::from_millis(200));
    follower.close().await.unwrap();
    assert_eq!(context.admin.children("/e").await.unwrap().len(), 1);
}

#[tokio::test]
async fn observer_tracks_latches_and_selectors_and_reports_staleness() {
    let context = TestContext::new().await;
    let mut observer = LeaderObserver::start(&context.client, "/e").unwrap();
    assert_eq!(with_timeout(observer.changed()).await.unwrap(), None);
    assert_eq!(context.admin.exists("/e").await.unwrap(), None);
    context.put("/e/!foreign").await;
    let join = |id: &str| LeaderLatch::builder(&context.admin, "/e").id(id);
    let first = join("a").selector_layout().start().await.unwrap();
    let _second = join("b").start().await.unwrap();
    assert_eq!(with_timeout(observer.changed()).await.unwrap().unwrap().id(), "a");
    wait_until(async || observer.is_current()).await;

    context.expire().await;
    first.close().await.unwrap();
    assert!(!observer.is_current() && observer.leader().unwrap().id() == "a");
    context.heal().await;
    assert_eq!(with_timeout(observer.changed()).await.unwrap().unwrap().id(), "b");
    observer.close().await;
    assert_eq!(observer.changed().await.unwrap_err().kind(), ErrorKind::Closed);
    assert!(!observer.is_current());

    context.restrict("/private", Permissions::WRITE).await;
    let unauthorized_observer = LeaderObserver::start(&context.client, "/private").unwrap();
    assert!(with_timeout(unauthorized_observer.ready()).await.is_err());
}

#[tokio::test]
async fn leader_task_can_borrow_mutably_across_terms() {
    let context = TestContext::new().await;
    let mut tokens = Vec::new();
    let election = LeaderLatch::builder(&context.client, "/e").run(async |term| {
        tokens.push(term.token());
        if tokens.len() == 1 {
            context.admin.delete("/e").recursive().await.unwrap();
            std::future::pending::<()>().await;
        }
    });
    with_timeout(election).await.unwrap();
    assert!(matches!(tokens[..], [first, second] if first < second));
}
