//! Keeps as many nodes `/replicas/NAME/N` as each `/services/NAME` asks for, with `{"replicas": 3}`:
//! `operator [CONNECT_STRING]`. Start several. One leads, and another takes over when that stops.

use serde::Deserialize;
use zk_recipes::{
    Action, Client, Controller, Error, ErrorKind, LeaderLatch, NodeState, Op, PathChildrenCache,
    Result, Term, TreeCache,
};

#[derive(Deserialize)]
struct Service {
    replicas: u8,
}

/// Its writes apply only while the term lasts.
async fn scale(client: &Client, term: &Term, name: &str, replicas: u8) -> Result<()> {
    let parent = format!("/replicas/{name}");
    let mut ops = Vec::new();
    let wanted = Vec::from_iter((0..replicas).map(|number| number.to_string()));
    let present = match client.children(&parent).await {
        Err(error) if error.kind() == ErrorKind::NoNode && replicas == 0 => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NoNode => {
            ops.push(Op::create(&parent, ""));
            Vec::new()
        }
        present => present?,
    };
    let path = |number: &String| format!("{parent}/{number}");
    ops.extend(wanted.iter().filter(|n| !present.contains(n)).map(|n| Op::create(path(n), "")));
    ops.extend(present.iter().filter(|n| !wanted.contains(n)).map(|n| Op::delete(path(n))));
    ops.extend((replicas == 0).then(|| Op::delete(&parent)));
    if !ops.is_empty() {
        term.transaction(ops).await?;
        println!("{name:?} has {replicas} replicas");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or("localhost:2181".into());
    let client = Client::builder(servers).connect().await?;
    client.ensure_path("/replicas").await?;
    let services =
        PathChildrenCache::builder(&client, "/services").json::<Service>().start().await?;
    let replicas = TreeCache::builder(&client, "/replicas").matching("*/*").start().await?;
    let latch = LeaderLatch::builder(&client, "/operator").start().await?;

    // A replica that someone deletes comes back. One whose service went while nobody led is found too.
    let controller = Controller::new(&services)
        .also_on(&replicas, |replica| {
            replica.wildcards().first().map(|name| format!("/services/{name}"))
        })
        .while_leader(&latch)
        .concurrency(8);
    let run = controller.run(async |path, state| {
        match (latch.term(), state) {
            (Some(term), NodeState::Present(service)) => {
                scale(&client, &term, path.name(), service.value().replicas).await?
            }
            (Some(term), NodeState::Gone) => scale(&client, &term, path.name(), 0).await?,
            (_, state) => eprintln!("{:?} is left as it is: {state:?}", path.name()),
        }
        Ok::<_, Error>(Action::Wait)
    });
    run.until(tokio::signal::ctrl_c()).await?;
    client.close().await
}
