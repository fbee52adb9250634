//! Reading `/zookeeper/config`.

use std::net::IpAddr;

use crate::transport::Host;

/// The servers of an ensemble, as its dynamic configuration lists them. A standalone server lists none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnsembleConfig {
    text: String,
    version: Option<i64>,
    servers: Vec<EnsembleServer>,
}

/// One server of an [`EnsembleConfig`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnsembleServer {
    id: u64,
    line: String,
    is_observer: bool,
    /// Whether its quorum address is a wildcard.
    has_wildcard: bool,
    pub(crate) plain: Option<Host>,
    pub(crate) secure: Option<Host>,
}

impl EnsembleConfig {
    /// Where the servers keep it, outside any namespace.
    pub const PATH: &str = "/zookeeper/config";

    /// Reads lines such as `server.1=zk1:2888:3888:participant;0.0.0.0:2181` and `version=100000000`,
    /// and passes over any other.
    pub fn parse(text: &str) -> Self {
        let entries = || text.lines().filter_map(|line| line.trim().split_once('='));
        let version = entries().find(|(key, _)| *key == "version");
        let server = |(key, value): (&str, &str)| {
            Some(EnsembleServer::parse(key.strip_prefix("server.")?.parse().ok()?, value))
        };
        let mut servers: Vec<_> = entries().filter_map(server).collect();
        servers.sort_by_key(EnsembleServer::id);
        let version = version.and_then(|(_, hex)| i64::from_str_radix(hex, 16).ok());
        Self { text: text.to_owned(), version, servers }
    }

    /// Its version, which a `reconfig` can be made to depend on.
    pub fn version(&self) -> Option<i64> {
        self.version
    }

    /// The servers, in the order of their ids.
    pub fn servers(&self) -> &[EnsembleServer] {
        &self.servers
    }

    /// Whether another server's configuration can be of the same ensemble: it has the same servers, or is
    /// newer and shares one. A server's own line may have a wildcard where the others have its name.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&EnsembleServer, &EnsembleServer)| {
            a.id == b.id && (a.line == b.line || a.has_wildcard || b.has_wildcard)
        };
        let is_shared =
            |server: &EnsembleServer| !server.has_wildcard && self.servers.contains(server);
        let have_same_servers = self.servers.len() == other.servers.len()
            && self.servers.iter().zip(&other.servers).all(is_same);
        (have_same_servers || other.version > self.version) && other.servers.iter().any(is_shared)
    }

    /// The configuration as the server has written it.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl EnsembleServer {
    fn parse(id: u64, value: &str) -> Self {
        let mut parts = value.split(';');
        let quorum = parts.next().unwrap_or_default();
        // The first of several quorum addresses, up to the colon after its host.
        let host_end = quorum.find(']').filter(|_| quorum.starts_with('[')).map(|at| at + 1);
        let quorum_host = &quorum[..host_end.or(quorum.find(':')).unwrap_or(quorum.len())];
        let mut next_host = || {
            let part = parts.next().filter(|part| !part.is_empty())?;
            let (host, port) = part.rsplit_once(':').unwrap_or(("0.0.0.0", part));
            let host = [host, quorum_host].map(|host| host.trim_matches(['[', ']']));

            let host = host.into_iter().find(|host| !is_wildcard(host))?;
            let text = if host.contains(':') {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            };
            Host::parse(&text).ok()
        };
        let plain = next_host();
        let secure = next_host();
        let line = format!("server.{id}={value}");
        let is_observer = quorum.ends_with(":observer");
        Self { id, line, is_observer, has_wildcard: is_wildcard(quorum_host), plain, secure }
    }

    /// The number in its `myid` file.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its whole line, which a `reconfig` takes.
    pub fn line(&self) -> &str {
        &self.line
    }

    /// Whether it has no vote.
    pub fn is_observer(&self) -> bool {
        self.is_observer
    }

    /// Where clients reach it, as `host:port`, if the line says. A wildcard address is replaced by the
    /// host of its quorum address, and is `None` if that is a wildcard too.
    pub fn client_address(&self) -> Option<String> {
        self.plain.as_ref().map(Host::to_string)
    }

    /// The same for clients that use TLS.
    pub fn secure_client_address(&self) -> Option<String> {
        self.secure.as_ref().map(Host::to_string)
    }
}

fn is_wildcard(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_agrees_with_those_of_its_own_ensemble() {
        let config = |hosts: &str, version: u8| {
            let line = |(host, id): (&str, u8)| format!("server.{id}={host}:1:2;3\n");
            let lines: String = hosts.split_whitespace().zip(1..).map(line).collect();
            EnsembleConfig::parse(&format!("{lines}version={version}"))
        };
        for (own, others, version, agrees) in [
            ("a b c", "a b c", 1, true),
            ("0.0.0.0 b c", "a 0.0.0.0 c", 1, true),
            ("a b c", "a b d e", 2, true),
            ("a b c", "a x y", 1, false),
            ("a b c", "x y z", 2, false),
            ("a b c", "a", 1, false),
            ("a", "0.0.0.0", 1, false),
            ("a", "", 2, false),
        ] {
            assert_eq!(config(own, 1).agrees_with(&config(others, version)), agrees, "{others}");
        }
    }

    #[test]
    fn each_form_of_a_line_gives_its_client_addresses() {
        for (value, plain, secure) in [
            ("zk:2888:3888:participant;0.0.0.0:2181", Some("zk:2181"), None),
            ("zk:2888:3888;2181", Some("zk:2181"), None),
            ("zk:2888:3888:observer;10.0.0.1:2181", Some("10.0.0.1:2181"), None),
            ("a:2888:3888|b:2889:3889:participant;0.0.0.0:2181", Some("a:2181"), None),
            ("[2001:db8::1]:2888:3888:participant;[::]:2181", Some("[2001:db8::1]:2181"), None),
            ("zk:2888:3888:participant;0:0:0:0:0:0:0:0:2181", Some("zk:2181"), None),
            (
                "zk:2888:3888:participant;0.0.0.0:2181;0.0.0.0:2281",
                Some("zk:2181"),
                Some("zk:2281"),
            ),
            ("zk:2888:3888:participant;;tls:2281", None, Some("tls:2281")),
            ("zk:2888:3888:participant", None, None),
            ("0.0.0.0:2888:3888:participant;0.0.0.0:2181", None, None),
            ("[::]:2888:3888;2181;2281", None, None),
            ("[;é:x;:", None, None),
        ] {
            let config =
                EnsembleConfig::parse(&format!("group.1=1\nserver.7={value}\r\nversion=1f"));
            let [server] = config.servers() else { panic!("{config:?}") };
            assert_eq!((config.version(), server.id()), (Some(31), 7));
            assert_eq!(server.is_observer(), value.contains("observer"));
            let found = [server.client_address(), server.secure_client_address()];
            assert_eq!(found.each_ref().map(Option::as_deref), [plain, secure], "{value}");
        }
    }
}
