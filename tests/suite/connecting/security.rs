//! Digest, SASL and TLS against real servers, and ACLs for new nodes.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestServer, TestServerBuilder};
use zk_recipes_tests::*;

use crate::client::operations::expect_error;

pub(crate) const SECRET: &str = "hunter2";

/// Checks that a client can read what only its identity may, before and after losing its session.
pub(crate) async fn assert_keeps_identity(
    client: &Client,
    proxy: &Proxy,
    anonymous_client: &Client,
) {
    client.create("/mine", "1").acl([Acl::creator(Permissions::ALL)]).await.unwrap();
    assert_eq!(expect_error(anonymous_client.get("/mine")).await, (ErrorKind::NoAuth, false));
    let cache = NodeCache::builder(client, "/mine").start().await.unwrap();
    let mut recorder = EventRecorder::after_load(&cache).await;
    proxy.cut();
    recorder.expect("SUSPENDED LOST").await;
    proxy.heal();
    recorder.expect("RECONNECTED RESYNCED").await;
    client.set("/mine", "2").await.unwrap();
    recorder.expect("~/mine=2").await;
}

/// Checks that a client stops for good, after one round of attempts.
async fn is_refused(options: impl Fn(&str) -> ClientBuilder, hosts: &str) {
    let proxy = Proxy::start(hosts).await.unwrap();
    let error = options(proxy.connect_string()).connect().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::AuthFailed && !format!("{error:?}").contains(SECRET),
        "{error}"
    );
    let client = options(proxy.connect_string()).build().unwrap();
    let cache = NodeCache::builder(&client, "/a").start().await.unwrap();
    assert_eq!(expect_error(cache.ready()).await, (ErrorKind::AuthFailed, false));
    assert_eq!(expect_error(client.get("/")).await, (ErrorKind::AuthFailed, false));
    assert_eq!(client.state(), ConnectionState::AuthFailed);
    client.close().await.unwrap();
    assert!(proxy.traffic().connections() <= 4, "{:?}", proxy.traffic());
}

fn create_short_timeout_builder(hosts: &str) -> ClientBuilder {
    builder(hosts).session_timeout(Duration::from_secs(5))
}

/// rust-zookeeper 62
#[tokio::test]
async fn digest_credentials_outlive_a_session() {
    let context = TestContext::with_options(|client| {
        client.session_timeout(Duration::from_secs(5)).digest_auth("me", SECRET)
    })
    .await;
    let (wrong, _proxy) = context.connect_another(|client| client.digest_auth("me", "wrong")).await;
    assert_keeps_identity(&context.client, &context.proxy, &wrong).await;
    assert_eq!(
        context.client.get_acl("/mine").await.unwrap().0,
        [Acl::digest("me", SECRET, Permissions::ALL)]
    );
    is_refused(|hosts| builder(hosts).auth("no-such-scheme", SECRET), &context.hosts).await;
}

#[tokio::test]
async fn sasl_takes_the_right_password_across_sessions_and_stops_at_a_wrong_one() {
    let (server, _jaas) = sasl_server().await;
    let options = |client: ClientBuilder| {
        client.session_timeout(Duration::from_secs(5)).sasl_digest_md5("me", SECRET)
    };
    let context = TestContext::on_hosts(server.connect_string(), options).await;
    assert_keeps_identity(&context.client, &context.proxy, &context.admin).await;
    let wrong = |hosts: &str| builder(hosts).sasl_digest_md5("me", "hunter22");
    if is_old_server().await {
        // It closes the connection without a word.
        let refused = wrong(&context.hosts).connection_timeout(Duration::from_secs(1)).connect();
        assert_eq!(expect_error(refused).await, (ErrorKind::ConnectionLoss, false));
    } else {
        is_refused(wrong, &context.hosts).await;
    }
}

/// FIPS mode is the default from ZooKeeper 3.9.6 on.
#[tokio::test]
async fn digest_md5_refused_in_fips_mode_names_the_server_option_from_3_9() {
    let jaas = tempfile::NamedTempFile::new().unwrap();
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    std::fs::write(&jaas, format!("Server {{ {module} required user_me=\"{SECRET}\"; }};"))
        .unwrap();
    let server = TestServer::builder()
        .config("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .jvm_option(format!("-Djava.security.auth.login.config={}", jaas.path().display()));
    let server = server.start().await.unwrap();

    let client = builder(server.connect_string()).sasl_digest_md5("me", SECRET);
    let error = client.connect().await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::AuthFailed);
    assert!(error.to_string().contains("zookeeper.fips-mode=false"), "{error}");
}

pub(crate) struct Authority(pub(crate) CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for the loopback address, and its key.
    pub(crate) fn issue(&self) -> (String, String) {
        self.sign(CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).unwrap())
    }

    pub(crate) fn sign(&self, params: CertificateParams) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

