//! The transport for real servers. It alone uses `zookeeper-client`, called the raw client here, and
//! holds every workaround for that. Each TCP connection has a raw client of its own.
//!
//! `endpoint` opens a `connection`, with the `credentials` for TLS and SASL. That sends `requests`, and
//! keeps its `watchers`.

#![expect(clippy::disallowed_types, reason = "the only user of the raw client")]

mod assumptions;
mod capabilities;
mod connection;
mod convert;
mod credential_source;
mod credentials;
mod endpoint;
mod errors;
mod identities;
#[cfg(feature = "kerberos")]
mod kerberos;
mod one_shot;
mod probe;
mod requests;
#[cfg(any(feature = "sasl", feature = "kerberos"))]
mod sasl;
mod task;
#[cfg(feature = "tls")]
mod tls;

mod watchers;

pub use self::credentials::Credentials;
pub use self::endpoint::RawTransport;
pub(crate) use self::identities::UNKNOWN_IDENTITY;
pub use self::identities::of_auth as identity_size;
#[cfg(feature = "kerberos")]
pub use self::kerberos::Kerberos;
#[cfg(feature = "tls")]
pub use self::tls::Tls;
