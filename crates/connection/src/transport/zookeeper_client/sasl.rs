//! A SASL login.

use zookeeper_client as zk;

#[derive(Clone)]
pub(super) struct Sasl {
    pub(super) options: zk::SaslOptions,
    /// At most the size of its identity in an ACL.
    pub(super) identity: usize,
    /// Why a server that has the right password may refuse it all the same.
    pub(super) auth_failure_hint: Option<String>,
}

#[cfg(feature = "sasl")]
impl Sasl {
    pub(super) fn digest_md5(user: String, password: String) -> Self {
        let identity = super::identities::of_sasl(user.as_bytes());
        let auth_failure_hint = (is_latin_1(&user) || is_latin_1(&password)).then_some(
            "the SASL user or password has a character outside ASCII, which ZooKeeper encodes as \
             Latin-1 and this client as UTF-8; change it to ASCII",
        );
        let has_space = password.trim() != password;
        let auth_failure_hint = auth_failure_hint.or(has_space.then_some(
            "the SASL password starts or ends with a space, which counts as part of it",
        ));
        let fips_mode = "ZooKeeper 3.9.6 and later accept DIGEST-MD5 only if they are started with \
             `-Dzookeeper.fips-mode=false`";
        let auth_failure_hint =
            Some(Vec::from_iter(auth_failure_hint.into_iter().chain([fips_mode])).join("; "));
        Self {
            options: zk::SaslOptions::digest_md5(user, password).into(),
            identity,
            auth_failure_hint,
        }
    }
}

/// DIGEST-MD5 hashes text as Latin-1 wherever that can hold it. The raw client can only hash UTF-8.
#[cfg(feature = "sasl")]
fn is_latin_1(text: &str) -> bool {
    !text.is_ascii() && text.chars().all(|character| u8::try_from(character).is_ok())
}
