//! Sessions, ensembles and credentials.

pub(crate) mod ensemble;
pub(crate) mod failures;
#[cfg(feature = "kerberos")]
pub(crate) mod kerberos;
pub(crate) mod raw_client;
pub(crate) mod renewed_credentials;
pub(crate) mod security;
pub(crate) mod sessions;
pub(crate) mod timeouts;
pub(crate) mod tls_files;
pub(crate) mod transport;
