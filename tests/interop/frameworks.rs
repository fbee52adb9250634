//! Real Dubbo and Spring Cloud. Run these with `cargo xtask interop --frameworks`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zk_recipes::discovery::{self, Discovery, Instance, Strategy};
use zk_recipes::{LiveConfig, TreeCache};
use zk_recipes_tests::*;

use crate::peer::Peer;

#[tokio::test]
async fn we_pick_the_providers_that_dubbo_calls_in_the_same_proportions() {
    let home = tempfile::tempdir().unwrap();
    let (context, mut java) =
        Peer::start_framework("DubboPeer", "DUBBO_CLASSPATH", home.path()).await;
    // Each has an application, a register mode, a metadata type and parameters.
    for provider in [
        "shop all local version=1.0.0 weight=900",
        "shop all local version=1.0.0",
        "shop all local version=1.0.0 enabled=false",
        "shop all local version=1.0.0 group=canary",
        "shop all local version=1.0.0 dubbo.tag=gray",
        "shop all local version=2.0.0",
        "remote instance remote version=1.0.0 weight=500",
        "local instance local version=1.0.0 weight=300",
        "newer instance local version=2.0.0",
        "old interface local version=1.0.0",
    ] {
        java.send_command(&format!("provide {provider}")).await;
    }
    // Dubbo cannot use a namespace.
    let client = builder(&context.hosts).connect().await.unwrap();
    let ours = discovery::dubbo(&client, "java.util.function.Supplier")
        .version("1.0.0")
        .strategy(Strategy::RoundRobin)
        .start()
        .await
        .unwrap();
    with_timeout(ours.wait_until(|listing| listing.instances().len() == 4)).await.unwrap();
    java.send_command("refer 1.0.0").await;
    let calls: BTreeMap<u16, usize> =
        serde_json::from_str(&java.send_command("call 3000").await).unwrap();
    let picks = Vec::from_iter((0..3000).map(|_| ours.pick().unwrap().port().unwrap()));

    let tree = TreeCache::builder(&client, "/")
        .matching("dubbo/**")
        .matching("services/**")
        .start()
        .await
        .unwrap();
    tree.sync().await.unwrap();
    let tree = tree.snapshot();
    let leaves = tree.iter().filter(|node| {
        tree.children(node.path()).next().is_none() && !node.path().as_str().contains("/consumer")
    });
    let nodes = BTreeMap::from_iter(leaves.map(|node| {
        (node.path().as_str(), String::from_utf8_lossy(node.data().unwrap_or_default()))
    }));
    std::fs::write(
        concat!(env!("CARGO_TARGET_TMPDIR"), "/dubbo-registry.json"),
        format!("{:#}\n", json!({ "nodes": nodes, "calls": calls })),
    )
    .unwrap();

    assert_eq!(calls.len(), 4, "{calls:?}");
    for (port, theirs) in &calls {
        let ours = picks.iter().filter(|picked| *picked == port).count();
        assert!(ours > 0 && ours.abs_diff(*theirs) < 150, "{ours} for {port}, against {calls:?}");
    }
}

#[derive(Deserialize, Serialize)]
struct Settings {
    name: String,
    on: bool,
    db: Db,
    hosts: Vec<String>,
    ports: Vec<u16>,
    levels: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all(serialize = "camelCase"))]
struct Db {
    url: String,
    max_size: u32,
}

#[tokio::test]
async fn spring_calls_our_instance_and_merges_a_tree_as_we_do() {
    let home = tempfile::tempdir().unwrap();
    let (context, mut java) =
        Peer::start_framework("SpringPeer", "SPRING_CLASSPATH", home.path()).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let me = Instance::spring("orders", "127.0.0.1", listener.local_addr().unwrap().port());
    let _me = Discovery::new(&context.client, "/services")
        .unwrap()
        .register(&me.with_payload(json!({ "zone": "a" })))
        .await
        .unwrap();
    let serve = async {
        let mut call = with_timeout(listener.accept()).await.unwrap().0;
        assert!(call.read(&mut [0; 4096]).await.unwrap() > 0);
        call.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").await.unwrap();
    };
    assert_eq!(tokio::join!(java.send_command("call orders"), serve).0, "hello {zone=a}");

    let layers = [
        (
            "application",
            "name=all on=false db/url=a db/max-size=1 hosts[0]=a hosts[1]=b ports=1,2 levels/web=info levels[a.b]=info",
        ),
        ("application,eu", "db.url=eu on=True"),
        ("orders", "db.maxSize=2 hosts=c levels.web=debug"),
        ("orders,eu", "name=größe"),
    ];
    let mut ours = LiveConfig::<Settings>::layered(&context.client);
    for (layer, keys) in layers {
        context
            .put(
                &Vec::from_iter(keys.split(' ').map(|key| format!("/config/{layer}/{key}")))
                    .join(" "),
            )
            .await;
        ours = ours.keys(format!("/config/{layer}"));
    }
    let theirs: Value = serde_json::from_str(&java.send_command("config orders eu").await).unwrap();
    assert_eq!(json!(*ours.start().await.unwrap().get()), theirs);
}
