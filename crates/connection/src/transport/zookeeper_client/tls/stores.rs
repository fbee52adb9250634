//! Reading certificates and keys from PEM, DER and PKCS#12, and naming other formats.
//!
//! No parser's message about PEM is passed on, since it may quote a key.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use futures_rustls::rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer,
};
use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as Pkcs12Error;

/// Many times the size of a bundle of all public authorities.
const MAX_FILE_SIZE: u64 = 16 << 20;

const ENCRYPTED_KEY: &str = "the private key is encrypted, and the password does not open it; give \
    its password, or decrypt it with `openssl pkey -in FILE -out plain.key`";

/// What a file or a text holds.
#[derive(Clone, Default)]
pub(super) struct Store {
    /// Those that count if it is used as a trust store.
    pub(super) trusted: Vec<CertificateDer<'static>>,
    /// Those that count if it is used as a key store.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) revocations: Vec<CertificateRevocationListDer<'static>>,
    /// Each in DER, or why it cannot be read. A trust store needs none.
    keys: Vec<Result<Vec<u8>, &'static str>>,
}

impl Store {
    pub(super) fn read(file: &Path, password: &str) -> Result<Self, String> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
            .map_err(|cause| cause.to_string())?;
        match bytes[..] {
            _ if bytes.len() as u64 > MAX_FILE_SIZE => {
                Err("the input is larger than 16 MiB".to_owned())
            }
            [0xfe, 0xed, 0xfe, 0xed, ..] => Err(unsupported_store_message("JKS")),
            [0xce, 0xce, 0xce, 0xce, ..] => Err(unsupported_store_message("JCEKS")),
            // An ASN.1 sequence, with a long length or a short one.
            [0x30, 0x80..=0x84, ..] => Self::from_binary(bytes, password),
            [0x30, length, ref rest @ ..] if usize::from(length) == rest.len() => {
                Self::from_binary(bytes, password)
            }
            _ => Self::from_pem(&encoding_rs::UTF_8.decode(&bytes).0, password),
        }
    }

    pub(super) fn from_pem(text: &str, password: &str) -> Result<Self, String> {
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err("the private key is encrypted in OpenSSL's old way; convert it with \
                `openssl pkcs8 -topk8 -in FILE -out new.key`"
                .to_owned());
        }
        // Templates indent the lines, and JSON and environment files write their ends as `\n`.
        let text = text.replace("\\r", "\n").replace("\\n", "\n");
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
        let lines: Vec<_> =
            lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        let text = lines.join("\n");
        let sections = pem::parse_many(&text).ok();
        let sections = sections.filter(|all| all.len() == text.matches("-----BEGIN").count());
        let sections = sections.ok_or("the PEM is damaged or cut off; copy it again")?;
        if sections.is_empty() {
            // That is "-----BEGI" in Base64.
            return Err(match text.starts_with("LS0tLS1CRUdJ") {
                true => {
                    "the input is PEM in Base64, as in a Kubernetes secret; decode it with `base64 -d`"
                }
                false => "the input is not PEM, which has a line such as `-----BEGIN CERTIFICATE-----`",
            }
            .to_owned());
        }
        let mut store = Self::default();
        for section in sections {
            let der = section.contents().to_vec();
            match section.tag() {
                "CERTIFICATE" | "X509 CERTIFICATE" => store.add_certificate(der),
                "X509 CRL" => store.revocations.push(der.into()),
                "ENCRYPTED PRIVATE KEY" => store.keys.push(decrypt_key(&der, password)),
                tag if tag.ends_with("PRIVATE KEY") => store.keys.push(Ok(der)),
                _ => {}
            }
        }
        match store.chain.is_empty().then(|| describe_other_pem(&text)).flatten() {
            Some(cause) => Err(cause.to_owned()),
            None => Ok(store),
        }
    }

    fn from_binary(bytes: Vec<u8>, password: &str) -> Result<Self, String> {
        let mut store = Self::default();
        if matches!(x509_parser::parse_x509_certificate(&bytes), Ok(([], _))) {
            store.add_certificate(bytes);
            return Ok(store);
        }
        match Pkcs12Archive::from_pkcs12(&bytes, password) {
            Ok(archive) => return Ok(Self::from_pkcs12(&archive)),
            Err(Pkcs12Error::MacError(_) | Pkcs12Error::UnpadError) => {
                let fault = if password.is_empty() { "needs its" } else { "has another" };
                return Err(format!(
                    "the input is a PKCS#12 store, and {fault} password; give that, or convert it to PEM \
                     with `openssl pkcs12 -nodes -in FILE -out store.pem`"
                ));
            }
            Err(_) if pkcs8::EncryptedPrivateKeyInfoRef::try_from(&bytes[..]).is_ok() => {
                store.keys.push(decrypt_key(&bytes, password))
            }
            Err(_) if PrivateKeyDer::try_from(&bytes[..]).is_ok() => store.keys.push(Ok(bytes)),
            Err(cause) => {
                return Err(format!(
                    "the input is neither DER nor a PKCS#12 store that can be read ({cause}); convert it \
                     to PEM with `openssl pkcs12 -nodes -in FILE`, with `openssl pkcs7 -inform der \
                     -print_certs -in FILE` if it is a .p7b, or with `keytool -list -rfc` if it is BCFKS"
                ));
            }
        }
        Ok(store)
    }

    /// A store with a key trusts that key's certificate, but not the rest of its chain.
    fn from_pkcs12(Pkcs12Archive { keys, certs, .. }: &Pkcs12Archive) -> Self {
        let keys = keys.iter().map(|bag| Ok(bag.key.as_der().to_vec())).collect();
        let mut store = Self { keys, ..Self::default() };
        for bag in certs {
            let certificate = CertificateDer::from(bag.cert.as_der().to_vec());
            if bag.trusted || bag.local_key_id.is_some() || store.keys.is_empty() {
                store.trusted.push(certificate.clone());
            }
            if !bag.trusted {
                store.chain.push(certificate);
            }
        }
        store
    }

    fn add_certificate(&mut self, der: Vec<u8>) {
        self.trusted.push(der.clone().into());
        self.chain.push(der.into());
    }

    /// Its one private key.
    pub(super) fn key(&self) -> Result<PrivateKeyDer<'static>, &'static str> {
        match &self.keys[..] {
            [] => Err("the input holds no private key"),
            [key] => PrivateKeyDer::try_from(key.clone()?).map_err(
                |_| "the private key is damaged, or in none of the formats PKCS#8, PKCS#1 and SEC1",
            ),
            _ => Err(
                "the input holds several private keys; copy the client's to a store of its own with \
                `keytool -importkeystore -srckeystore FILE -srcalias NAME -destkeystore client.p12`",
            ),
        }
    }
}

