//! Each kind of certificate, with our client and with ZooKeeper's own.

use zk_recipes::{Client, ConnectionState, Tls};
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::peer::Peer;

const SCRIPT: &str = r#"
SAN='subjectAltName=DNS:localhost\n'
ca root; ca impostor
ca constrained -addext 'nameConstraints=permitted;DNS:example.com'
issue good root /CN=good "$SAN"
issue untrusted-client impostor /CN=untrusted-client "$SAN"
issue expired root /CN=expired "$SAN" -days -1
issue elsewhere root /CN=localhost 'subjectAltName=DNS:zk.example\n'
issue common root /CN=localhost 'keyUsage=digitalSignature\n'
issue misnamed root /CN=zk.example 'keyUsage=digitalSignature\n'
issue outside constrained /CN=localhost 'keyUsage=digitalSignature\n'
issue sha1 root /CN=sha1 "$SAN" -sha1
issue by-server good /CN=by-server "$SAN"

# As ZooKeeper's gencerts.sh: RSA, and no extensions, which gives version 1.
openssl genrsa -out v1.key 2048; issue v1 root /CN=localhost ''
issue v1-self self /CN=localhost ''

# As the administrator's guide, whose store is PKCS#12 on today's Java.
keytool -genkeypair -alias zk -keyalg RSA -keysize 2048 -dname cn=localhost -keystore guide.p12
keytool -exportcert -rfc -alias zk -keystore guide.p12 -file guide.crt
keytool -importcert -alias zk -file guide.crt -keystore guide-trust.p12
keytool -importcert -alias zk -file guide.crt -keystore guide-trust.jks -storetype jks
keytool -importkeystore -srckeystore guide.p12 -srcstorepass password -destkeystore guide.jks -deststoretype jks

# As `openssl req -x509`, which marks it as an authority.
ca localhost

# As cert-manager: an empty subject, a PKCS#1 key, and a chain through an intermediate.
issue middle root /CN=middle 'basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign\n'
openssl genrsa -traditional -out managed.key 2048
issue managed middle / 'subjectAltName=critical,DNS:localhost\nextendedKeyUsage=serverAuth,clientAuth\n'
cat middle.crt >> managed.crt
openssl pkcs12 -export -inkey managed.key -in managed.crt -passout pass:password -out managed.p12
openssl pkcs12 -export -legacy -inkey good.key -in good.crt -passout pass:password -out legacy.p12

# A server keeps only one certificate for each subject.
issue v1-client self /CN=v1-client ''; ca client
cat root.crt guide.crt v1-client.crt client.crt > clients.crt
"#;

