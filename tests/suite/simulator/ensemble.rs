//! Several simulated servers: lag, elections and restarts.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use zk_recipes::*;
use zk_recipes_testkit::Simulator;
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_follower_lags_while_its_uplink_is_held_and_stops_serving_after_five_seconds() {
    let zookeeper = Simulator::new(1);
    let leader = zookeeper.leader().await.unwrap();
    let links = [leader, (leader + 1) % 3].map(|n| zookeeper.proxy_to(n));
    let follower = (leader + 1) % 3;
    let writer = links[0].client().connect().await.unwrap();
    let reader = links[1].client().connect().await.unwrap();
    zookeeper.uplink(follower).hold_replies();
    let began = Instant::now();
    writer.create("/a", "").await.unwrap();
    assert_eq!(reader.exists("/a").await.unwrap(), None);
    wait_for_state(&reader, ConnectionState::Suspended).await;
    assert!((5 * SECOND..6 * SECOND).contains(&began.elapsed()));
    zookeeper.uplink(follower).heal();
    assert!(reader.exists("/a").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn sessions_and_nodes_outlast_an_election_and_nothing_is_served_without_a_majority() {
    let zookeeper = Simulator::new(2);
    let client = zookeeper.client().connect().await.unwrap();
    let first = *client.create("/a", "").ephemeral().await.unwrap().stat();
    let old = zookeeper.stop_leader().await.unwrap();
    wait_for_state(&client, ConnectionState::Reconnected).await;
    let later = client.set("/a", "1").await.unwrap();
    assert_eq!((later.czxid(), later.mzxid() >> 32), (first.czxid(), (first.czxid() >> 32) + 1));

    assert_ne!(zookeeper.stop_leader().await.unwrap(), old);
    sleep(20 * SECOND).await;
    assert_eq!(client.state(), ConnectionState::Suspended);
    zookeeper.restart(old);
    assert_eq!(client.get("/a").await.unwrap().1, later);
}

#[tokio::test(start_paused = true)]
async fn a_session_gets_a_whole_timeout_after_a_restart() {
    let zookeeper = Simulator::builder(3).servers(1).start();
    let link = zookeeper.proxy();
    let owner = link.client().session_timeout(10 * SECOND).connect().await.unwrap();
    owner.create("/a", "").ephemeral().await.unwrap();
    zookeeper.stop(0);
    link.cut();
    sleep(60 * SECOND).await;
    zookeeper.restart(0);
    let other = zookeeper.client().connect().await.unwrap();
    let began = Instant::now();
    other.wait_until_absent("/a").await.unwrap();
    assert!((8 * SECOND..11 * SECOND).contains(&began.elapsed()), "{:?}", began.elapsed());
}
