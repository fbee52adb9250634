//! The hosts to connect to, their addresses, and why each last failed.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use zk_recipes_types::{Error, ErrorKind, Result};

use crate::runtime::time;
use crate::session::{EnsembleConfig, EnsembleServer};
use crate::transport::{Address, Host, Transport};

#[derive(Default)]
struct Roles {
    is_given: bool,
    is_in_ensemble: bool,
    /// Whether it has served this client's session. Such a host is kept when the configuration drops
    /// it, until one that the configuration lists has served.
    has_served: bool,
}

struct Entry {
    host: Host,
    roles: Roles,
    /// For each endpoint, why its last attempt failed, if it did.
    failures: BTreeMap<String, Option<io::Error>>,
}

impl Entry {
    fn is_trusted(&self) -> bool {
        self.roles.is_given || self.roles.has_served
    }

    fn describe(&self) -> String {
        let causes = self.failures.iter().map(|(endpoint, failure)| {
            let cause = failure.as_ref().map_or("no answer".to_owned(), ToString::to_string);
            if self.failures.len() == 1 { cause } else { format!("{cause} at {endpoint}") }
        });
        let causes = causes.reduce(|first, second| format!("{first}; {second}"));
        format!("{} ({})", self.host, causes.as_deref().unwrap_or("no answer"))
    }
}

pub(crate) struct Hosts {
    pub(crate) transport: Arc<dyn Transport>,
    entries: Mutex<Vec<Entry>>,
    /// The last configuration that has listed any host.
    config: Mutex<Option<EnsembleConfig>>,
    /// Whether the last server was reached on this machine's loopback interface.
    is_ensemble_local: AtomicBool,
}

impl Hosts {
    pub(crate) fn new(transport: Arc<dyn Transport>, hosts: Vec<Host>) -> Result<Self> {
        let new = Self {
            transport,
            entries: Mutex::default(),
            config: None.into(),
            is_ensemble_local: false.into(),
        };
        new.replace(hosts).map(|()| new)
    }

    /// Replaces the hosts that the user has given.
    pub(crate) fn replace(&self, hosts: Vec<Host>) -> Result<()> {
        hosts.iter().try_for_each(|host| self.transport.check(host))?;
        self.assign(hosts, |roles| &mut roles.is_given, |_| false);
        Ok(())
    }

    /// Replaces the hosts of the ensemble's configuration. If that changes them, it returns the new ones.
    pub(crate) fn set_ensemble(&self, config: &EnsembleConfig) -> Option<String> {
        let hosts = self.listed_in(config);
        if hosts.is_empty() {
            return None;
        }
        *self.config.lock() = Some(config.clone());
        let text = hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
        self.assign(hosts, |roles| &mut roles.is_in_ensemble, |roles| roles.has_served)
            .then_some(text)
    }

    /// Whether a server with this configuration can be of the ensemble that is followed.
    pub(super) fn is_same_ensemble(&self, config: &EnsembleConfig) -> bool {
        self.config.lock().as_ref().is_some_and(|followed| followed.agrees_with(config))
    }

    fn listed_in(&self, config: &EnsembleConfig) -> Vec<Host> {
        let address = |server: &EnsembleServer| {
            // A plain port may take TLS too, but a secure one takes nothing else.
            server.secure.clone().filter(|_| self.transport.uses_tls()).or(server.plain.clone())
        };
        config.servers().iter().filter_map(address).collect()
    }

    /// Returns a role to these hosts and takes it from all others. A host with no role left is dropped
    /// unless it `stays`. Returns whether that has changed anything.
    fn assign(
        &self,
        hosts: Vec<Host>,
        role: impl Fn(&mut Roles) -> &mut bool,
        stays: impl Fn(&Roles) -> bool,
    ) -> bool {
        let mut entries = self.entries.lock();
        let mut has_changed = false;
        for host in &hosts {
            if entries.iter().all(|entry| entry.host != *host) {
                let (roles, failures) = Default::default();
                entries.push(Entry { host: host.clone(), roles, failures });
            }
        }
        entries.retain_mut(|Entry { host, roles, .. }| {
            let is_listed = hosts.contains(host);
            has_changed |= std::mem::replace(role(roles), is_listed) != is_listed;
            roles.is_given || roles.is_in_ensemble || stays(roles)
        });
        if has_changed {
            // A random order spreads clients over the ensemble.
            time::rng().shuffle(&mut entries);
        }
        has_changed
    }

    pub(crate) fn contains(&self, host: &Host) -> bool {
        self.entries.lock().iter().any(|entry| entry.host == *host)
    }

    /// Whether the user has named `host`, or it has served this client. Any other host may belong to
    /// another ensemble, since the configuration has the addresses as the servers see them.
    pub(super) fn is_trusted(&self, host: &Host) -> bool {
        self.entries.lock().iter().any(|entry| entry.host == *host && entry.is_trusted())
    }

    /// The hosts to try first, and the others. Each list starts `offset` places further on. For a
    /// new session the first are the given ones, and otherwise all that are trusted.
    pub(crate) fn list(&self, is_for_new_session: bool, offset: usize) -> [Vec<Host>; 2] {
        let entries = self.entries.lock();
        let comes_first = |entry: &Entry| {
            if is_for_new_session { entry.roles.is_given } else { entry.is_trusted() }
        };
        [true, false].map(|is_first| {
            let members = entries.iter().filter(|entry| comes_first(entry) == is_first);
            let mut hosts: Vec<_> = members.map(|entry| entry.host.clone()).collect();
            let count = hosts.len().max(1);
            hosts.rotate_left(offset % count);
            hosts
        })
    }

