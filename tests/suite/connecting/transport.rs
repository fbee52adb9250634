//! The supervisor, on a transport and a runtime that a test chooses.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, pending, ready};
use tokio::runtime::Handle;
use zk_recipes_connection::transport::zookeeper_client::{Credentials, RawTransport};
use zk_recipes_connection::transport::{
    Address, ConnectRequest, ConnectString, Disconnect, Endpoint, Host, ServerConnection, Transport,
};
use zk_recipes_connection::{Connection, ConnectionConfig, time};
use zk_recipes_testkit::{Proxy, TestServer};
use zk_recipes_tests::*;

/// Resolves every name to `addresses`. A test cannot count on its machine having a name with several.
struct TestTransport {
    addresses: Vec<String>,
    raw: RawTransport,
    dns: Arc<Dns>,
    is_incompatible: bool,
}

impl TestTransport {
    fn new(proxies: &[&Proxy], credentials: Credentials) -> Self {
        Self {
            addresses: proxies.iter().map(|proxy| proxy.connect_string().to_owned()).collect(),
            raw: RawTransport::new(credentials).unwrap(),
            dns: Arc::default(),
            is_incompatible: false,
        }
    }
}

/// The simulated name server.
#[derive(Default)]
struct Dns {
    /// The number of upcoming lookups that are never answered.
    hanging_lookup_count: AtomicUsize,
    latency: Duration,
}

impl Transport for TestTransport {
    fn check(&self, host: &Host) -> zk_recipes::Result<()> {
        self.raw.check(host)
    }

    fn uses_tls(&self) -> bool {
        self.raw.uses_tls()
    }

    fn renews_credentials(&self) -> bool {
        false
    }

    fn resolve<'a>(&'a self, _: &'a Host) -> BoxFuture<'a, io::Result<Vec<String>>> {
        let Dns { hanging_lookup_count, latency } = &*self.dns;
        if hanging_lookup_count.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok() {
            return pending().boxed();
        }
        time::sleep(*latency).map(|()| Ok(self.addresses.clone())).boxed()
    }

    fn prepare(&self, address: Address) -> BoxFuture<'_, io::Result<Box<dyn Endpoint>>> {
        if self.is_incompatible {
            return ready(Ok(Box::new(IncompatibleEndpoint) as _)).boxed();
        }
        self.raw.prepare(address)
    }
}

fn start(proxies: &[&Proxy], credentials: Credentials, runtime: Option<&Handle>) -> Connection {
    start_connection(TestTransport::new(proxies, credentials), runtime)
}

fn start_with_dns(proxy: &Proxy, dns: Arc<Dns>) -> Connection {
    start_connection(
        TestTransport { dns, ..TestTransport::new(&[proxy], Credentials::default()) },
        None,
    )
}

fn start_connection(transport: TestTransport, runtime: Option<&Handle>) -> Connection {
    let settings = ConnectionConfig {
        session_timeout: Duration::from_secs(10),
        connection_timeout: Duration::from_secs(10),
        max_request_size: 1024,
        max_path_depth: 1000,
        allow_read_only: false,
        one_shot_watches: false,
        ensemble_name: String::new(),
    };
    let hosts = ConnectString::parse("name.test").unwrap().hosts;
    Connection::start(settings, Arc::new(transport), hosts, runtime.cloned().map(Into::into))
        .unwrap()
}

async fn proxy() -> Proxy {
    Proxy::start(TestServer::shared().await.unwrap().connect_string()).await.unwrap()
}

async fn resumes_five_times(connection: &Connection, proxy: &Proxy) {
    let (session, _) = connection.wait_until_connected("connect", None).await.unwrap();
    for epoch in 1..=5 {
        proxy.cut();
        with_timeout(connection.wait_for(|status| (status.epoch == epoch).then_some(()))).await;
        proxy.heal();
        connection.wait_until_connected("resume", Some(session)).await.unwrap();
    }
}

/// kazoo 372
#[tokio::test]
async fn bad_addresses_of_a_name_do_not_hide_its_good_one() {
    let [closing, silent, good] = [proxy().await, proxy().await, proxy().await];
    closing.cut();
    silent.silence();
    // The addresses are tried in a random order.
    resumes_five_times(&start(&[&closing, &silent, &good], Credentials::default(), None), &good)
        .await;
}

