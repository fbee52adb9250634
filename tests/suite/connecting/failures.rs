//! Each way of failing to connect has a message of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rcgen::{CertificateParams, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::connecting::renewed_credentials::wait_for_error;
use crate::connecting::security::server_with_login;

const SCRIPT: &str = r"ca root; issue me root /CN=me 'subjectAltName=IP:127.0.0.1\n'
    echo jdk.tls.disabledAlgorithms= > java.security";

fn with_tls(hosts: &str, keys: &Keys) -> Client {
    let tls = Tls::trust_store(keys.file("root.crt"), "").unwrap();
    builder(hosts).tls(tls.key_store(keys.file("me.pem"), "").unwrap()).build().unwrap()
}

/// Pulsar 10388
#[tokio::test]
async fn tls_on_one_side_only_is_named_on_new_servers() {
    let keys = Keys::generate(SCRIPT);
    let free = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let secure = free.local_addr().unwrap();
    drop(free);
    let server = keys.server("me.pem", "root.crt").config("client.portUnification", false);
    let server = server.config("secureClientPortAddress", secure.ip());
    let server = server.config("secureClientPort", secure.port()).start().await.unwrap();
    wait_for_error(&builder(&secure.to_string()).build().unwrap(), "this port needs TLS").await;
    wait_for_error(&with_tls(server.connect_string(), &keys), "this port does not use TLS").await;
    let plain = TestServer::shared().await.unwrap().connect_string();
    wait_for_error(&with_tls(plain, &keys), "this port does not use TLS").await;
}

#[tokio::test]
async fn no_common_protocol_version_or_cipher_suite_is_named_on_new_servers() {
    let keys = Keys::generate(SCRIPT);
    for (protocol, expected) in [("TLSv1.1", "no protocol version"), ("TLSv1.2", "no cipher suite")]
    {
        let server = keys.server("me.pem", "root.crt").config("ssl.enabledProtocols", protocol);
        let server = server.config("ssl.ciphersuites", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA");
        let allow_old =
            format!("-Djava.security.properties={}", keys.file("java.security").display());
        let server = server.jvm_option(allow_old).start().await.unwrap();
        wait_for_error(&with_tls(server.connect_string(), &keys), expected).await;
    }
}

#[tokio::test]
async fn a_server_that_shows_a_trusted_certificate_without_its_key_is_refused_on_new_servers() {
    let keys = Keys::generate(SCRIPT);
    let genuine = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let genuine = genuine.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
    std::fs::write(
        keys.file("forged.pem"),
        KeyPair::generate().unwrap().serialize_pem() + &genuine,
    )
    .unwrap();
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let server = keys.server("forged.pem", "root.crt").config("ssl.enabledProtocols", protocol);
        let suites = "TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
        let server = server.config("ssl.ciphersuites", suites).start().await.unwrap();
        let client = builder(server.connect_string()).tls(Tls::new(&genuine)).build().unwrap();
        wait_for_error(&client, "has not proved").await;
    }
}

/// kazoo 584
#[tokio::test]
async fn a_sasl_password_that_the_server_encodes_differently_is_named() {
    let login =
        "org.apache.zookeeper.server.auth.DigestLoginModule required user_a=\"pä\" user_b=\"pä€\"";
    let (server, _jaas) = server_with_login(login, TestServer::builder()).await;
    let client = || builder(server.connect_string());
    client().sasl_digest_md5("b", "pä€").connect().await.unwrap();
    let latin = client().sasl_digest_md5("a", "pä").connection_timeout(Duration::from_secs(5));
    let error = latin.connect().await.unwrap_err().to_string();
    assert!(error.contains("Latin-1") && !error.contains("pä"), "{error}");
}

/// Passes requests on one by one, and spoils a multi-read. It counts the new sessions.
async fn imitate(
    mut client: TcpStream,
    hangs_up: bool,
    sessions: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(TestServer::shared().await?.connect_string()).await?;
    let mut is_first = true;
    loop {
        let request = read_frame(&mut client).await?;
        let is_hello = std::mem::take(&mut is_first);
        sessions.fetch_add(usize::from(is_hello && request[16..24] == [0; 8]), Relaxed);
        let is_multi_read = !is_hello && request[4..8] == 22_i32.to_be_bytes();
        if is_multi_read && hangs_up {
            return Ok(());
        }
        write_frame(&mut server, &request).await?;
        let mut reply = read_frame(&mut server).await?;
        if is_multi_read {
            // The failed read's body follows the reply's header and its own.
            reply.drain(25..29);
        }
        write_frame(&mut client, &reply).await?;
    }
}

/// As ClickHouse Keeper's source has it.
#[tokio::test]
async fn an_unsupported_server_is_named_and_gets_no_storm_of_sessions() {
    let cannot_be_imitated = TestServer::shared().await.unwrap().version().await.unwrap() < (3, 6);
    for hangs_up in [true, cannot_be_imitated] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let sessions = Arc::<AtomicUsize>::default();
        let address = listener.local_addr().unwrap().to_string();
        let counter = sessions.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(imitate(client, hangs_up, counter.clone()));
            }
        });
        let client = builder(&address).session_timeout(Duration::from_secs(1)).build().unwrap();
        let began = std::time::Instant::now();
        wait_for_error(&client, "not a supported server").await;
        wait_until(async || sessions.load(Relaxed) >= 3).await;
        assert!(began.elapsed() >= Duration::from_secs(1), "{:?}", began.elapsed());
    }
}
