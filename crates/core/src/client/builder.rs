//! The client's builder.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_connection::metrics::Reporter;
use zk_recipes_connection::operation::sample_client;
use zk_recipes_connection::operation::{ClientContext, Defaults};
use zk_recipes_connection::transport::zookeeper_client::{Credentials, RawTransport};
use zk_recipes_connection::transport::{ConnectString, Transport};
use zk_recipes_connection::{Connection, ConnectionConfig, Spawner};
use zk_recipes_types::__private::{ErrorExt, PathExt, debug_fields};

use crate::retry::{ExponentialBackoff, RetryPolicy, to_connection_policy};
use crate::{Acl, Client, Error, Result, ZPath};

/// The options of a [`Client`]. They are checked by [`connect`](Self::connect) or
/// [`build`](Self::build), before anything is sent.
///
/// # Authentication and TLS
///
/// | For | Method | Feature |
/// |---|---|---|
/// | The `digest` scheme, or another | [`digest_auth`](Self::digest_auth), [`auth`](Self::auth) | |
/// | TLS | `tls`, `tls_provider` | `tls` |
/// | SASL DIGEST-MD5 | `sasl_digest_md5`, `sasl_digest_md5_provider` | `sasl` |
/// | Kerberos | `kerberos` | `kerberos` |
///
/// # Kerberos
///
/// The feature `kerberos` needs the GSSAPI headers and libclang to build: on Debian, `libkrb5-dev`
/// and `libclang-dev`. So docs.rs does not list the method `kerberos` or the type `Kerberos`.
///
/// ```no_run
/// # #[cfg(feature = "kerberos")]
/// # async fn example() -> zk_recipes_core::Result<()> {
/// # use zk_recipes_core::{Client, Kerberos};
/// let client = Client::builder("zk1.example.com").kerberos(Kerberos::new()).connect().await?;
/// # Ok(()) }
/// ```
///
/// The server's principal is `zookeeper/HOST`, with each host as the connect string has it.
/// `Kerberos::new().service("zk").host("zk.example.com")` replaces its two parts. The client's
/// identity comes from the ticket cache that `kinit` fills, or from the keytab that
/// `KRB5_CLIENT_KTNAME` names.
#[derive(Clone)]
#[must_use = "a builder does nothing until `connect` or `build`"]
#[doc(alias = "CuratorFrameworkFactory")]
pub struct ClientBuilder {
    connect_string: String,
    namespace: String,
    config: ConnectionConfig,
    defaults: Defaults,
    credentials: Credentials,
    follow_ensemble: bool,
    name: String,
    /// `None` for real servers.
    pub(crate) simulated: Option<Arc<SimulatedTransportFactory>>,
}

/// Returns a transport to simulated servers for the given credentials, and the spawner of the
/// client's tasks.
pub(crate) type SimulatedTransportFactory =
    dyn Fn(&Credentials) -> Result<(Arc<dyn Transport>, Spawner)> + Send + Sync;

impl ClientBuilder {
    pub(super) fn new(connect_string: &str) -> Self {
        Self {
            connect_string: connect_string.to_owned(),
            namespace: String::new(),
            config: ConnectionConfig {
                session_timeout: Duration::from_secs(60),
                connection_timeout: Duration::from_secs(15),
                max_request_size: (1 << 20) - 1,
                max_path_depth: 1000,
                allow_read_only: false,
                one_shot_watches: false,
                ensemble_name: String::new(),
            },
            defaults: Defaults::new(to_connection_policy(ExponentialBackoff::new(
                Duration::from_millis(100),
                3,
            ))),
            credentials: Credentials::default(),
            follow_ensemble: false,
            name: "default".to_owned(),
            simulated: None,
        }
    }

