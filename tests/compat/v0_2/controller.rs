//! A controller follows typed broker and partition nodes. While it leads, it gives each partition whose
//! broker has gone to a live one, and writes that under its term's token.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use zk_recipes::{
    Client, LeaderLatch, Op, PathChildrenCache, PersistentNode, Term, TreeCache, TypedCache, Znode,
};

use super::{Outcome, run};

#[derive(Deserialize, Serialize)]
struct Broker {
    host: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Partition {
    host: Option<String>,
    controller_token: i64,
}

struct Cluster {
    brokers: TypedCache<Broker>,
    partitions: TypedCache<Partition>,
}

impl Cluster {
    async fn follow(client: &Client) -> Outcome<Self> {
        let brokers = PathChildrenCache::builder(client, "/brokers").json::<Broker>();
        let partitions = TreeCache::builder(client, "/topics").decode(|node: &Znode| {
            let state = node.data().filter(|_| node.path().name() == "state");
            state.map(serde_json::from_slice::<Partition>).transpose()
        });
        Ok(Self { brokers: brokers.start().await?, partitions: partitions.start().await? })
    }

    async fn lead(&self, term: &Term) -> Outcome {
        let (mut brokers, mut partitions) = (self.brokers.subscribe(), self.partitions.subscribe());
        loop {
            self.brokers.sync().await?;
            self.partitions.sync().await?;
            self.reassign(term).await?;
            tokio::select! {
                Some(_) = brokers.next() => {}
                Some(_) = partitions.next() => {}
                else => return Ok(()),
            }
        }
    }

    async fn reassign(&self, term: &Term) -> Outcome {
        let brokers = self.brokers.snapshot();
        let hosts: Vec<&String> = brokers.iter().map(|(_, broker)| &broker.host).collect();
        let mut writes = Vec::new();
        for (node, partition) in &self.partitions.snapshot() {
            let is_served = partition.host.as_ref().is_some_and(|host| hosts.contains(&host));
            if let Some(host) = hosts.first().filter(|_| !is_served) {
                let new =
                    Partition { host: Some(host.to_string()), controller_token: term.token() };
                writes
                    .push(Op::set(node.path(), serde_json::to_vec(&new)?).version(node.version()));
            }
        }
        if !writes.is_empty() {
            term.transaction(writes).await?;
        }
        Ok(())
    }
}

async fn controller(client: Client, id: &str) -> Outcome {
    let cluster = Cluster::follow(&client).await?;
    let election = LeaderLatch::builder(&client, "/controller").id(id);
    let lead = async |term: Term| {
        while let Err(error) = cluster.lead(&term).await {
            eprintln!("{id} starts again: {error}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    Ok(election.run_while_leader(lead).await?)
}

async fn broker(client: &Client, host: &str) -> Outcome<PersistentNode> {
    let data = serde_json::to_vec(&Broker { host: host.to_owned() })?;
    Ok(PersistentNode::builder(client, format!("/brokers/{host}"), data).start().await?)
}

#[tokio::test]
async fn a_second_controller_takes_over_with_a_higher_token() -> Outcome {
    const STATE: &str = "/topics/orders/0/state";
    run("controller", async |client| {
        client.create_json(STATE, &Partition::default()).with_parents().await?;
        let observer = Cluster::follow(&client).await?.partitions;
        let token_once_on = async |host: &str| {
            let is_there = |partition: &Partition| partition.host.as_deref() == Some(host);
            let all = observer.wait_until(|all| all.get(STATE).is_some_and(is_there)).await?;
            Outcome::Ok(all.get(STATE).ok_or("it has gone")?.controller_token)
        };

        let first = tokio::spawn(controller(client.clone(), "first"));
        let a = broker(&client, "a").await?;
        let first_token = token_once_on("a").await?;

        let second = tokio::spawn(controller(client.clone(), "second"));
        first.abort();
        assert!(first.await.is_err_and(|error| error.is_cancelled()));
        let _b = broker(&client, "b").await?;
        a.close().await?;
        assert!(token_once_on("b").await? > first_token);
        second.abort();
        Ok(())
    })
    .await
}
