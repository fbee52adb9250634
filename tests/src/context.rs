//! A test's clients, on a real or a simulated server.

use std::cell::OnceCell;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Handle, RuntimeFlavor};
use zk_recipes::{Acl, Client, ClientBuilder, ConnectionState, ErrorKind, Op, Permissions};
use zk_recipes_testkit::{Proxy, Simulator, TestServer};

use crate::client_registry::ClientRegistry;
use crate::wait::with_timeout_at;
use crate::{Wire, wait_for_state, wait_until};

/// Whether `cargo xtask --one-shot` has forced one-shot watches.
pub fn is_forced_one_shot() -> bool {
    std::env::var_os("ZK_RECIPES_ONE_SHOT").is_some()
}

/// Whether `cargo xtask --simulated` has asked for the simulator wherever a test can use it.
fn prefers_simulator() -> bool {
    let has_one_thread = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
    has_one_thread && std::env::var_os("ZK_RECIPES_SIMULATED").is_some()
}

thread_local!(static SIMULATOR: OnceCell<Arc<Simulator>> = const { OnceCell::new() });

/// This test's simulator. From the first call on, the test's time is paused.
fn get_simulator() -> Arc<Simulator> {
    let start = || {
        tokio::time::pause();
        Arc::new(Simulator::builder(1).servers(1).start())
    };
    SIMULATOR.with(|simulator| simulator.get_or_init(start).clone())
}

async fn get_server_version() -> (u32, u32) {
    if prefers_simulator() || SIMULATOR.with(|simulator| simulator.get().is_some()) {
        return (3, 9);
    }
    TestServer::shared().await.unwrap().version().await.unwrap()
}

/// Whether the tests run against ZooKeeper 3.4.
pub async fn is_old_server() -> bool {
    get_server_version().await < (3, 5)
}

/// Whether the tests' clients use one-shot watches.
pub async fn is_one_shot() -> bool {
    is_forced_one_shot() || get_server_version().await < (3, 6)
}

/// A client builder with the tests' default options.
pub fn builder(hosts: &str) -> ClientBuilder {
    apply_test_defaults(Client::builder(hosts))
}

fn apply_test_defaults(client: ClientBuilder) -> ClientBuilder {
    client
        .ensemble_name("tests")
        .session_timeout(Duration::from_secs(30))
        .one_shot_watches(is_forced_one_shot())
}

/// Creates many nodes, in order.
pub async fn populate(client: &Client, paths: impl IntoIterator<Item = String>, data: &[u8]) {
    let paths: Vec<String> = paths.into_iter().collect();
    let longest = paths.iter().map(String::len).max().unwrap_or(0);
    for paths in paths.chunks((400_000 / (200 + longest + data.len())).max(1)) {
        let created = match client.transaction(paths.iter().map(|p| Op::create(p, data))).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let creates = stream::iter(paths).map(|p| client.create(p, data).into_future());
                creates.buffered(500).try_for_each(async |_| Ok(())).await
            }
            created => created.map(drop),
        };
        created.expect("cannot create the nodes");
    }
}

/// A namespace of its own, with one client on a direct connection and one behind a proxy.
#[derive(Debug)]
pub struct TestContext {
    /// On a direct connection.
    pub admin: Client,
    /// Behind the proxy.
    pub client: Client,
    /// Breaks the connection of `client`.
    pub proxy: Proxy,
    /// The server's address, unless it is simulated.
    pub hosts: String,
    simulator: Option<Arc<Simulator>>,
    registry: Arc<ClientRegistry>,
}

impl TestContext {
    /// On the server that all tests share.
    pub async fn new() -> Self {
        Self::with_options(|client| client).await
    }

    /// The same, with options for `client`. Under `cargo xtask --simulated` it is on the simulator.
    pub async fn with_options(options: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        if prefers_simulator() {
            Self::simulated(options).await
        } else {
            Self::on_real_server(options).await
        }
    }

    /// On the shared server, for a test that needs sockets or threads.
    pub async fn on_real_server(options: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        let server = TestServer::shared().await.unwrap_or_else(|error| panic!("{error}"));
        Self::on_hosts(server.connect_string(), options).await
    }

    /// On the simulator, for a test that would otherwise wait for a timeout.
    pub async fn simulated(options: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        let simulator = get_simulator();
        Self::connect(simulator.client(), simulator.proxy(), "", Some(simulator), options).await
    }