fn decrypt_key(der: &[u8], password: &str) -> Result<Vec<u8>, &'static str> {
    let key =
        pkcs8::EncryptedPrivateKeyInfoRef::try_from(der).and_then(|key| key.decrypt(password));
    key.map(|key| key.as_bytes().to_vec()).map_err(|_| ENCRYPTED_KEY)
}

fn unsupported_store_message(format: &str) -> String {
    format!(
        "the input is a {format} store, and only PEM, DER and PKCS#12 are read; convert it with `keytool \
         -importkeystore -srckeystore FILE -destkeystore store.p12 -deststoretype pkcs12`"
    )
}

/// What people have in the place of a certificate.
fn describe_other_pem(text: &str) -> Option<&'static str> {
    let known = [
        (
            "BEGIN PKCS7",
            "the input is PKCS#7; convert it with `openssl pkcs7 -print_certs -in FILE`",
        ),
        (
            "BEGIN TRUSTED CERTIFICATE",
            "the input has OpenSSL's trust settings; leave them out with `openssl x509 -in FILE`",
        ),
        (
            "CERTIFICATE REQUEST-",
            "the input is a signing request; give the certificate that was issued for it",
        ),
    ];
    known.into_iter().find(|(label, _)| text.contains(label)).map(|(_, cause)| cause)
}
