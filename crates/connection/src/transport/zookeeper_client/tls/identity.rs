//! The client's certificate and key.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures_rustls::rustls::crypto::CryptoProvider;
use futures_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::sign::CertifiedKey;
use x509_parser::prelude::{ASN1Time, Validity};

use super::trust::{check_dates, parse};
use crate::runtime::time;
use crate::transport::zookeeper_client::identities;

pub(super) struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    /// An upper bound on its size in an ACL, where the server names it by its subject.
    pub(super) acl_size: usize,
    issuer: String,
    validity: Validity,
}

impl Identity {
    /// `rustls` would compare key and certificate too, but cannot read a certificate of version 1.
    pub(super) fn new(
        mut chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        provider: &CryptoProvider,
    ) -> Result<Self, String> {
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            "the private key is not RSA of 2,048 bits or more, ECDSA or Ed25519; make a new one \
             with `keytool -genkeypair -keyalg RSA -keysize 2048`"
        })?;
        let parsed = chain.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let own = parsed.iter().position(|certificate| {
            key.public_key().is_none_or(|public| *public == *certificate.public_key().raw)
        });
        let own = own.ok_or(
            "the chain has no certificate for its private key; `openssl x509 -pubkey -noout` and \
             `openssl pkey -pubout` print the same for a pair",
        )?;
        let issuer = parsed[own].issuer().to_string();
        let validity = parsed[own].validity().clone();
        let acl_size = identities::of_certificate(parsed[own].subject().as_raw());
        chain[..=own].rotate_right(1);
        Ok(Self { key: CertifiedKey::new(chain, key).into(), acl_size, issuer, validity })
    }

    /// What to do if a server refuses it.
    pub(super) fn remedy(&self) -> String {
        let now = time::wall_time().duration_since(UNIX_EPOCH).unwrap_or_default();
        let now = ASN1Time::from_timestamp(now.as_secs() as i64).ok();
        now.and_then(|now| check_dates(&self.validity, now).err()).unwrap_or_else(|| {
            format!(
                "the certificate must allow clientAuth, and the server must trust its issuer {:?}: `keytool \
                 -importcert -file ISSUER.pem -keystore SERVER_TRUST_STORE`",
                self.issuer
            )
        })
    }
}
