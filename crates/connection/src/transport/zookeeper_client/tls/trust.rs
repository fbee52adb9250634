//! Deciding whether a server's certificate is trusted, and saying why not.
//!
//! `rustls` validates every chain. It knows nothing of two things that Java's client accepts: a
//! certificate that is itself a trusted one, and a host name that stands only in the common name.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use futures_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use futures_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use futures_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use futures_rustls::rustls::pki_types::{
    CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use futures_rustls::rustls::server::ParsedCertificate;
use futures_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};
use x509_parser::prelude::{ASN1Time, GeneralName, Validity, X509Certificate, X509Version};
use zk_recipes_types::__private::debug_fields;

use super::stores::Store;

const TRUST_IT: &str = "`keytool -exportcert -rfc -keystore SERVER_KEY_STORE -alias NAME`";

pub(super) struct Trust {
    store: Store,
    /// `None` if no trusted certificate is an authority's.
    chains: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(super) fn new(store: Store, provider: &Arc<CryptoProvider>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        for der in &store.trusted {
            // To trust one server is not to trust what its key signs. A certificate of X.509
            // version 1 has no flag for an authority, so a self-signed one counts as that.
            let certificate = parse(der)?;
            if certificate.is_ca()
                || certificate.version() == X509Version::V1 && is_self_signed(&certificate)
            {
                roots.add(der.clone()).map_err(|cause| format!("one is unusable: {cause}"))?;
            }
        }
        let chains = (!roots.is_empty()).then(|| {
            let chains =
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
            chains.with_crls(store.revocations.clone()).build()
        });
        let chains = chains.transpose().map_err(|cause| cause.to_string())?;
        Ok(Self { store, chains, algorithms: provider.signature_verification_algorithms })
    }

    fn check(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), String> {
        let certificate = parse(der)?;
        let time = ASN1Time::from_timestamp(now.as_secs() as i64).map_err(|e| e.to_string())?;
        check_dates(certificate.validity(), time)?;
        if self.store.trusted.iter().any(|trusted| trusted[..] == der[..]) {
            self.check_not_revoked(&certificate)?;
            return check_name(der, &certificate, name, true);
        }
        let verification = match &self.chains {
            Some(chains) => chains.verify_server_cert(der, intermediates, name, &[], now),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        match verification {
            Ok(_) => Ok(()),
            // The name is checked last, so the chain is good.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => {
                // An authority's name constraints have not been applied to the common name.
                let mut chain = intermediates.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
                let has_signed = |root: &X509Certificate<'_>| {
                    let mut issuers =
                        chain.iter().chain([&certificate]).map(|one| one.issuer().as_raw());
                    issuers.any(|issuer| issuer == root.subject().as_raw())
                };
                let roots =
                    Vec::from_iter(self.store.trusted.iter().flat_map(parse).filter(has_signed));
                chain.extend(roots);
                let is_unconstrained =
                    chain.iter().all(|one| matches!(one.name_constraints(), Ok(None)));
                check_name(der, &certificate, name, is_unconstrained)
            }
            Err(error) => Err(explain_chain(&certificate, name, &error)),
        }
    }

    fn check_not_revoked(&self, certificate: &X509Certificate<'_>) -> Result<(), String> {
        for der in &self.store.revocations {
            let (_, list) = x509_parser::parse_x509_crl(der).map_err(|e| e.to_string())?;
            if list.issuer() == certificate.issuer()
                && list.iter_revoked_certificates().any(|one| *one.serial() == certificate.serial)
            {
                return Err("the certificate is revoked; renew it".to_owned());
            }
        }
        Ok(())
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate, intermediates, name, now).map_err(objection)?;
        Ok(ServerCertVerified::assertion())
    }

    /// `rustls` cannot read a certificate of X.509 version 1. So it is given only the public key, here and below.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| bad_signature())?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        let is_valid =
            algorithms.any(|one| key.verify_signature(*one, message, signed.signature()).is_ok());
        is_valid.then(HandshakeSignatureValid::assertion).ok_or_else(bad_signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
            .map_err(|_| bad_signature())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

debug_fields!(Trust);

pub(super) fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, String> {
    let parsed = x509_parser::parse_x509_certificate(der).map(|(_, certificate)| certificate);
    parsed.map_err(|_| "a certificate is damaged; `openssl x509 -in FILE` tells more".to_owned())
}

pub(super) fn check_dates(validity: &Validity, now: ASN1Time) -> Result<(), String> {
    if now > validity.not_after {
        Err(format!("the certificate expired on {}; renew it", validity.not_after))
    } else if now < validity.not_before {
        Err(format!(
            "the certificate is not valid before {}; check this machine's clock",
            validity.not_before
        ))
    } else {
        Ok(())
    }
}

fn check_name(
    der: &CertificateDer<'_>,
    certificate: &X509Certificate<'_>,
    name: &ServerName<'_>,
    may_use_common_name: bool,
) -> Result<(), String> {
    if ParsedCertificate::try_from(der).and_then(|parsed| verify_server_name(&parsed, name)).is_ok()
    {
        return Ok(());
    }
    let mut names = alternative_names(certificate)?;
    let name = name.to_str();
    if names.is_empty() {
        // The last is the most specific, and the one that Java takes.
        let common = certificate.subject().iter_common_name().last();
        let common = common.and_then(|common| common.as_str().ok()).unwrap_or_default();
        match (stands_for(common, &name), may_use_common_name) {
            (true, true) => return Ok(()),
            (true, false) => {
                return Err(format!(
                    "the certificate's name is only in the common name, which an authority's name constraints do \
                     not cover; issue it again with `subjectAltName=DNS:{name}`"
                ));
            }
            (false, _) => names.push(common.to_owned()),
        }
    }
    Err(format!(
        "the certificate is not valid for name {name:?}, only for {names:?}; connect by one of those, or set the \
         name to expect with `Tls::server_name` or --tls-server-name"
    ))
}

fn alternative_names(certificate: &X509Certificate<'_>) -> Result<Vec<String>, String> {
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.map(|address| address.to_string()).unwrap_or_default())
        }
        _ => None,
    };
    let names = certificate.subject_alternative_name().map_err(|cause| cause.to_string())?;
    Ok(names.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect())
}

