//! A service with settings, backends and shards, through a silence, an expiry and a failover.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::Notify;
use zk_recipes::discovery::{Discovery, Instance};
use zk_recipes::{CacheStatus, Format, LiveConfig, NodeCache, Shard, Shards};
use zk_recipes_testkit::Simulator;

use super::{MINUTE, Outcome, eventually};

#[derive(serde::Deserialize)]
struct Settings {
    pool_size: u32,
    retries: u32,
}

fn backend(id: &str, zone: &str, weight: &str) -> Instance {
    let instance = Instance::spring("billing", id, 8080).with_id(id);
    instance.with_metadata("zone", zone).with_metadata("weight", weight)
}

async fn serve(seed: u64) -> Outcome {
    let zookeeper = Simulator::new(seed);
    let link = zookeeper.proxy();
    let client = link.client().session_timeout(Duration::from_secs(10)).connect().await?;
    let peer = zookeeper.client().connect().await?;
    peer.create("/config/application/pool-size", "8").with_parents().await?;
    peer.create("/mode", "normal").await?;

    let settings = LiveConfig::<Settings>::layered(&client)
        .defaults(&serde_json::json!({ "pool_size": 1, "retries": 3 }))
        .keys("/config/application")
        .document("/config/host-17", Format::Json)
        .start()
        .await?;
    let layer = |key| settings.layer_of(key).map(|path| path.to_string());
    assert_eq!((settings.get().pool_size, settings.get().retries), (8, 3));
    assert_eq!((layer("pool_size"), layer("retries")), (Some("/config/application".into()), None));
    let mode = NodeCache::builder(&client, "/mode").start().await?;
    mode.ready().await?;
    let mode_is =
        |text: &[u8]| mode.with_current(|node| node.and_then(|it| it.data()) == Some(text));

    let registry = Discovery::new(&peer, "/services")?;
    let large = registry.register(&backend("large", "a", "9")).await?;
    let small = registry.register(&backend("small", "a", "1")).await?;
    let _far = registry.register(&backend("far", "b", "9")).await?;
    let billing = Discovery::new(&client, "/services")?
        .provider("billing")
        .weight(|it| it.metadata("weight").and_then(|text| text.parse().ok()).unwrap_or(1))
        .prefer(|it| it.metadata("zone") == Some("a"))
        .start()
        .await?;
    let routes = || -> Vec<String> {
        (0..1000).map(|key| billing.pick_for(key.to_string()).unwrap().id().into()).collect()
    };
    let before = routes();
    let keys_of = |id: &str| before.iter().filter(|route| *route == id).count();
    assert!(keys_of("far") == 0 && (30..250).contains(&keys_of("small")));

    // Each owner of a shard has a higher token than the last. A panic would count as a restart.
    let tokens = RefCell::new([0; 6]);
    let work = async |shard: Shard| {
        let last = std::mem::replace(&mut tokens.borrow_mut()[shard.index()], shard.token());
        assert!(last < shard.token());
        shard.revoked().await;
    };
    let ours = Shards::builder(&client, "/shards", 6).id("ours");
    let theirs = Shards::builder(&peer, "/shards", 6).id("theirs");
    let (our_stats, their_stats) = (ours.stats(), theirs.stats());
    let held = || (our_stats.held(), their_stats.held());
    let (stop_ours, stop_theirs) = (Notify::new(), Notify::new());

    let script = async {
        eventually(|| held() == (3, 3)).await;

        // In a silence the shards move, and the service goes on with what it knows.
        link.silence();
        peer.create("/config/host-17", r#"{"pool_size":32}"#).await?;
        peer.set("/mode", "draining").await?;
        eventually(|| their_stats.held() > 3).await;
        assert_eq!(our_stats.held(), 0);
        assert!(settings.status().stale_since().is_some() && settings.get().pool_size == 8);
        assert_eq!(billing.listing().status(), CacheStatus::Stale);
        assert!(mode_is(b"normal") && routes() == before);
        link.heal();
        eventually(|| held() == (3, 3) && settings.get().pool_size == 32).await;
        eventually(|| mode_is(b"draining") && settings.status().is_current()).await;
        assert_eq!(layer("pool_size").as_deref(), Some("/config/host-17"));

        // A backend leaves while the session is expired.
        link.expire().await?;
        large.close().await?;
        eventually(|| held() == (0, 6)).await;
        link.heal();
        billing.wait_until(|listing| listing.instances().len() == 2).await?;
        assert!(routes().iter().all(|route| route == "small"));
        eventually(|| held() == (3, 3)).await;

        // The ensemble's leader dies, and both sessions survive that.
        let sessions = (client.stats().session(), peer.stats().session());
        let dead = zookeeper.stop_leader().await?;
        assert_ne!(zookeeper.leader().await?, dead);
        peer.delete("/config/host-17").await?;
        small.close().await?;
        eventually(|| settings.get().pool_size == 8 && held() == (3, 3)).await;
        eventually(|| billing.pick().is_some_and(|instance| instance.id() == "far")).await;
        assert_eq!((client.stats().session(), peer.stats().session()), sessions);

        stop_ours.notify_one();
        eventually(|| held() == (0, 6)).await;
        stop_theirs.notify_one();
        Outcome::Ok(())
    };
    let ours = async { Ok(ours.run(work).until(stop_ours.notified()).await?) };
    let theirs = async { Ok(theirs.run(work).until(stop_theirs.notified()).await?) };
    tokio::try_join!(biased; ours, theirs, script)?;
    assert_eq!((held(), our_stats.restarts(), their_stats.restarts()), ((0, 0), 0, 0));
    Ok(client.close().await?)
}

#[tokio::test(start_paused = true)]
async fn a_service_outlives_its_outages() -> Outcome {
    for seed in 0..10 {
        tokio::time::timeout(10 * MINUTE, serve(seed)).await??;
    }
    Ok(())
}