    /// Prefixes every path with `namespace`: `"shop"`, or `"/shop/eu"`. It nests below a chroot in
    /// the connect string. Its nodes are created by the first write that needs them.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        self.namespace = namespace.as_ref().to_owned();
        self
    }

    /// The session timeout to ask for: how long the session survives a disconnect. The default is
    /// 60 seconds. The server may grant a different one; see
    /// [`Session::timeout`](crate::Session::timeout).
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.config.session_timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect), and each attempt of a request, waits for a connection.
    /// The default is 15 seconds.
    pub fn connection_timeout(mut self, timeout: Duration) -> Self {
        self.config.connection_timeout = timeout;
        self
    }

    /// When to retry a request after a connection loss or throttling. The default is
    /// [`ExponentialBackoff`] from 100 ms, 3 times. Reconnecting and caches never give up.
    pub fn retry_policy(mut self, policy: impl RetryPolicy) -> Self {
        self.defaults.retry_policy = to_connection_policy(policy);
        self
    }

    /// Set this to the servers' `jute.maxbuffer`. A server closes the connection on a larger
    /// request, so the client fails it with [`TooLarge`](crate::ErrorKind::TooLarge) instead of
    /// sending it. The default is ZooKeeper's: one byte under 1 MiB.
    ///
    /// Two limits on the server's transaction log derive from it: a transaction with its ACLs
    /// expanded, and the paths of a session's ephemeral nodes, may each take twice this size.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.config.max_request_size = bytes;
        self
    }

    /// The maximum number of segments in the path of a new node, including its namespace. A deeper
    /// create fails with [`TooLarge`](crate::ErrorKind::TooLarge). The default is 1,000.
    ///
    /// A server recurses through its tree at each start. With Java's default stack of 1 MB, a depth
    /// of 3,000 keeps it from starting. So raise the servers' `-Xss` along with this.
    pub fn max_path_depth(mut self, segments: usize) -> Self {
        self.config.max_path_depth = segments;
        self
    }

    /// Whether to connect to a read-only server, one that has lost its quorum, when no other can be
    /// reached. The client leaves it as soon as it finds a read-write server. See
    /// [`ConnectionState::ReadOnly`](crate::ConnectionState::ReadOnly). Caches stay stale
    /// meanwhile. The default is `false`.
    #[doc(alias = "canBeReadOnly")]
    pub fn allow_read_only(mut self, allow: bool) -> Self {
        self.config.allow_read_only = allow;
        self
    }

    /// Uses [one-shot](crate::WatchMode::OneShot) watches even if the server accepts persistent
    /// ones. That is for compatible servers whose persistent watches do not behave as ZooKeeper's.
    /// The default is `false`: each connection finds out what its server can do.
    pub fn one_shot_watches(mut self, force: bool) -> Self {
        self.config.one_shot_watches = force;
        self
    }

    /// Authenticates every session with the `digest` scheme. The server accepts any password: a
    /// wrong one shows later, as [`NoAuth`](crate::ErrorKind::NoAuth).
    ///
    /// ```no_run
    /// # use zk_recipes_core::{Acl, Client, Permissions};
    /// # async fn example() -> zk_recipes_core::Result<()> {
    /// let client = Client::builder("zk1")
    ///     .digest_auth("shop", "secret")
    ///     .default_acl([Acl::creator(Permissions::ALL), Acl::anyone(Permissions::READ)])
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn digest_auth(self, user: &str, password: &str) -> Self {
        self.auth("digest", format!("{user}:{password}"))
    }

    /// Authenticates every session with any scheme. It may be given more than once.
    #[doc(alias = "authorization")]
    pub fn auth(mut self, scheme: &str, credentials: impl AsRef<[u8]>) -> Self {
        self.credentials.auths.push((scheme.to_owned(), credentials.as_ref().to_vec()));
        self
    }

    /// Authenticates every session with SASL DIGEST-MD5.
    #[cfg(feature = "sasl")]
    pub fn sasl_digest_md5(mut self, user: &str, password: &str) -> Self {
        self.credentials.set_sasl(user, password);
        self
    }

    /// As [`sasl_digest_md5`](Self::sasl_digest_md5), with the user and the password that
    /// `provider` returns for each connection attempt. It is called on a dedicated thread, and may
    /// block.
    ///
    /// If `provider` fails, or the server rejects its credentials, the client keeps trying. The
    /// cause is in the log, in [`stats`](Client::stats), and in the errors of requests.
    ///
    /// ```no_run
    /// # use zk_recipes_core::Client;
    /// let builder = Client::builder("zk1").sasl_digest_md5_provider(|| {
    ///     let password = std::fs::read_to_string("/run/secrets/zookeeper")?;
    ///     std::io::Result::Ok(("shop".to_owned(), password.trim().to_owned()))
    /// });
    /// ```
    #[cfg(feature = "sasl")]
    pub fn sasl_digest_md5_provider<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        mut self,
        provider: impl Fn() -> Result<(String, String), E> + Send + Sync + 'static,
    ) -> Self {
        self.credentials.set_sasl_provider(move || provider().map_err(Into::into));
        self
    }

    /// Authenticates every session with Kerberos, in place of DIGEST-MD5. While there is no valid
    /// ticket, the client keeps trying, and its errors say why it cannot connect.
    #[cfg(feature = "kerberos")]
    #[doc(alias = "GSSAPI")]
    pub fn kerberos(mut self, kerberos: crate::Kerberos) -> Self {
        self.credentials.set_kerberos(kerberos);
        self
    }

    /// Connects with TLS. If every server rejects the client's certificate, the client stops with
    /// [`AuthFailed`](crate::ErrorKind::AuthFailed). A server that cannot be trusted is tried
    /// again.
    ///
    /// ```no_run
    /// # use zk_recipes_core::{Client, Tls};
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let tls = Tls::trust_store("ca.pem", "")?.key_store("me.p12", "password")?;
    /// let client = Client::builder("zk1:2281").tls(tls).connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.credentials.set_tls(&tls);
        self
    }

    /// As [`tls`](Self::tls), with the certificates that `provider` returns for each connection
    /// attempt. It is called on a dedicated thread, and may block.
    ///
    /// If `provider` fails, or the server rejects its credentials, the client keeps trying. The
    /// cause is in the log, in [`stats`](Client::stats), and in the errors of requests.
    ///
    /// ```
    /// use std::fs::read_to_string;
    /// # use zk_recipes_core::{Client, Tls};
    /// let builder = Client::builder("zk1:2281").tls_provider(|| {
    ///     let tls = Tls::new(read_to_string("ca.pem")?);
    ///     std::io::Result::Ok(tls.identity(read_to_string("me.pem")?, read_to_string("me.key")?))
    /// });
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls_provider<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        mut self,
        provider: impl Fn() -> Result<crate::Tls, E> + Send + Sync + 'static,
    ) -> Self {
        self.credentials.set_tls_provider(move || provider().map_err(Into::into));
        self
    }

    /// Whether to watch the ensemble's dynamic configuration, and to use the servers that it lists
    /// when the hosts of the connect string cannot be reached. The default is `false`.
    #[doc(alias = "ensembleTracker")]
    pub fn follow_ensemble(mut self, follow: bool) -> Self {
        self.follow_ensemble = follow;
        self
    }

    /// A name for the ensemble, which snapshot files record. If a file and the client both have a
    /// name, the file is used only if the names are equal. Otherwise the two must have a host in
    /// common. Set it if all hosts can change between two runs.
    pub fn ensemble_name(mut self, name: impl AsRef<str>) -> Self {
        self.config.ensemble_name = name.as_ref().trim().to_owned();
        self
    }

    /// Where this client's recipes run their tasks. By default that is the Tokio runtime that is
    /// current when each is started or, if there is none, one that the library starts.
    pub fn runtime(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.defaults.runtime = Some(runtime);
        self
    }

    /// The value of the `client` label on the metrics that the feature `metrics` reports. The
    /// default is `default`. The metrics of clients with the same name are combined.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = name.as_ref().to_owned();
        self
    }

    /// The ACL of new nodes, parents and namespaces included. The default lets anyone do anything.
    pub fn default_acl(mut self, acl: impl IntoIterator<Item = Acl>) -> Self {
        self.defaults.acl = acl.into_iter().collect();
        self
    }

    /// Chooses the ACL of each new node, parents and namespaces included. `provider` receives the
    /// full server path, and returns `None` for the [default](Self::default_acl). If it panics, the
    /// create fails with an error that reports the panic.
    ///
    /// ```no_run
    /// # use zk_recipes_core::{Acl, Client, Permissions};
    /// let builder = Client::builder("zk1").digest_auth("shop", "secret").acl_provider(|path| {
    ///     (path.name() == "secrets").then(|| vec![Acl::creator(Permissions::ALL)])
    /// });
    /// ```
    #[doc(alias = "ACLProvider")]
    pub fn acl_provider(
        mut self,
        provider: impl Fn(&ZPath) -> Option<Vec<Acl>> + Send + Sync + 'static,
    ) -> Self {
        self.defaults.acl_provider = Some(Arc::new(provider));
        self
    }

    /// Returns immediately with a client that connects in the background, without a time limit.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), naming the option that is wrong.
    pub fn build(self) -> Result<Client> {
        let Self {
            connect_string,
            namespace,
            config,
            mut defaults,
            credentials,
            follow_ensemble,
            name,
            simulated,
        } = self;
        let ConnectString { hosts, chroot } = ConnectString::parse(&connect_string)?;
        let namespace = chroot.resolve(&ZPath::namespace(&namespace)?);
        validate_timeout("use the session timeout", "session_timeout", config.session_timeout)?;
        validate_timeout(
            "use the connection timeout",
            "connection_timeout",
            config.connection_timeout,
        )?;
        if config.max_request_size < 1024 {
            let cause = format!(
                "`max_request_size` is {}; expected at least 1024",
                config.max_request_size
            );
            return Err(Error::invalid("use the maximum request size", cause));
        }
        if defaults.acl.is_empty() {
            return Err(Error::invalid(
                "use the default ACL",
                "`default_acl` is empty; expected at least one entry",
            ));
        }

        let (transport, spawner) = match simulated {
            Some(factory) => {
                factory(&credentials).map(|(transport, spawner)| (transport, Some(spawner)))?
            }
            None => (Arc::new(RawTransport::new(credentials)?) as _, None),
        };
        let connection = Connection::start(config, transport, hosts, spawner)?;
        if follow_ensemble {
            connection.follow_ensemble()?;
        }
        sample_client(
            defaults.reporter.insert(Reporter(name.into())),
            connection.without_ownership(),
        );
        Ok(Client { context: ClientContext::new(connection, defaults, chroot, namespace) })
    }

    /// Builds the client and waits for its first connection.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for an invalid option;
    /// [`AuthFailed`](crate::ErrorKind::AuthFailed); or, after the connection timeout,
    /// [`ConnectionLoss`](crate::ErrorKind::ConnectionLoss) with each host's failure.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.session().await.map_err(|error| error.during("connect"))?;
        Ok(client)
    }
}

/// The protocol encodes a timeout as milliseconds in an `i32`.
fn validate_timeout(operation: &'static str, option: &str, timeout: Duration) -> Result<()> {
    if (1..=i32::MAX as u128).contains(&timeout.as_millis()) {
        return Ok(());
    }
    Err(Error::invalid(operation, format!("`{option}` is {timeout:?}; expected 1 ms to 24 days")))
}

debug_fields!(ClientBuilder, |this| namespace: this.namespace, settings: this.config);