#[tokio::test]
async fn the_supervisor_runs_as_a_task_that_ends_with_its_session() {
    let proxy = proxy().await;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connection = start(&[&proxy], Credentials::default(), Some(runtime.handle()));
    resumes_five_times(&connection, &proxy).await;
    assert_eq!(runtime.metrics().num_alive_tasks(), 1);
    connection.close().await.unwrap();
    wait_until(async || runtime.metrics().num_alive_tasks() == 0).await;
    runtime.shutdown_background();
}

#[tokio::test]
async fn with_tls_too_each_address_of_a_name_is_tried_on_new_servers() {
    let keys = Keys::generate(r"ca root; issue me root /CN=me 'subjectAltName=DNS:name.test\n'");
    let server = keys.server("me.pem", "root.crt").start().await.unwrap();
    let proxy = async || Proxy::start(server.connect_string()).await.unwrap();
    let [closing, silent, good] = [proxy().await, proxy().await, proxy().await];
    closing.cut();
    silent.silence();
    let tls = zk_recipes::Tls::trust_store(keys.file("root.crt"), "").unwrap();
    let mut credentials = Credentials::default();
    credentials.set_tls(&tls.key_store(keys.file("me.pem"), "").unwrap());
    let transport = RawTransport::new(credentials.clone()).unwrap();
    let host = &ConnectString::parse("localhost:1").unwrap().hosts[0];
    assert!(transport.resolve(host).await.unwrap().contains(&"127.0.0.1:1".to_owned()));
    resumes_five_times(&start(&[&closing, &silent, &good], credentials, None), &good).await;
}

/// go-zookeeper 142, CURATOR-293
#[tokio::test]
async fn hanging_dns_lookup_is_repeated_and_the_session_survives() {
    let proxy = proxy().await;
    let dns = Arc::<Dns>::default();
    let connection = start_with_dns(&proxy, dns.clone());
    let (session, _) = connection.wait_until_connected("connect", None).await.unwrap();

    dns.hanging_lookup_count.store(1, SeqCst);
    proxy.cut();
    with_timeout(connection.wait_for(|status| (status.epoch == 1).then_some(()))).await;
    proxy.heal();

    connection.wait_until_connected("resume", Some(session)).await.unwrap();
    assert_eq!(dns.hanging_lookup_count.load(SeqCst), 0);
}

#[tokio::test]
async fn slow_dns_lookup_is_not_cancelled_by_its_repeat() {
    let proxy = proxy().await;
    let dns = Dns { latency: Duration::from_secs(5), ..Dns::default() };
    let connection = start_with_dns(&proxy, dns.into());
    connection.wait_until_connected("connect", None).await.unwrap();
}

#[tokio::test]
async fn unanswered_dns_lookup_is_named_in_the_error() {
    let proxy = proxy().await;
    let dns = Dns { hanging_lookup_count: 1000.into(), ..Dns::default() };
    let dns = Arc::new(dns);
    let connection = start_with_dns(&proxy, dns.clone());

    let error = connection.wait_until_connected("connect", None).await.unwrap_err();

    assert!(error.to_string().contains("name.test:2181 (no reply to the DNS lookup"), "{error}");
    let lookup_count = 1000 - dns.hanging_lookup_count.load(SeqCst);
    assert!((2..10).contains(&lookup_count), "{lookup_count} lookups");
}

/// An endpoint whose raw client fails a run-time check.
struct IncompatibleEndpoint;

impl Endpoint for IncompatibleEndpoint {
    fn probe(&self) -> BoxFuture<'_, io::Result<()>> {
        ready(Ok(())).boxed()
    }

    fn connect(
        &self,
        _: ConnectRequest,
    ) -> BoxFuture<'_, Result<Box<dyn ServerConnection>, Disconnect>> {
        ready(Err(Disconnect::Incompatible("`connect` spawned more than one task"))).boxed()
    }

    fn identities(&self) -> usize {
        0
    }

    fn has_login(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn incompatible_raw_client_fails_connect_with_the_remedy() {
    let transport = TestTransport {
        addresses: vec!["127.0.0.1:1".to_owned()],
        is_incompatible: true,
        ..TestTransport::new(&[], Credentials::default())
    };
    let connection = start_connection(transport, None);

    let error = connection.wait_until_connected("connect", None).await.unwrap_err();

    assert_eq!(error.kind(), zk_recipes::ErrorKind::Unsupported);
    for expected in ["spawned more than one task", "cargo update zookeeper-client"] {
        assert!(error.to_string().contains(expected), "{error}");
    }
}
