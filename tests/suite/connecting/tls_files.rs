//! Certificates and keys, as tools and editors save them.

use zk_recipes::*;
use zk_recipes_testkit::Proxy;
use zk_recipes_tests::*;

const SCRIPT: &str = r#"
ca other; ca root; issue me root /CN=me 'subjectAltName=IP:127.0.0.1\n'
openssl x509 -in root.crt -outform der -out root.der
openssl x509 -in me.crt -outform der -out me.der
openssl pkcs8 -topk8 -nocrypt -in me.key -outform der -out key.der
openssl pkcs8 -topk8 -in me.key -passout pass:password -out encrypted.key
openssl ec -in me.key -aes128 -passout pass:password -out old.key
openssl ec -in me.key -out sec1.key
openssl ec -in me.key -outform der -out sec1.der
openssl pkcs8 -topk8 -in me.key -passout pass:password -outform der -out encrypted.der
openssl pkcs12 -export -nokeys -in root.crt -passout pass: -out open.p12
openssl pkcs12 -export -inkey me.key -in me.crt -certfile root.crt -passout pass:password -out me.p12
openssl pkcs12 -nodes -in me.p12 -passin pass:password -out bags.pem
openssl crl2pkcs7 -nocrl -certfile root.crt -out root.p7b
openssl genrsa -out weak.key 1024
base64 root.crt > secret
cat root.crt me.crt > reversed.crt
cat me.key other.key > two.key
(cat other.crt; head -n 3 root.crt) > cut.crt
sed 's/^/# /' root.crt > commented.crt
printf '\376\355\376\355\0\0\0\2' > store.jks
"#;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn every_form_of_the_same_keys_gets_in_on_new_servers() {
    let keys = Keys::generate(SCRIPT);
    let server = keys.server("me.pem", "root.crt").start().await.unwrap();
    let gets_in = async |tls: Result<Tls>| {
        let client = builder(server.connect_string()).tls(tls?).connect().await?;
        client.close().await
    };
    let read = |name| std::fs::read_to_string(keys.file(name)).unwrap();
    let forms: [fn(&str) -> Vec<u8>; 12] = [
        |pem| format!("\u{feff}{pem}").replace('\n', "\r\n").into(),
        |pem| pem.replace('\n', "\r").into(),
        |pem| pem.replace('\n', "\r\r\n").into(),
        |pem| pem.replace('\n', " \t\n\n").into(),
        |pem| format!("ca: |\n    {}", pem.replace('\n', "\n    ")).into(),
        |pem| format!("\"{}\"", pem.replace('\n', "\\n")).into(),
        |pem| pem.replace('\n', " ").into(),
        |pem| pem.replace("-\n-", "--").trim().into(),
        |pem| pem.replace("-\n-", "-\n\u{feff}-").into(),
        |pem| [b"M\xfcller's\n", pem.as_bytes()].concat(),
        |pem| utf16(pem, u16::to_le_bytes),
        |pem| utf16(pem, u16::to_be_bytes),
    ];
    for (number, form) in forms.iter().enumerate() {
        let trusted = form(&(read("other.crt") + &read("root.crt")));
        let own = form(&read("me.pem"));
        std::fs::write(keys.file("trusted"), &trusted).unwrap();
        std::fs::write(keys.file("own"), &own).unwrap();
        let tls = Tls::trust_store(keys.file("trusted"), "");
        let from_files = gets_in(tls.and_then(|tls| tls.key_store(keys.file("own"), ""))).await;
        from_files.unwrap_or_else(|error| panic!("form {number}: {error}"));
        if let (Ok(trusted), Ok(own)) = (String::from_utf8(trusted), String::from_utf8(own)) {
            gets_in(Ok(Tls::new(trusted).identity(&own, &own))).await.unwrap();
        }
    }
    for (trusted, certificate, key) in [
        ("root.der", "me.der", "key.der"),
        ("open.p12", "me.p12", "me.p12"),
        ("root.crt", "bags.pem", "bags.pem"),
        ("root.crt", "reversed.crt", "sec1.key"),
        ("root.crt", "me.crt", "encrypted.key"),
        ("root.crt", "me.crt", "encrypted.der"),
        ("root.crt", "me.crt", "sec1.der"),
    ] {
        let tls = Tls::trust_store(keys.file(trusted), "").unwrap();
        let tls = tls.identity_files(keys.file(certificate), keys.file(key), Keys::PASSWORD);
        gets_in(tls).await.unwrap_or_else(|error| panic!("{certificate}, {key}: {error}"));
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_its_remedy() {
    let keys = Keys::generate(SCRIPT);
    for (trusted, key, expected) in [
        (
            "store.jks",
            "me.key",
            "JKS store, and only PEM, DER and PKCS#12 are read; convert it with `keytool",
        ),
        ("me.p12", "me.key", "needs its password"),
        ("root.p7b", "me.key", "openssl pkcs7 -print_certs"),
        ("me.csr", "me.key", "signing request"),
        ("secret", "me.key", "base64 -d"),
        ("cut.crt", "me.key", "cut off"),
        ("commented.crt", "me.key", "not PEM"),
        ("me.key", "me.key", "holds no certificate"),
        ("/dev/zero", "me.key", "larger than 16 MiB"),
        ("missing", "me.key", "missing\": No such file"),
        ("root.crt", "me.crt", "holds no private key"),
        ("root.crt", "two.key", "several private keys"),
        ("root.crt", "other.key", "no certificate for its private key"),
        ("root.crt", "encrypted.key", "is encrypted"),
        ("root.crt", "old.key", "openssl pkcs8 -topk8"),
        ("root.crt", "weak.key", "2,048 bits"),
    ] {
        let tls = Tls::trust_store(keys.file(trusted), "")
            .and_then(|tls| tls.identity_files(keys.file("me.crt"), keys.file(key), ""));
        let error = tls.and_then(|tls| builder("localhost:1").tls(tls).build()).unwrap_err();
        assert!(error.to_string().contains(expected), "{trusted}, {key}: {error}");
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}

#[tokio::test]
async fn a_silent_tls_connection_is_noticed_on_new_servers() {
    let keys = Keys::generate(SCRIPT);
    let server = keys.server("me.pem", "root.crt").start().await.unwrap();
    let proxy = Proxy::start(server.connect_string()).await.unwrap();
    let tls =
        Tls::trust_store(keys.file("root.crt"), "").unwrap().key_store(keys.file("me.pem"), "");
    let client = builder(proxy.connect_string()).session_timeout(std::time::Duration::from_secs(4));
    let client = client.tls(tls.unwrap()).connect().await.unwrap();
    proxy.silence();
    wait_for_state(&client, ConnectionState::Suspended).await;
}