    /// On these servers, with options for `client`.
    pub async fn on_hosts(
        hosts: &str,
        options: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Self {
        Self::connect(
            Client::builder(hosts),
            Proxy::start(hosts).await.unwrap(),
            hosts,
            None,
            options,
        )
        .await
    }

    async fn connect(
        direct: ClientBuilder,
        proxy: Proxy,
        hosts: &str,
        simulator: Option<Arc<Simulator>>,
        options: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Self {
        static CONTEXT_COUNT: AtomicU32 = AtomicU32::new(0);
        let namespace = format!("w{}", CONTEXT_COUNT.fetch_add(1, Ordering::Relaxed));
        let admin = apply_test_defaults(direct).namespace(&namespace).connect().await.unwrap();
        admin.ensure_path("/").await.unwrap();
        let client = options(apply_test_defaults(proxy.client()).namespace(&namespace))
            .connect()
            .await
            .unwrap();
        let registry = ClientRegistry::install();
        registry.register(&admin, None);
        registry.register(&client, Some(&proxy));
        Self { admin, client, proxy, hosts: hosts.to_owned(), simulator, registry }
    }

    /// A client in this namespace, on a direct connection.
    pub fn direct_builder(&self) -> ClientBuilder {
        let client =
            self.simulator.as_ref().map_or_else(|| Client::builder(&self.hosts), |s| s.client());
        apply_test_defaults(client).namespace(self.admin.namespace())
    }

    /// A client in this namespace, behind a proxy.
    pub fn proxied_builder(&self, proxy: &Proxy) -> ClientBuilder {
        apply_test_defaults(proxy.client()).namespace(self.admin.namespace())
    }

    /// One more client in this namespace, behind a proxy of its own.
    pub async fn connect_another(
        &self,
        options: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> (Client, Proxy) {
        let proxy = match &self.simulator {
            Some(simulator) => simulator.proxy(),
            None => Proxy::start(&self.hosts).await.unwrap(),
        };
        let client = options(self.proxied_builder(&proxy)).connect().await.unwrap();
        self.registry.register(&client, Some(&proxy));
        (client, proxy)
    }

    /// Connects `count` more clients in this namespace, which share the proxy of `client`.
    pub async fn connect_clients(&self, count: usize) -> Vec<Client> {
        let connects = (0..count).map(|_| self.proxied_builder(&self.proxy).connect());
        let clients = try_join_all(connects).await.unwrap();
        for client in &clients {
            self.registry.register(client, Some(&self.proxy));
        }
        clients
    }

    /// Removes all permissions except `kept` from a node, which is created if it is missing.
    pub async fn restrict(&self, path: &str, kept: Permissions) {
        self.admin.ensure_path(path).await.unwrap();
        self.admin.set_acl(path, [Acl::anyone(kept)]).await.unwrap();
    }

    /// Drops the reply to the next write that `future` makes through `client`, and then restores
    /// the connection.
    #[track_caller]
    pub fn run_losing_reply<T>(&self, future: impl Future<Output = T>) -> impl Future<Output = T> {
        let caller = Location::caller();
        async move {
            let reply_lost = self.proxy.lose_next_reply();
            let heal = async {
                with_timeout_at(caller, reply_lost).await;
                self.proxy.heal();
            };
            tokio::join!(with_timeout_at(caller, future), heal).0
        }
    }

    /// Creates or sets nodes, given as `"/a=1 /a/b=2"`, with their parents.
    pub async fn put(&self, nodes: &str) {
        for node in nodes.split_whitespace() {
            let (path, data) = node.split_once('=').unwrap_or((node, ""));
            self.admin.create(path, data).with_parents().or_set().await.unwrap();
        }
    }

    /// A wire-protocol writer in this namespace, for requests that `Client` cannot send.
    pub async fn connect_wire(&self) -> Wire {
        Wire::connect(&self.hosts, self.admin.namespace().as_str()).await
    }

    /// Commits one transaction, as [`Wire::commit`] does.
    pub async fn commit(&self, writes: &str) {
        if self.simulator.is_none() {
            return self.connect_wire().await.commit(writes).await;
        }
        let op = |write: &str| {
            let (path, data) = write[1..].split_once('=').unwrap_or((&write[1..], ""));
            match &write[..1] {
                "+" => Op::create(path, data),
                "~" => Op::set(path, data),
                _ => Op::delete(path),
            }
        };
        self.admin.transaction(writes.split_whitespace().map(op)).await.unwrap();
    }

    /// Cuts the connection, and waits until the client is `Suspended`.
    #[track_caller]
    pub fn cut(&self) -> impl Future<Output = ()> {
        let suspended = wait_for_state(&self.client, ConnectionState::Suspended);
        async move {
            self.proxy.cut();
            suspended.await;
        }
    }

    /// Expires the session, and waits until the client is disconnected.
    #[track_caller]
    pub fn expire(&self) -> impl Future<Output = ()> {
        let disconnected = wait_until(async || !self.client.state().is_connected());
        async move {
            self.proxy.expire().await.unwrap();
            disconnected.await;
        }
    }

    /// Restores the connection, and waits until the client is `Reconnected`.
    #[track_caller]
    pub fn heal(&self) -> impl Future<Output = ()> {
        let reconnected = wait_for_state(&self.client, ConnectionState::Reconnected);
        async move {
            self.proxy.heal();
            reconnected.await;
        }
    }
}
