//! What the client proves its identity with.

use std::sync::Arc;

use zk_recipes_types::__private::{Cause, ErrorExt, catch_panic, debug_fields};
use zookeeper_client as zk;

use super::identities::{self, UNKNOWN_IDENTITY};
#[cfg(any(feature = "sasl", feature = "kerberos"))]
use super::sasl::Sasl;
#[cfg(feature = "tls")]
use super::tls::{Connector, Tls};
use crate::transport::Host;

/// Returns something for a connection to this host, or why it cannot.
type Getter<T> = Arc<dyn Fn(&Host) -> Result<T, String> + Send + Sync>;

#[derive(Clone)]
#[allow(dead_code, reason = "only some features make one")]
pub(super) enum Setting<T> {
    Fixed(T),
    /// It is asked at each connection, away from the connection's thread.
    Renewed(Getter<T>),
}

#[allow(dead_code, reason = "only some features make one")]
impl<T: Clone> Setting<T> {
    /// `name` is what messages call the provider.
    fn provided<P>(
        name: &'static str,
        provider: impl Fn() -> Result<P, Cause> + Send + Sync + 'static,
        convert: impl Fn(P) -> Result<T, String> + Send + Sync + 'static,
    ) -> Self {
        Self::Renewed(Arc::new(move |_| {
            let provided =
                catch_panic("connect", name, &provider).map_err(|e| e.cause_text().to_owned())?;
            convert(provided.map_err(|cause| format!("the {name} failed: {cause}"))?)
        }))
    }

    fn get(&self, host: &Host) -> Result<T, String> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Renewed(get) => get(host),
        }
    }
}

/// The methods of `ClientBuilder` document these. They may hold user code.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Each scheme with its secret.
    pub auths: Vec<(String, Vec<u8>)>,
    #[cfg(any(feature = "sasl", feature = "kerberos"))]
    sasl: Option<Setting<Sasl>>,
    /// Invalid certificates are reported when the connection is started.
    #[cfg(feature = "tls")]
    pub(super) tls: Option<zk_recipes_types::Result<Setting<Connector>>>,
}

#[allow(missing_docs)]
impl Credentials {
    #[cfg(feature = "sasl")]
    pub fn set_sasl(&mut self, user: &str, password: &str) {
        self.sasl = Some(Setting::Fixed(Sasl::digest_md5(user.to_owned(), password.to_owned())));
    }

    #[cfg(feature = "sasl")]
    pub fn set_sasl_provider(
        &mut self,
        provider: impl Fn() -> Result<(String, String), Cause> + Send + Sync + 'static,
    ) {
        let options = |(user, password)| Ok(Sasl::digest_md5(user, password));
        self.sasl = Some(Setting::provided("SASL provider", provider, options));
    }

    #[cfg(feature = "kerberos")]
    pub fn set_kerberos(&mut self, kerberos: super::kerberos::Kerberos) {
        self.sasl = Some(Setting::Renewed(Arc::new(move |host| kerberos.get_ticket(host))));
    }

    #[cfg(feature = "tls")]
    pub fn set_tls(&mut self, tls: &Tls) {
        self.tls = Some(tls.check().map(Setting::Fixed));
    }

    #[cfg(feature = "tls")]
    pub fn set_tls_provider(
        &mut self,
        provider: impl Fn() -> Result<Tls, Cause> + Send + Sync + 'static,
    ) {
        let check = |tls: Tls| tls.check().map_err(|error| error.to_string());
        self.tls = Some(Ok(Setting::provided("TLS provider", provider, check)));
    }

    pub(super) fn are_renewed(&self) -> bool {
        let are_renewed = false;
        #[cfg(any(feature = "sasl", feature = "kerberos"))]
        let are_renewed = are_renewed || matches!(self.sasl, Some(Setting::Renewed(_)));
        #[cfg(feature = "tls")]
        let are_renewed = are_renewed || matches!(self.tls, Some(Ok(Setting::Renewed(_))));
        are_renewed
    }

    /// If they [are renewed](Self::are_renewed), this runs user code and may block.
    pub(super) fn for_host(&self, host: &Host) -> Result<CurrentCredentials, String> {
        let _ = host;
        Ok(CurrentCredentials {
            auths: self.auths.clone(),
            #[cfg(any(feature = "sasl", feature = "kerberos"))]
            sasl: self.sasl.as_ref().map(|sasl| sasl.get(host)).transpose()?,
            #[cfg(feature = "tls")]
            tls: self.tls.iter().flatten().next().map(|tls| tls.get(host)).transpose()?,
        })
    }
}

/// The credentials for one attempt to connect. They hold no user code.
pub(super) struct CurrentCredentials {
    auths: Vec<(String, Vec<u8>)>,
    #[cfg(any(feature = "sasl", feature = "kerberos"))]
    sasl: Option<Sasl>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Connector>,
}

impl CurrentCredentials {
    /// At most the size of an ACL with one entry for each identity that these give a session.
    pub(super) fn identities(&self) -> usize {
        let size: usize =
            self.auths.iter().map(|(scheme, secret)| identities::of_auth(scheme, secret)).sum();
        #[cfg(any(feature = "sasl", feature = "kerberos"))]
        let size = size + self.sasl.as_ref().map_or(0, |sasl| sasl.identity);
        #[cfg(feature = "tls")]
        let size = size + self.tls.as_ref().map_or(0, |tls| tls.identity_size());
        if size == 0 { UNKNOWN_IDENTITY } else { size }
    }

    pub(super) fn has_login(&self) -> bool {
        let has_login = !self.auths.is_empty();
        #[cfg(any(feature = "sasl", feature = "kerberos"))]
        let has_login = has_login || self.sasl.is_some();
        has_login
    }

    /// Why a server that has the right password may refuse these all the same.
    pub(super) fn auth_failure_hint(&self) -> Option<&str> {
        #[cfg(any(feature = "sasl", feature = "kerberos"))]
        return self.sasl.as_ref()?.auth_failure_hint.as_deref();
        #[cfg(not(any(feature = "sasl", feature = "kerberos")))]
        None
    }

    /// Adds all but TLS. Never print the connector: its `Debug` shows the SASL password.
    pub(super) fn add_to(&self, mut connector: zk::Connector) -> zk::Connector {
        for (scheme, auth) in &self.auths {
            connector = connector.with_auth(scheme, auth);
        }
        #[cfg(any(feature = "sasl", feature = "kerberos"))]
        if let Some(sasl) = self.sasl.clone() {
            connector = connector.with_sasl(sasl.options);
        }
        connector
    }
}

debug_fields!(Credentials);
