//! The TLS options that a user gives.

use std::path::Path;
use std::sync::Arc;

use futures_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use futures_rustls::rustls::pki_types::ServerName;
use zk_recipes_types::__private::{ErrorExt, debug_fields};
use zk_recipes_types::{Error, Result};

use super::connector::Connector;
use super::identity::Identity;
use super::stores::Store;
use super::trust::Trust;

/// The certificates for `ClientBuilder::tls`, from files or from PEM text.
///
/// A server's certificate must be a trusted one, or be signed by a trusted authority. It must be valid
/// now, and hold the name or address that the connect string has for the server, or else the
/// [`server_name`](Self::server_name). Its common name counts only if it lists no DNS name or address.
///
/// The cryptography is that of the process's default `rustls` provider, or else of `aws-lc-rs`.
#[derive(Clone)]
#[must_use]
pub struct Tls {
    /// A fault in a text is reported when the client is built.
    trusted: Result<Store, String>,
    /// The stores of the certificates and of the key.
    identity: Option<Result<(Store, Store), String>>,
    server_name: Option<String>,
}

impl Tls {
    /// Trusts the authorities and the server certificates in this PEM text.
    pub fn new(authorities: impl Into<String>) -> Self {
        let trusted = Store::from_pem(&authorities.into(), "");
        Self { trusted, identity: None, server_name: None }
    }

    /// Trusts the certificates in a PEM, DER or PKCS#12 file: Java's `zookeeper.ssl.trustStore.location`.
    /// Pass `""` if it has no password.
    ///
    /// # Errors
    /// `InvalidArgument` if it cannot be read. For another format, the error says how to convert it.
    pub fn trust_store(file: impl AsRef<Path>, password: &str) -> Result<Self> {
        let trusted = Ok(read(file.as_ref(), password, has_trusted_certificate)?);
        Ok(Self { trusted, identity: None, server_name: None })
    }

    /// Presents this certificate chain, and proves it with this private key. Both are PEM text.
    pub fn identity(self, certificates: impl Into<String>, key: impl Into<String>) -> Self {
        let chain = Store::from_pem(&certificates.into(), "");
        let identity = chain.and_then(|chain| Ok((chain, Store::from_pem(&key.into(), "")?)));
        Self { identity: Some(identity), ..self }
    }

    /// Presents the certificate chain and the private key in one PKCS#12 or PEM file: Java's
    /// `zookeeper.ssl.keyStore.location`. Pass `""` if it has no password.
    ///
    /// # Errors
    /// Those of [`trust_store`](Self::trust_store), or if it does not hold exactly one key.
    pub fn key_store(self, file: impl AsRef<Path>, password: &str) -> Result<Self> {
        let store = read(file.as_ref(), password, has_key)?;
        Ok(Self { identity: Some(Ok((store.clone(), store))), ..self })
    }

    /// The same with a file for each, in PEM or DER. The password is that of an encrypted key.
    ///
    /// # Errors
    /// Those of [`key_store`](Self::key_store).
    pub fn identity_files(
        self,
        certificates: impl AsRef<Path>,
        key: impl AsRef<Path>,
        password: &str,
    ) -> Result<Self> {
        let chain = read(certificates.as_ref(), password, has_trusted_certificate)?;
        Ok(Self { identity: Some(Ok((chain, read(key.as_ref(), password, has_key)?))), ..self })
    }

    /// Expects this name in every server's certificate, whatever the connect string calls the server.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    pub(crate) fn check(&self) -> Result<Connector> {
        let invalid = |cause: String| Error::invalid("use the TLS options", cause);
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));

        let trust = self.trusted.clone().and_then(|store| {
            has_trusted_certificate(&store)?;
            Trust::new(store, &provider)
        });
        let trust = trust.map_err(|cause| invalid(format!("the authorities: {cause}")))?;
        let identity = self.identity.clone().map(|stores| {
            let (certificates, key) = stores?;
            Identity::new(certificates.chain, key.key()?, &provider)
        });
        let identity =
            identity.transpose().map_err(|cause| invalid(format!("the identity: {cause}")))?;
        let name = self.server_name.clone().map(ServerName::try_from).transpose();
        let name = name
            .map_err(|_| invalid("the server name is neither a DNS name nor an address".into()))?;
        Connector::new(provider, trust, identity, name).map_err(invalid)
    }
}

fn read(file: &Path, password: &str, check: fn(&Store) -> Result<(), &str>) -> Result<Store> {
    let store = Store::read(file, password).and_then(|store| {
        check(&store)?;
        Ok(store)
    });
    store.map_err(|cause| Error::invalid("read a TLS file", format!("{file:?}: {cause}")))
}

fn has_trusted_certificate(store: &Store) -> Result<(), &str> {
    if store.trusted.is_empty() { Err("the store holds no certificate") } else { Ok(()) }
}

fn has_key(store: &Store) -> Result<(), &str> {
    store.key().map(drop)
}

debug_fields!(Tls);
