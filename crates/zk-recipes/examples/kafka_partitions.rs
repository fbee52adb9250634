//! Follows a Kafka cluster, and prints each broker's partitions and those that are under-replicated:
//! `kafka_partitions [CONNECT_STRING]`.

use std::collections::BTreeMap;

use serde::Deserialize;
use zk_recipes::{Client, Index, PathChildrenCache, TreeCache, Znode};

#[derive(Deserialize)]
struct Topic {
    /// The brokers that each partition is assigned to.
    partitions: BTreeMap<String, Vec<i32>>,
}

#[derive(Deserialize)]
struct State {
    leader: i32,
    /// The replicas that are in sync.
    isr: Vec<i32>,
}

/// `orders-3`
fn name((node, _): (&Znode, &State)) -> String {
    node.wildcards().join("-").escape_debug().to_string()
}

#[tokio::main]
async fn main() -> zk_recipes::Result<()> {
    let servers = std::env::args().nth(1).unwrap_or("localhost:2181".into());
    let client = Client::builder(servers).connect().await?;

    let by_leader = Index::new(|state: &State| [state.leader]);
    let brokers = PathChildrenCache::builder(&client, "/brokers/ids").names_only().start().await?;
    let topics = TreeCache::builder(&client, "/brokers/topics").matching("*");
    let topics = topics.json::<Topic>().start().await?;
    let states = TreeCache::builder(&client, "/brokers/topics").matching("*/partitions/*/state");
    let states = states.json::<State>().index(&by_leader).start().await?;

    loop {
        tokio::try_join!(brokers.ready(), topics.ready(), states.ready())?;
        let ids = brokers.snapshot();
        let assigned = topics.snapshot();
        let now = states.snapshot();
        for id in ids.iter().filter_map(|broker| broker.path().name().parse::<i32>().ok()) {
            println!(
                "broker {id} leads: {}",
                Vec::from_iter(now.lookup(&by_leader, &id).map(name)).join(" ")
            );
        }
        let is_short = |(node, state): &(&Znode, &State)| {
            let [topic, partition] = node.wildcards()[..] else { return false };
            let topic = assigned.get(format!("/brokers/topics/{topic}"));
            let replicas = topic.and_then(|topic| topic.partitions.get(partition));
            replicas.is_some_and(|replicas| state.isr.len() < replicas.len())
        };
        let short = Vec::from_iter(now.iter().filter(is_short).map(name));
        println!("under-replicated ({}): {}\n", now.status(), short.join(" "));
        assigned
            .problems()
            .chain(now.problems())
            .for_each(|problem| eprintln!("warning: {problem}"));

        tokio::select! {
            changed = brokers.wait_until(|next| next.revision() > ids.revision()) => drop(changed?),
            changed = topics.wait_until(|next| next.revision() > assigned.revision()) => drop(changed?),
            changed = states.wait_until(|next| next.revision() > now.revision()) => drop(changed?),
        }
    }
}