/// It takes plain connections too.
pub(crate) async fn tls_server(
    trusted: &Authority,
    (certificate, key): (String, String),
) -> (TestServer, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = TestServer::builder()
        .config("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
        .config("client.portUnification", true)
        .config("authProvider.x509", "org.apache.zookeeper.server.auth.X509AuthenticationProvider");
    for (store, pem) in [("keyStore", key + &certificate), ("trustStore", trusted.0.pem())] {
        let file = directory.path().join(format!("{store}.pem"));
        std::fs::write(&file, pem).unwrap();
        server = server.config(&format!("ssl.{store}.location"), file.display());
    }
    (server.start().await.unwrap(), directory)
}

/// It knows the user `me`.
pub(crate) async fn sasl_server() -> (TestServer, tempfile::NamedTempFile) {
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    server_with_login(&format!("{module} required user_me=\"{SECRET}\""), TestServer::builder())
        .await
}

pub(crate) async fn server_with_login(
    login: &str,
    server: TestServerBuilder,
) -> (TestServer, tempfile::NamedTempFile) {
    let jaas = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&jaas, format!("Server {{ {login}; }};")).unwrap();
    let server = server
        .config("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .jvm_option("-Dzookeeper.fips-mode=false")
        .jvm_option(format!("-Djava.security.auth.login.config={}", jaas.path().display()));
    (server.start().await.unwrap(), jaas)
}

#[tokio::test]
async fn tls_checks_both_certificates_across_sessions_on_new_servers() {
    let authority = Authority::new("authority");
    let impostor = Authority::new("impostor");
    let (server, _folder) = tls_server(&authority, authority.issue()).await;
    let hosts = server.connect_string();
    let tls = |trusted: &Authority, signer: &Authority| {
        let (certificate, key) = signer.issue();
        Tls::new(trusted.0.pem()).identity(certificate, key)
    };

    let proxy = Proxy::start(hosts).await.unwrap();
    let anonymous_client = builder(hosts).connect().await.unwrap();
    let client = create_short_timeout_builder(proxy.connect_string())
        .tls(tls(&authority, &authority))
        .connect()
        .await
        .unwrap();
    assert_keeps_identity(&client, &proxy, &anonymous_client).await;
    assert_eq!(client.get_acl("/mine").await.unwrap().0[0].scheme(), "x509");

    is_refused(|hosts| builder(hosts).tls(tls(&authority, &impostor)), hosts).await;
    let untrusting_client =
        builder(hosts).tls(tls(&impostor, &authority)).connection_timeout(Duration::from_secs(3));
    let error = untrusting_client.connect().await.unwrap_err().to_string();
    assert!(error.contains("invalid peer certificate"), "{error}");

    let mismatched = Tls::new(authority.0.pem()).identity(authority.issue().0, authority.issue().1);
    for (client, cause) in [
        (builder(hosts).tls(Tls::new("nonsense")), "authorities"),
        (builder(hosts).tls(mismatched), "identity"),
        (builder("a..b").tls(tls(&authority, &authority)), "no name for TLS"),
    ] {
        assert!(client.build().unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert!(client.set_hosts("a..b").is_err());
}

/// CURATOR-221 and CURATOR-715
#[tokio::test]
async fn deep_nodes_below_an_unreadable_ancestor_get_the_configured_acls() {
    let context = TestContext::new().await;
    context.put("/locked/home").await;
    context.admin.set_acl("/locked", [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
    let usual = Acl::digest("me", SECRET, Permissions::ALL);
    let special = Acl::anyone(Permissions::ALL);
    let namespace = format!("{}/locked/home/app/prod", context.admin.namespace());
    let provided = special.clone();
    let special_path = format!("{namespace}/a");
    let client = builder(&context.hosts).namespace(&namespace).digest_auth("me", SECRET);
    let client = client.default_acl([usual.clone()]);
    let client = client
        .acl_provider(move |path| (path == special_path.as_str()).then(|| vec![provided.clone()]));
    client.build().unwrap().create("/a/b/c", "").with_parents().await.unwrap();

    let (me, _proxy) = context.connect_another(|client| client.digest_auth("me", SECRET)).await;
    for (path, acl) in [
        ("", &usual),
        ("/prod", &usual),
        ("/prod/a", &special),
        ("/prod/a/b", &usual),
        ("/prod/a/b/c", &usual),
    ] {
        assert_eq!(
            me.get_acl(format!("/locked/home/app{path}")).await.unwrap().0,
            std::slice::from_ref(acl),
            "{path}"
        );
    }
}

#[tokio::test]
async fn no_secret_and_no_payload_reaches_debug_or_the_log() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(log.reopen().unwrap());
    // A global subscriber would slow all other tests.
    if std::env::var_os("IS_CHILD").is_none() {
        let mut child = crate::operating::testkit::create_child_test_command(
            "security::no_secret_and_no_payload_reaches_debug_or_the_log",
        );
        let output = child.output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    logger.init();
    let context = TestContext::with_options(|client| client.digest_auth("me", SECRET)).await;
    let acl = Acl::digest("me", SECRET, Permissions::ALL);
    let create = context.client.create("/a", SECRET).acl([acl.clone()]);
    let options =
        builder("h").digest_auth("me", SECRET).sasl_digest_md5("me", SECRET).tls(Tls::new(SECRET));
    let mut shown = format!(
        "{create:?} {options:?} {acl:?} {:?} {:?}",
        Op::set("/a", SECRET),
        options.clone().build()
    );
    create.await.unwrap();
    let _ = builder(&context.hosts)
        .sasl_digest_md5("me", SECRET)
        .connection_timeout(Duration::from_secs(1))
        .connect()
        .await;
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    shown += &format!("{:?} {cache:?} {:?}", cache.subscribe().next().await, context.client);
    context.expire().await;
    context.heal().await;
    let read_log = || std::fs::read_to_string(&log).unwrap();
    wait_until(async || read_log().contains("the session is lost")).await;
    let logged = read_log();
    let bytes = format!("{:?}", SECRET.as_bytes());
    for secret in [SECRET, &acl.id()[3..], bytes.trim_matches(['[', ']'])] {
        assert!(!shown.contains(secret) && !logged.contains(secret), "{secret} in {shown}");
    }
}
