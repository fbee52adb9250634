//! At most how many bytes a session's identities take in an ACL.
//!
//! A server puts them in the place of each entry of the scheme `auth`. No request that every version
//! knows tells what they are, so they are worked out from the credentials.

/// An entry's permissions, two lengths, and a scheme's name.
const ENTRY: usize = 12 + "digest".len();
/// A colon and the longest hash that a server can be set to use, SHA-512, in Base64.
const DIGEST_HASH: usize = 1 + 88;
/// What a server may add to a SASL user or principal: a realm, by a rule of its own.
const SASL_MARGIN: usize = 64;
/// An identity that cannot be known: one from a custom scheme, or from a proxy's certificate.
pub(crate) const UNKNOWN_IDENTITY: usize = 512;

/// For what `addauth` is given.
pub fn of_auth(scheme: &str, secret: &[u8]) -> usize {
    if scheme != "digest" {
        return ENTRY + scheme.len() + secret.len() + UNKNOWN_IDENTITY;
    }
    ENTRY + text_size(secret.split(|byte| *byte == b':').next().unwrap_or_default()) + DIGEST_HASH
}

#[allow(dead_code, reason = "only some features use it")]
pub(super) fn of_sasl(user: &[u8]) -> usize {
    ENTRY + text_size(user) + SASL_MARGIN
}

/// `subject` is in DER. As text, each of its bytes can become an escape of three characters.
#[allow(dead_code, reason = "only some features use it")]
pub(super) fn of_certificate(subject: &[u8]) -> usize {
    ENTRY + 3 * subject.len()
}

/// A server with another character set makes three bytes of each that is not ASCII.
fn text_size(text: &[u8]) -> usize {
    text.iter().map(|byte| if byte.is_ascii() { 1 } else { 3 }).sum()
}
