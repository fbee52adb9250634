//! A service that is not async reads its configuration and its providers, and starts from its snapshot
//! files while ZooKeeper is down.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use zk_recipes::discovery::{Discovery, Instance, Provider};
use zk_recipes::{CacheStatus, Client, LiveConfig, Wait};
use zk_recipes_testkit::{Proxy, TestServer};

use super::{MINUTE, Outcome};

const NAMESPACE: &str = "v0_2/sync-service";

#[derive(Deserialize, Serialize)]
struct Settings {
    scheme: String,
}

struct Service {
    client: Client,
    settings: LiveConfig<Settings>,
    billing: Provider,
}

impl Service {
    fn start(hosts: &str, files: &Path) -> Outcome<Self> {
        let client = Client::builder(hosts).namespace(NAMESPACE).build()?;
        let settings = LiveConfig::builder(&client, "/settings");
        let settings = settings.snapshot_file(files.join("settings")).start().wait()?;
        let billing = Discovery::new(&client, "/services")?.provider("billing");
        let billing = billing.snapshot_file(files.join("billing")).start().wait()?;
        Ok(Self { client, settings, billing })
    }

    fn billing_url(&self) -> Option<String> {
        let (settings, instance) = (self.settings.get(), self.billing.pick()?);
        Some(format!("{}://{}:{}", settings.scheme, instance.address()?, instance.port()?))
    }
}

#[test]
fn it_starts_while_zookeeper_is_down_and_catches_up() -> Outcome {
    let (testkit, files) = (Runtime::new()?, tempfile::tempdir()?);
    let hosts = testkit.block_on(TestServer::shared())?.connect_string();
    let proxy = testkit.block_on(Proxy::start(hosts))?;

    let operator = Client::builder(hosts).namespace(NAMESPACE).connect().wait()?;
    operator.create_json("/settings", &Settings { scheme: "http".into() }).with_parents().wait()?;
    let instance = Instance::new("billing", "10.0.0.7", 8080);
    let _registration = Discovery::new(&operator, "/services")?.register(&instance).wait()?;

    let service = Service::start(proxy.connect_string(), files.path())?;
    assert_eq!(service.billing_url().as_deref(), Some("http://10.0.0.7:8080"));
    service.client.close().wait()?;

    proxy.cut();
    operator.set_json("/settings", &Settings { scheme: "https".into() }).wait()?;
    let mut service = Service::start(proxy.connect_string(), files.path())?;
    assert_eq!(service.billing_url().as_deref(), Some("http://10.0.0.7:8080"));
    assert!(!service.settings.status().is_current());
    assert_eq!(service.billing.listing().status(), CacheStatus::Stale);
    assert!(service.billing.ready().wait_timeout(Duration::from_millis(50)).is_none());

    proxy.heal();
    service.settings.changed().wait_timeout(MINUTE).ok_or("no new settings")??;
    service.billing.ready().wait_timeout(MINUTE).ok_or("no providers")??;
    assert_eq!(service.billing_url().as_deref(), Some("https://10.0.0.7:8080"));
    Ok(service.client.close().wait()?)
}