/// What comes of a connection.
#[derive(Clone, Copy, Debug)]
enum Outcome {
    BothAccept,
    /// Our message holds these: a cause and a remedy.
    BothRefuse([&'static str; 2]),
    OnlyJavaAccepts([&'static str; 2]),
    /// Whether Java does depends on its version.
    WeRefuse([&'static str; 2]),
}
use Outcome::*;

async fn find_connect_failure(
    host: &str,
    keys: &Keys,
    trusted: &str,
    own: Option<&str>,
) -> Option<String> {
    let tls = Tls::trust_store(keys.file(trusted), Keys::PASSWORD).and_then(|tls| match own {
        Some(own) => tls.key_store(keys.file(own), Keys::PASSWORD),
        None => Ok(tls),
    });
    let client: Client = match tls.and_then(|tls| builder(host).tls(tls).build()) {
        Ok(client) => client,
        Err(error) => return Some(error.to_string()),
    };
    let failure = || client.stats().last_error().map(ToString::to_string);
    let explained =
        || failure().filter(|cause| cause.contains("certificate") || cause.contains("TLS"));
    wait_until(async || client.state() == ConnectionState::Connected || explained().is_some())
        .await;
    explained()
}

/// Describes the outcome, if it is not the expected one.
async fn compare_with_java(
    (java, keys, server): (&mut Peer, &Keys, &TestServer),
    (row, trusted, own): (&str, &str, Option<&str>),
    expected: Outcome,
) -> Option<String> {
    let host = server.connect_string().replace("127.0.0.1", "localhost");
    let files = [Some(trusted), own].into_iter().flatten();
    let order =
        files.fold(host.clone(), |order, file| format!("{order} {}", keys.file(file).display()));
    let ours = find_connect_failure(&host, keys, trusted, own).await;
    let theirs = java.send_command(&order).await;
    let has_cause =
        |parts: [&str; 2]| ours.as_ref().is_some_and(|ours| parts.iter().all(|p| ours.contains(p)));
    let is_as_expected = match expected {
        BothAccept => ours.is_none() && theirs == "true",
        BothRefuse(parts) => has_cause(parts) && theirs == "false",
        OnlyJavaAccepts(parts) => has_cause(parts) && theirs == "true",
        WeRefuse(parts) => has_cause(parts),
    };
    (!is_as_expected)
        .then(|| format!("{row}, {trusted}, {own:?}: not {expected:?}, but {ours:?} and {theirs}"))
}

#[tokio::test]
async fn each_kind_of_certificate_is_judged_as_by_java_or_refused_with_a_remedy_on_new_servers() {
    let keys = Keys::generate(SCRIPT);
    let (_world, mut java) = Peer::start_java("TlsPeer").await;
    let mut mismatches = Vec::new();
    let untrusted = ["is not a trusted authority", "add the certificates"];
    let wrong_name = ["not valid for name \"localhost\", only for [\"zk.example\"]", "server_name"];
    let servers: [(&str, &[(&str, Outcome)]); 12] = [
        (
            "guide.p12",
            &[
                ("guide.crt", BothAccept),
                ("guide-trust.p12", BothAccept),
                ("guide-trust.jks", OnlyJavaAccepts(["JKS", "keytool -importkeystore"])),
                ("localhost.crt", BothRefuse(["self-signed", "keytool -exportcert"])),
            ],
        ),
        ("localhost.pem", &[("localhost.crt", BothAccept)]),
        ("v1-self.pem", &[("v1-self.crt", BothAccept)]),
        (
            "v1.pem",
            &[
                ("v1.crt", BothAccept),
                ("root.crt", OnlyJavaAccepts(["version 1", "openssl x509 -req"])),
            ],
        ),
        ("common.pem", &[("root.crt", BothAccept), ("impostor.crt", BothRefuse(untrusted))]),
        ("managed.p12", &[("root.crt", BothAccept), ("middle.crt", BothAccept)]),
        (
            "elsewhere.pem",
            &[("root.crt", BothRefuse(wrong_name)), ("elsewhere.crt", BothRefuse(wrong_name))],
        ),
        (
            "misnamed.pem",
            &[("root.crt", BothRefuse(wrong_name)), ("misnamed.crt", BothRefuse(wrong_name))],
        ),
        (
            "expired.pem",
            &[
                ("root.crt", BothRefuse(["expired on", "renew"])),
                ("expired.crt", OnlyJavaAccepts(["expired on", "renew"])),
            ],
        ),
        ("outside.pem", &[("constrained.crt", WeRefuse(["name constraints", "subjectAltName"]))]),
        ("sha1.pem", &[("root.crt", WeRefuse(["SHA-1", "-sha256"]))]),
        ("by-server.pem", &[("good.crt", BothRefuse(untrusted))]),
    ];
    for (row, cases) in servers {
        let server = keys.server(row, "clients.crt").start().await.unwrap();
        for (trusted, expected) in cases {
            let files = (row, *trusted, Some("good.pem"));
            mismatches
                .extend(compare_with_java((&mut java, &keys, &server), files, *expected).await);
        }
    }

    let refused = "refuses the client's certificate";
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let server =
            keys.server("v1-self.pem", "clients.crt").config("ssl.enabledProtocols", protocol);
        let suites = "TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
        let server = server.config("ssl.ciphersuites", suites).start().await.unwrap();
        for (own, expected) in [
            (Some("v1.pem"), BothAccept),
            (Some("v1-client.pem"), BothAccept),
            (Some("client.pem"), BothAccept),
            (Some("common.pem"), BothAccept),
            (Some("guide.p12"), BothAccept),
            (Some("managed.p12"), BothAccept),
            (Some("legacy.p12"), BothAccept),
            (Some("guide.jks"), OnlyJavaAccepts(["JKS", "keytool -importkeystore"])),
            (Some("untrusted-client.pem"), BothRefuse([refused, "keytool -importcert"])),
            (Some("expired.pem"), BothRefuse([refused, "renew"])),
            (None, BothRefuse(["demands a client certificate", "key_store"])),
        ] {
            let files = (protocol, "v1-self.crt", own);
            mismatches
                .extend(compare_with_java((&mut java, &keys, &server), files, expected).await);
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}
