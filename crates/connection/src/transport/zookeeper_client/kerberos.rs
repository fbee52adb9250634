//! Kerberos options, and finding out why there is no ticket.

use libgssapi::context::{ClientCtx, CtxFlags};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, OidSet};
use zookeeper_client as zk;

use super::identities;
use super::sasl::Sasl;
use crate::transport::Host;

/// The server's principal, for `ClientBuilder::kerberos`. By default it is `zookeeper/HOST`, with each
/// host as the connect string has it.
///
/// The client's own identity comes from the system's Kerberos library at each connection: from the
/// ticket cache that `kinit` fills, or from the keytab that `KRB5_CLIENT_KTNAME` names.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kerberos {
    service: String,
    host: Option<String>,
}

impl Default for Kerberos {
    fn default() -> Self {
        Self::new()
    }
}

impl Kerberos {
    /// The defaults.
    pub fn new() -> Self {
        Self { service: "zookeeper".to_owned(), host: None }
    }

    /// The first part of the server's principal.
    #[doc(alias = "zookeeper.sasl.client.username")]
    pub fn service(self, service: impl Into<String>) -> Self {
        Self { service: service.into(), ..self }
    }

    /// The second part of the server's principal, for all servers.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Puts the ticket for this server into the ticket cache, which may block. The raw client would do
    /// that on the connection's thread, and would only log why it has failed.
    pub(super) fn get_ticket(&self, host: &Host) -> Result<Sasl, String> {
        let service = self.service.clone();
        let host = self.host.clone().unwrap_or(host.name.clone());
        let first_step = || {
            let target =
                Name::new(format!("{service}@{host}").as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))?;
            let mechanisms = OidSet::singleton(GSS_MECH_KRB5)?;
            let own = Cred::acquire(None, None, CredUsage::Initiate, Some(&mechanisms))?;
            let identity = identities::of_sasl(&own.name()?.display_name()?);
            ClientCtx::new(Some(own), target, CtxFlags::empty(), Some(GSS_MECH_KRB5))
                .step(None, None)
                .map(|_| identity)
        };
        let identity = first_step().map_err(|cause| {
            format!("there is no Kerberos ticket for {service}/{host}: {cause}")
        })?;
        let options = zk::SaslOptions::gssapi().with_username(service).with_hostname(host).into();
        Ok(Sasl { options, identity, auth_failure_hint: None })
    }
}