    pub(super) fn record_success(&self, address: &Address) {
        self.is_ensemble_local
            .store(ip_of(&address.endpoint).is_some_and(|ip| ip.is_loopback()), Relaxed);
        let mut entries = self.entries.lock();
        let Some(entry) = entries.iter_mut().find(|entry| entry.host == address.host) else {
            return;
        };
        entry.roles.has_served = true;
        if entry.roles.is_in_ensemble {
            entries.retain(|entry| entry.roles.is_given || entry.roles.is_in_ensemble);
        }
    }

    /// Leaves out the endpoints from the configuration that cannot be a server's, as seen from here.
    fn filter_reachable(&self, mut endpoints: Vec<String>) -> io::Result<Vec<String>> {
        let is_local = self.is_ensemble_local.load(Relaxed);
        let is_unreachable =
            |ip: IpAddr| ip.is_unspecified() || ip.is_multicast() || ip.is_loopback() && !is_local;
        endpoints.retain(|endpoint| !ip_of(endpoint).is_some_and(is_unreachable));
        let cause = "skipped: `/zookeeper/config` lists a loopback, unspecified or multicast address for this host";
        if endpoints.is_empty() { Err(io::Error::other(cause)) } else { Ok(endpoints) }
    }

    /// Records the result of a DNS lookup of `host`, and returns its addresses in a random order.
    pub(super) fn record_lookup(
        &self,
        host: &Host,
        endpoints: io::Result<Vec<String>>,
    ) -> Vec<Address> {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.iter_mut().find(|entry| entry.host == *host) else {
            return Vec::new();
        };
        let mut known = std::mem::take(&mut entry.failures);
        match endpoints
            .and_then(|all| if entry.is_trusted() { Ok(all) } else { self.filter_reachable(all) })
        {
            Ok(endpoints) => {
                let with_failure = |endpoint: String| {
                    let failure = known.remove(&endpoint).flatten();
                    (endpoint, failure)
                };
                entry.failures = endpoints.into_iter().map(with_failure).collect();
                let address =
                    |endpoint: &String| Address { host: host.clone(), endpoint: endpoint.clone() };
                let mut addresses: Vec<_> = entry.failures.keys().map(address).collect();
                time::rng().shuffle(&mut addresses);
                addresses
            }
            Err(cause) => {
                entry.failures.insert(host.to_string(), Some(cause));
                Vec::new()
            }
        }
    }

    pub(super) fn record_failure(&self, address: &Address, cause: io::Error) {
        if let Some(entry) = self.entries.lock().iter_mut().find(|e| e.host == address.host) {
            entry.failures.insert(address.endpoint.clone(), Some(cause));
        }
    }

    pub(crate) fn forget_failures(&self) {
        self.entries.lock().iter_mut().for_each(|entry| entry.failures.clear());
    }

    /// Whether every address has been tried, and has failed in this way.
    pub(crate) fn have_all_failed(&self, predicate: impl Fn(&io::Error) -> bool) -> bool {
        self.entries.lock().iter().all(|Entry { failures, .. }| {
            !failures.is_empty() && failures.values().all(|f| f.as_ref().is_some_and(&predicate))
        })
    }

    /// Each host with the cause of its failure.
    pub(crate) fn describe(&self) -> String {
        self.entries.lock().iter().map(Entry::describe).collect::<Vec<_>>().join(", ")
    }

    /// The same for those that have failed in this way.
    pub(crate) fn describe_matching(&self, predicate: impl Fn(&io::Error) -> bool) -> Vec<String> {
        let entries = self.entries.lock();
        let such = entries.iter().filter(|entry| entry.failures.values().flatten().any(&predicate));
        such.map(Entry::describe).collect()
    }

    /// The error for work that found no connection within `waited`.
    pub(crate) fn unreachable(&self, operation: &'static str, waited: Duration) -> Error {
        let cause = format!("no server was reached within {waited:.1?}: {}", self.describe());
        Error::new(ErrorKind::ConnectionLoss, operation, cause)
    }
}

fn ip_of(endpoint: &str) -> Option<IpAddr> {
    endpoint.parse().ok().map(|address: SocketAddr| address.ip().to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::zookeeper_client::{Credentials, RawTransport};

    #[tokio::test]
    async fn a_listed_loopback_address_is_dialed_only_if_the_ensemble_is_on_this_machine() {
        let host = |text: &str| Host::parse(text).unwrap();
        let transport = Arc::new(RawTransport::new(Credentials::default()).unwrap());
        let hosts = Hosts::new(transport, vec![host("zk:1")]).unwrap();
        let lines =
            "server.1=localhost:1:2;3\nserver.2=a:1:2;127.0.1.1:3\nserver.3=192.0.2.2:1:2;3";
        hosts.set_ensemble(&EnsembleConfig::parse(lines));
        for (endpoint, is_local) in [("192.0.2.1:1", false), ("127.0.0.1:1", true)] {
            hosts.record_success(&Address { host: host("zk:1"), endpoint: endpoint.into() });
            for (listed, is_dialed) in
                [("localhost:3", is_local), ("127.0.1.1:3", is_local), ("192.0.2.2:3", true)]
            {
                let endpoints = hosts.transport.resolve(&host(listed)).await;
                let addresses = hosts.record_lookup(&host(listed), endpoints);
                assert_eq!(!addresses.is_empty(), is_dialed, "{listed}");
            }
        }
    }
}
