//! Kerberos, against a real KDC on loopback.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::process::{Child, Command};
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestServer};
use zk_recipes_tests::*;

use crate::connecting::security::{assert_keeps_identity, server_with_login};

/// One of MIT Kerberos's programs, in the directory of the realm.
fn command(directory: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(directory)
        .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
        .kill_on_drop(true);
    command
}

async fn run(directory: &Path, program: &str, arguments: &[&str]) -> bool {
    let output = command(directory, program).args(arguments).output().await;
    output
        .unwrap_or_else(|e| panic!("cannot run {program}, which `cargo xtask test` installs: {e}"))
        .status
        .success()
}

async fn start_kdc(directory: &Path) -> Child {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let path = directory.display();
    let config = format!(
        "[libdefaults]\ndefault_realm = TEST\nclockskew = 2\nudp_preference_limit = 1\nrdns = false\n\
         dns_canonicalize_hostname = false\ndns_lookup_kdc = false\ndns_lookup_realm = false\nqualify_shortname = \"\"\n\
         [realms]\nTEST = {{\nkdc = 127.0.0.1:{port}\nkdc_listen = \"\"\nkdc_tcp_listen = 127.0.0.1:{port}\n\
         database_name = {path}/database\nkey_stash_file = {path}/stash\n}}\n"
    );
    std::fs::write(directory.join("krb5.conf"), config).unwrap();
    assert!(run(directory, "kdb5_util", &["create", "-s", "-P", "master"]).await);
    for (principal, keytab) in [("zookeeper/localhost", "server"), ("me", "client")] {
        assert!(run(directory, "kadmin.local", &["addprinc", "-randkey", principal]).await);
        assert!(run(directory, "kadmin.local", &["ktadd", "-k", keytab, principal]).await);
    }
    command(directory, "krb5kdc").arg("-n").spawn().unwrap()
}

async fn error_of(client: ClientBuilder) -> String {
    client.connection_timeout(Duration::from_secs(2)).connect().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_ticket_authenticates_and_a_missing_or_expired_one_is_named() {
    let scratch = tempfile::tempdir().unwrap();
    let files = [
        ("KRB5_CONFIG", "krb5.conf"),
        ("KRB5_KDC_PROFILE", "krb5.conf"),
        ("KRB5CCNAME", "tickets"),
        ("KRB5_CLIENT_KTNAME", "none"),
    ];
    let environment = files.map(|(name, file)| (name, scratch.path().join(file)));
    if !crate::operating::testkit::is_in_own_process(
        "connecting::kerberos::a_ticket_authenticates_and_a_missing_or_expired_one_is_named",
        &environment,
    ) {
        return;
    }
    let config = PathBuf::from(std::env::var_os("KRB5_CONFIG").unwrap());
    let directory = config.parent().unwrap();
    let _kdc = start_kdc(directory).await;
    let kinit = async |life| {
        wait_until(async || {
            run(directory, "kinit", &["-l", life, "-k", "-t", "client", "me"]).await
        })
        .await
    };
    kinit("1h").await;
    assert!(run(directory, "kdestroy", &[]).await);
    let login = format!(
        "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
         keyTab=\"{}/server\" principal=\"zookeeper/localhost@TEST\"",
        directory.display()
    );
    // The server keeps the usual clock skew, so that a slow machine does no harm.
    let java_config = directory.join("java.conf");
    std::fs::write(
        &java_config,
        std::fs::read_to_string(&config).unwrap().replace("clockskew = 2", ""),
    )
    .unwrap();
    let server = TestServer::builder()
        .jvm_option(format!("-Djava.security.krb5.conf={}", java_config.display()));
    let (server, _jaas) = server_with_login(&login, server).await;
    let proxy = Proxy::start(server.connect_string()).await.unwrap();
    let options = |kerberos| {
        builder(proxy.connect_string()).session_timeout(Duration::from_secs(5)).kerberos(kerberos)
    };
    let kerberos = Kerberos::new().host("localhost");

    let missing = error_of(options(kerberos.clone())).await;
    assert!(
        missing.contains("no Kerberos ticket for zookeeper/localhost")
            && missing.contains("No Kerberos credentials"),
        "{missing}"
    );
    kinit("2s").await;
    // The ticket's life, and the clock skew that the KDC allows beyond it.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let expired = error_of(options(kerberos.clone())).await;
    assert!(expired.contains("expired"), "{expired}");

    let client = options(kerberos.clone()).build().unwrap();
    kinit("1h").await;
    with_timeout(client.session()).await.unwrap();
    assert_keeps_identity(
        &client,
        &proxy,
        &builder(server.connect_string()).connect().await.unwrap(),
    )
    .await;
    assert_eq!(
        client.get_acl("/mine").await.unwrap().0,
        [Acl::new("sasl", "me@TEST", Permissions::ALL)]
    );
    let unknown = error_of(options(kerberos.service("other"))).await;
    assert!(unknown.contains("not found in Kerberos database"), "{unknown}");
}
