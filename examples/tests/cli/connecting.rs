//! The connect string, credentials and the log.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::process::Command;
use zk_recipes::{Acl, Client, Permissions, Tls};
use zk_recipes_testkit::TestServer;

use crate::running::*;

const COUNTER: &str = env!("CARGO_BIN_EXE_counter");
const SECRET: &str = "pass: word ";

fn write(directory: &TempDir, name: &str, text: impl AsRef<[u8]>) -> String {
    let file = directory.path().join(name);
    std::fs::write(&file, text).unwrap();
    file.to_str().unwrap().to_owned()
}

/// Creates a counter of 7 that only the client's identity may read.
async fn create_private_counter(client: &Client) {
    client.create("/c", 7i64.to_be_bytes()).acl([Acl::creator(Permissions::ALL)]).await.unwrap();
}

async fn assert_reads_counter(command: &mut Command) {
    let (code, printed, log) = run_to_completion(command.args(["-vv", "/c"])).await;
    assert!(code == Some(0) && printed == "7\n" && !log.contains(SECRET), "{log}");
}

async fn assert_fails_with(command: &mut Command, cause: &str) {
    let (code, _, message) = run_to_completion(command.arg("/c")).await;
    assert!(code != Some(0) && message.contains(cause), "{message}");
    assert!(message.lines().count() == 1 && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn the_connect_string_comes_from_the_flag_or_else_from_zk_connect() {
    let client = connect("variable").await;
    client.create("/c", 7i64.to_be_bytes()).await.unwrap();
    let mut by_variable = Command::new(COUNTER);
    assert_reads_counter(
        by_variable.env("ZK_CONNECT", get_hosts().await).args(["--namespace", "variable"]),
    )
    .await;
    assert_reads_counter(
        create_command(get_hosts().await, COUNTER, &client).env("ZK_CONNECT", "no:port"),
    )
    .await;
}

#[tokio::test]
async fn verbose_shows_the_log_on_standard_error() {
    let client = connect("verbose").await;
    let mut counter = create_command(get_hosts().await, COUNTER, &client);
    assert_eq!(run_to_completion(counter.arg("/c")).await, (Some(0), "0\n".into(), String::new()));
    let (_, printed, log) = run_to_completion(counter.arg("-v")).await;
    assert!(printed == "0\n" && log.contains("INFO") && log.contains("session"), "{log}");
}

#[tokio::test]
async fn a_digest_comes_from_a_file_or_else_from_zk_digest() {
    let hosts = get_hosts().await;
    let directory = TempDir::new().unwrap();
    let owner = Client::builder(hosts).namespace("digest").digest_auth("me", SECRET);
    let owner = owner.connect().await.unwrap();
    create_private_counter(&owner).await;
    let counter = || create_command(hosts, COUNTER, &owner);

    assert_fails_with(&mut counter(), "does not allow").await;
    assert_reads_counter(counter().env("ZK_DIGEST", format!("me:{SECRET}"))).await;
    for (before, after) in [("", ""), ("", "\n"), ("\n", "\n \t\n"), ("\u{feff}", "\r\n\r\n")] {
        let file = write(&directory, "good", format!("{before}me:{SECRET}{after}"));
        assert_reads_counter(counter().args(["--digest-file", &file]).env("ZK_DIGEST", "me:wrong"))
            .await;
    }
    let utf16: Vec<_> =
        format!("\u{feff}me:{SECRET}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_reads_counter(
        counter().args(["--digest-file", &write(&directory, "powershell", utf16)]),
    )
    .await;
    for (text, cause) in [
        (&b"digest:me:hunter2\n"[..], "Hadoop"),
        (b"addauth digest me:hunter2", "zkCli"),
        (b"Client { DigestLoginModule required username=\"me\" password=\"a:hunter2\"; };", "JAAS"),
        (b"ZK_DIGEST=me:hunter2", "a key"),
        (b"\"me:hunter2\"", "quote"),
        (b"me:hunter2\xe4", "not UTF-8"),
    ] {
        assert_fails_with(
            counter().args(["--digest-file", &write(&directory, "other", text)]),
            cause,
        )
        .await;
    }
    assert_fails_with(counter().env("ZK_DIGEST", "hunter2"), "ZK_DIGEST must hold").await;
    for text in ["", "hunter2", ":hunter2", "a:hunter2\nb:hunter2"] {
        let file = write(&directory, "bad", text);
        assert_fails_with(counter().args(["--digest-file", &file]), "user:password").await;
    }
    assert_fails_with(counter().args(["--digest-file", "/no/such"]), "cannot read \"/no/such\"")
        .await;
}

#[tokio::test]
async fn a_space_that_an_editor_has_left_behind_a_digest_password_does_no_harm() {
    let hosts = get_hosts().await;
    let directory = TempDir::new().unwrap();
    let owner = Client::builder(hosts).namespace("space").digest_auth("me", "hunter2");
    let owner = owner.connect().await.unwrap();
    create_private_counter(&owner).await;
    let file = write(&directory, "login", "me:hunter2 \r\n");
    assert_reads_counter(create_command(hosts, COUNTER, &owner).args(["--digest-file", &file]))
        .await;
}

#[tokio::test]
async fn a_sasl_login_comes_from_a_file_or_else_from_zk_sasl() {
    let directory = TempDir::new().unwrap();
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
    let jaas =
        write(&directory, "jaas", format!("Server {{ {module} required user_me=\"{SECRET}\"; }};"));
    let server = TestServer::builder()
        .config("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .jvm_option("-Dzookeeper.fips-mode=false")
        .jvm_option(format!("-Djava.security.auth.login.config={jaas}"));
    let server = server.start().await.unwrap();
    let owner = Client::builder(server.connect_string()).sasl_digest_md5("me", SECRET);
    let owner = owner.connect().await.unwrap();
    create_private_counter(&owner).await;
    let counter = || create_command(server.connect_string(), COUNTER, &owner);

    assert_fails_with(&mut counter(), "does not allow").await;
    assert_reads_counter(counter().env("ZK_SASL", format!("me:{SECRET}"))).await;
    assert_fails_with(
        counter().args(["--connection-timeout-ms", "5000"]).env("ZK_SASL", format!("me:{SECRET} ")),
        "ends with a space",
    )
    .await;
    let file = write(&directory, "login", format!("me:{SECRET}\n"));
    assert_reads_counter(counter().args(["--sasl-file", &file])).await;
}

#[cfg(feature = "kerberos")]
#[tokio::test]
async fn kerberos_says_that_there_is_no_ticket() {
    let client = connect("kerberos").await;
    let directory = TempDir::new().unwrap();
    let mut counter = create_command(get_hosts().await, COUNTER, &client);
    counter.env(
        "KRB5_CONFIG",
        write(
            &directory,
            "krb5.conf",
            "[libdefaults]\ndns_canonicalize_hostname = false\ndns_lookup_kdc = false\n",
        ),
    );
    counter.env("KRB5CCNAME", directory.path().join("no-ticket"));
    assert_fails_with(counter.args(["--kerberos", "--connection-timeout-ms", "3000"]), "Kerberos")
        .await;
}

#[tokio::test]
async fn tls_takes_its_certificates_from_files_on_new_servers() {
    let directory = TempDir::new().unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = ["127.0.0.1".into(), "zk.test".into()];
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
    let authority = authority.pem();
    let certificate = certificate.pem();
    let key = key.serialize_pem();
    let ca_file = write(&directory, "ca.pem", &authority);
    let server = TestServer::builder()
        .config("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
        .config("client.portUnification", true)
        .config("authProvider.x509", "org.apache.zookeeper.server.auth.X509AuthenticationProvider")
        .config(
            "ssl.keyStore.location",
            write(&directory, "server.pem", key.clone() + &certificate),
        )
        .config("ssl.trustStore.location", &ca_file);
    let server = server.start().await.unwrap();
    let tls = Tls::new(authority).identity(&certificate, &key);
    let owner = Client::builder(server.connect_string()).tls(tls).connect().await.unwrap();
    create_private_counter(&owner).await;
    let counter = || create_command(server.connect_string(), COUNTER, &owner);

    let certificate = write(&directory, "me.pem", certificate);
    let key = write(&directory, "me.key", key);
    let flags = ["--tls-ca", &ca_file, "--tls-cert", &certificate, "--tls-key", &key];
    assert_fails_with(&mut counter(), "does not allow").await;
    assert_reads_counter(counter().args(flags)).await;
    assert_reads_counter(counter().args(flags).args(["--tls-server-name", "zk.test"])).await;
    let other_name = ["--tls-server-name", "other.test", "--connection-timeout-ms", "3000"];
    assert_fails_with(counter().args(flags).args(other_name), "certificate").await;
    assert_fails_with(counter().args(&flags[..4]), "--tls-key").await;

    let store = directory.path().join("me.p12").display().to_string();
    let mut export = Command::new("openssl");
    export.args([
        "pkcs12",
        "-export",
        "-passout",
        "pass:hunter2",
        "-in",
        &certificate,
        "-inkey",
        &key,
        "-out",
        &store,
    ]);
    assert!(export.status().await.unwrap().success());
    let flags = ["--tls-ca", &store, "--tls-cert", &store];
    let password = write(&directory, "password", "hunter2\r\n");
    assert_fails_with(counter().args(flags), "--tls-ca-password-file").await;
    assert_reads_counter(
        counter()
            .args(flags)
            .args(["--tls-ca-password-file", &password])
            .env("ZK_TLS_KEY_PASSWORD", "hunter2"),
    )
    .await;
}

/// Valgrind unmaps the vDSO, so the clock must take its address from libc and not from the kernel.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn client_runs_under_valgrind() {
    let client = connect("valgrind").await;
    client.create("/node", "hello").await.unwrap();
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=none", "--quiet", NODE_CACHE, "--connect", get_hosts().await]);

    let (code, output, errors) =
        run_to_completion(valgrind.args(["--once", "/valgrind/node"])).await;

    assert_eq!(code, Some(0), "{errors}");
    assert!(output.contains("hello"), "{output}");
}
