//! Keys and certificates, made with the commands that operators use.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use zk_recipes_testkit::{TestServer, TestServerBuilder};

/// `ca NAME` makes an authority, and `issue NAME ISSUER SUBJECT EXTENSIONS OPTION...` a certificate.
/// Each writes `NAME.key`, `NAME.crt`, and `NAME.pem` with both.
const FUNCTIONS: &str = r#"
set -e
keytool() { command keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass password "$@"; }
key() { openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1.key"; }
ca() {
    name=$1; shift
    key "$name"
    openssl req -x509 -key "$name.key" -subj "/CN=$name" -out "$name.crt" "$@"
    cat "$name.key" "$name.crt" > "$name.pem"
}
issue() {
    name=$1 issuer=$2 subject=$3
    printf "$4" > extensions
    [ -s extensions ] && extensions="-extfile extensions" || extensions=
    shift 4
    [ -e "$name.key" ] || key "$name"
    openssl req -new -key "$name.key" -subj "$subject" -out "$name.csr"
    [ "$issuer" = self ] && signer="-signkey $name.key" || signer="-CA $issuer.crt -CAkey $issuer.key"
    openssl x509 -req -in "$name.csr" $signer -set_serial $$ $extensions -out "$name.crt" "$@"
    cat "$name.key" "$name.crt" > "$name.pem"
}
"#;

/// A directory of keys. Every store in it has the password [`Keys::PASSWORD`].
#[derive(Debug)]
pub struct Keys(TempDir);

impl Keys {
    /// The password of every store.
    pub const PASSWORD: &str = "password";

    /// Runs a shell script in a new directory.
    pub fn generate(script: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let script = format!("{FUNCTIONS}{script}");
        let output =
            Command::new("sh").args(["-c", &script]).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self(directory)
    }

    /// The path of one of its files.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A server with these stores. Its one port takes TLS, and plain connections too.
    pub fn server(&self, key_store: &str, trust_store: &str) -> TestServerBuilder {
        let mut server = TestServer::builder()
            .config("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
            .config("client.portUnification", true)
            .config(
                "authProvider.x509",
                "org.apache.zookeeper.server.auth.X509AuthenticationProvider",
            );
        for (store, name) in [("keyStore", key_store), ("trustStore", trust_store)] {
            server = server.config(&format!("ssl.{store}.location"), self.file(name).display());
            if name.ends_with(".crt") {
                server = server.config(&format!("ssl.{store}.type"), "PEM");
            } else if !name.ends_with(".pem") {
                server = server.config(&format!("ssl.{store}.password"), Self::PASSWORD);
            }
        }
        server
    }
}