/// A wildcard stands for the first label of a DNS name that has at least three.
fn stands_for(common_name: &str, name: &str) -> bool {
    let domain = name.split_once('.').map(|(_, domain)| domain);
    let domain = domain.filter(|domain| domain.contains('.') && name.parse::<IpAddr>().is_err());
    match common_name.strip_prefix("*.") {
        Some(session_request) => {
            domain.is_some_and(|domain| domain.eq_ignore_ascii_case(session_request))
        }
        None => common_name.eq_ignore_ascii_case(name),
    }
}

fn is_self_signed(certificate: &X509Certificate<'_>) -> bool {
    certificate.issuer() == certificate.subject()
}

fn explain_chain(
    certificate: &X509Certificate<'_>,
    name: &ServerName<'_>,
    error: &Error,
) -> String {
    let issuer = certificate.issuer().to_string();
    let issue_again = format!(
        "issue it again with `openssl x509 -req -sha256 -extfile FILE`, where FILE says \
         `subjectAltName=DNS:{}`, or trust that very certificate: {TRUST_IT}",
        name.to_str()
    );
    match error {
        _ if is_self_signed(certificate) => format!(
            "the certificate is self-signed by {issuer:?}, and is not a trusted one; if it is the right \
             server's, add it to the trusted certificates: {TRUST_IT}"
        ),
        Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => format!(
            "the certificate's issuer {issuer:?} is not a trusted authority; add the certificates of that \
             authority, which must have `basicConstraints=CA:TRUE`, to the trusted ones"
        ),
        _ if certificate.version() == X509Version::V1 => {
            format!(
                "the certificate is of X.509 version 1, whose chain cannot be validated; {issue_again}"
            )
        }
        _ if certificate.is_ca() => {
            format!("the certificate is marked as an authority's; {issue_again}")
        }
        Error::InvalidCertificate(CertificateError::Revoked) => {
            "the certificate is revoked; renew it".to_owned()
        }
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => format!(
            "the certificate's chain has a signature of a weak kind, such as SHA-1; {issue_again}"
        ),
        Error::InvalidCertificate(CertificateError::ExpiredContext { .. }) => {
            "an intermediate certificate that the server sends has expired; renew its chain"
                .to_owned()
        }
        Error::InvalidCertificate(CertificateError::UnknownRevocationStatus) => {
            "the trusted certificates come with CRLs, but not with one of each authority in its \
             chain; add those"
                .to_owned()
        }
        Error::InvalidCertificate(cause) => {
            format!("the certificate's chain is refused: {cause}; {issue_again}")
        }
        _ => error.to_string(),
    }
}

fn public_key(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(parse(der).map_err(objection)?.public_key().raw.to_vec().into())
}

fn bad_signature() -> Error {
    objection(
        "the server has not proved that it has the certificate's key. An RSA key of under 2,048 \
         bits does that too; make a new one with `keytool -genkeypair -keyalg RSA -keysize 2048`"
            .to_owned(),
    )
}

/// Carries our message through `rustls`.
fn objection(cause: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(io::Error::other(cause)))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_stands_for_itself_or_for_one_label() {
        for (common, name, matches) in [
            ("ZK1.example.com", "zk1.example.com", true),
            ("10.0.0.1", "10.0.0.1", true),
            ("*.example.com", "zk1.example.com", true),
            ("*.example.com", "a.zk1.example.com", false),
            ("*.example.com", "example.com", false),
            ("*.com", "example.com", false),
            ("*.0.0.1", "10.0.0.1", false),
            ("*", "zk1", false),
            ("zk1\0.evil.com", "zk1", false),
        ] {
            assert_eq!(stands_for(common, name), matches, "{common} {name}");
        }
    }
}
