//! The TLS handshake, and why it has failed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_net::TcpStream;
use futures_rustls::TlsConnector;
use futures_rustls::client::TlsStream;
use futures_rustls::rustls::client::{ResolvesClientCert, Resumption};
use futures_rustls::rustls::crypto::CryptoProvider;
use futures_rustls::rustls::pki_types::ServerName;
use futures_rustls::rustls::sign::CertifiedKey;
use futures_rustls::rustls::{
    self, AlertDescription, CertificateError, ClientConfig, SignatureScheme,
};
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Error, Result};

use super::identity::Identity;
use super::trust::Trust;
use crate::transport::Host;

/// This client does not offer SHA-1. A server whose certificate needs it ends the handshake before it sends that
/// certificate, so the client can only name SHA-1 as a possible cause.
const SHA1_REMEDY: &str =
    "If its certificate is signed with SHA-1, issue it again with `openssl x509 -req -sha256`";

const MISSING_CLIENT_CERTIFICATE: &str =
    "the server demands a client certificate; give one with `Tls::key_store` or --tls-cert";

/// TLS options that have been checked.
#[derive(Clone)]
pub(crate) struct Connector {
    config: Arc<ClientConfig>,
    identity: Option<Arc<Identity>>,
    name: Option<ServerName<'static>>,
}

impl Connector {
    pub(super) fn new(
        provider: Arc<CryptoProvider>,
        trust: Trust,
        identity: Option<Identity>,
        name: Option<ServerName<'static>>,
    ) -> Result<Self, String> {
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|_| "the default provider supports no TLS version")?;
        let mut config = config
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust))
            .with_no_client_auth();
        // A resumed TLS session checks no certificate, so it would outlast their dates.
        config.resumption = Resumption::disabled();
        Ok(Self { config: config.into(), identity: identity.map(Arc::new), name })
    }

    /// An upper bound on the size of the client's identity in an ACL.
    pub(crate) fn identity_size(&self) -> usize {
        self.identity.as_ref().map_or(0, |identity| identity.acl_size)
    }

    /// The name to expect in the certificate of this host.
    pub(crate) fn server_name(&self, host: &Host) -> Result<ServerName<'static>> {
        let name = self.name.clone().or_else(|| ServerName::try_from(host.name.clone()).ok());
        name.ok_or_else(|| {
            Error::invalid("use the connect string", format!("{host} is no name for TLS"))
        })
    }

    /// Performs the handshake and then runs `first_use`, since with TLS 1.3 the server refuses the
    /// client's certificate in place of its first reply.
    ///
    /// The error is `PermissionDenied` if that decision is a refusal. If TLS does not say what is
    /// wrong, it is `ConnectionAborted` for a failed handshake, and else that of `first_use`.
    pub(crate) async fn connect<T, F: Future<Output = io::Result<T>>>(
        &self,
        host: &Host,
        stream: TcpStream,
        first_use: impl FnOnce(TlsStream<TcpStream>) -> F,
    ) -> io::Result<T> {
        let name = self.server_name(host).map_err(io::Error::other)?;
        let key = self.identity.as_ref().map(|identity| identity.key.clone());
        let offer = Arc::new(Offer { key, was_asked_for: false.into() });
        let mut config = ClientConfig::clone(&self.config);
        config.client_auth_cert_resolver = offer.clone();
        let explain_error = |error: &io::Error| {
            self.explain_error(error.get_ref()?.downcast_ref()?, offer.was_asked_for.load(Relaxed))
        };
        match TlsConnector::from(Arc::new(config)).connect(name, stream).await {
            Ok(stream) => {
                first_use(stream).await.map_err(|error| explain_error(&error).unwrap_or(error))
            }
            Err(error) => Err(explain_error(&error).unwrap_or_else(|| {
                let cause = format!("the TLS handshake failed: {error}");
                io::Error::new(io::ErrorKind::ConnectionAborted, cause)
            })),
        }
    }

    fn explain_error(&self, error: &rustls::Error, was_asked: bool) -> Option<io::Error> {
        use AlertDescription::*;
        use rustls::Error::{AlertReceived, InvalidCertificate, PeerIncompatible};
        use rustls::PeerIncompatible::*;
        let cause = match error {
            AlertReceived(
                alert @ (BadCertificate
                | CertificateExpired
                | CertificateRequired
                | CertificateRevoked
                | CertificateUnknown
                | UnknownCA
                | UnsupportedCertificate),
            ) if was_asked => {
                let cause = self.explain_refusal(*alert);
                return Some(io::Error::new(io::ErrorKind::PermissionDenied, cause));
            }
            InvalidCertificate(CertificateError::Other(cause)) => {
                format!("invalid peer certificate: {cause}")
            }
            AlertReceived(ProtocolVersion)
            | PeerIncompatible(
                ServerDoesNotSupportTls12Or13 | ServerTlsVersionIsDisabledByOurConfig,
            ) => "there is no protocol version in common; add TLSv1.2 or TLSv1.3 to the server's \
                  `ssl.enabledProtocols`"
                .to_owned(),
            // With TLS 1.2, Java 25 sends this alert for a missing client certificate.
            AlertReceived(HandshakeFailure) if was_asked && self.identity.is_none() => format!(
                "{MISSING_CLIENT_CERTIFICATE}. Otherwise the server has no usable key itself; its \
                 log tells which. {SHA1_REMEDY}"
            ),
            // With TLS 1.3 a server asks for our certificate before it looks for its own.
            AlertReceived(HandshakeFailure) if was_asked => format!(
                "the server demands a client certificate that it trusts, or has no usable key \
                 itself; its log tells which. {SHA1_REMEDY}"
            ),
            AlertReceived(HandshakeFailure | InsufficientSecurity) => format!(
                "there is no cipher suite or signature algorithm in common. The server's \
                 `ssl.ciphersuites` needs one with ECDHE and GCM, and its key must be RSA or EC. \
                 {SHA1_REMEDY}"
            ),
            _ => return None,
        };
        Some(io::Error::other(format!("the TLS handshake failed: {cause}")))
    }

    fn explain_refusal(&self, alert: AlertDescription) -> String {
        let Some(identity) = &self.identity else {
            return MISSING_CLIENT_CERTIFICATE.to_owned();
        };
        format!("the server refuses the client's certificate with {alert:?}: {}", identity.remedy())
    }
}

/// Provides the client's certificate in one handshake.
#[derive(Debug)]
struct Offer {
    key: Option<Arc<CertifiedKey>>,
    was_asked_for: AtomicBool,
}

impl ResolvesClientCert for Offer {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked_for.store(true, Relaxed);
        self.key.clone()
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}
