//! Reading `host:port,host:port/chroot`.
//!
//! People paste passwords into connect strings, in many places. So no message quotes the text.

use std::fmt;
use std::net::Ipv6Addr;

use zk_recipes_types::__private::{ErrorExt, PathExt};
use zk_recipes_types::{Error, Result, ZPath};

const DEFAULT_PORT: u16 = 2181;
/// How the keys of credentials end, in URLs and configuration files.
const SECRET_KEYS: [&str; 8] =
    ["password", "passwd", "pwd", "secret", "token", "auth", "digest", "credentials"];

/// A name or an address, with a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub(crate) name: String,
    pub(crate) port: u16,
}

/// A connect string that has been checked.
#[derive(Debug)]
pub struct ConnectString {
    /// There is at least one.
    pub hosts: Vec<Host>,
    /// `/` if there is none.
    pub chroot: ZPath,
}

impl ConnectString {
    /// Reads a connect string.
    ///
    /// # Errors
    /// `InvalidArgument`, with what to change.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |cause: &str| Error::invalid("use the connect string", cause);
        let text = text.trim_start_matches('\u{feff}').trim();
        let (hosts, chroot) = text.split_once('/').unwrap_or((text, ""));
        if let Some(cause) = find_paste_error(text, hosts, chroot) {
            return Err(invalid(cause));
        }
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty()).zip(1..);
        let parse = |(host, number): (&str, u32)| {
            Host::parse(host).map_err(|cause| invalid(&format!("host {number}: {cause}")))
        };
        let hosts: Vec<Host> = hosts.map(parse).collect::<Result<_>>()?;
        if hosts.is_empty() {
            return Err(invalid("the string names no host"));
        }
        let chroot = ZPath::namespace(chroot).map_err(|error| {
            invalid(&format!("the chroot is not a valid path: {}", error.cause_text()))
        })?;
        Ok(Self { hosts, chroot })
    }
}

/// What has come along from a URL, a properties file or a list.
fn find_paste_error(text: &str, hosts: &str, chroot: &str) -> Option<&'static str> {
    let key = hosts.split_once('=').or(hosts.split_once(": ")).map(|(key, _)| key.trim());
    let key = key.filter(|key| !key.contains([':', ',', ';', '&', '[', '"']));
    let is_list = |inside: &str| !inside.split(['%', ']']).next().is_some_and(is_ipv6);
    Some(if text.contains('@') {
        "the string must not hold credentials; give them to `digest_auth`"
    } else if key.is_some_and(|key| key.starts_with("server.")) {
        "the string is a server's line from zoo.cfg; give each host with its client port, as in \"zk1:2181\""
    } else if key.is_some() && !text.contains('?') {
        "the string starts with a key, as in a properties or YAML file; give the value alone, and any \
         credentials to `digest_auth`"
    } else if text.contains('?') || hosts.contains('=') || has_parameter(chroot) {
        "the string must end with the chroot, and not have parameters; give credentials to `digest_auth`, \
         and a path that looks like a parameter to `namespace`"
    } else if text.contains("://") {
        "leave out the scheme, as in \"host:2181\""
    } else if text.starts_with("- ") || text.strip_prefix('[').is_some_and(is_list) {
        "the string is written as a list; give the hosts alone, with commas between them"
    } else if hosts.contains(['"', '\'', '`', '\u{201c}', '\u{2018}']) {
        "leave out the quotes"
    } else if hosts.contains('#') || chroot.contains(" # ") {
        "leave out the # and what follows it"
    } else if hosts.contains('\\') {
        "leave out the backslashes that a properties file needs"
    } else if hosts.contains(['$', '{']) {
        "the string holds a variable that has not been replaced"
    } else if chroot.contains(',') {
        "a chroot stands once, after the last host"
    } else {
        return None;
    })
}

/// A name may hold `=`, as in `/env=prod`. But `/app;password=x` must never become a znode.
fn has_parameter(chroot: &str) -> bool {
    let chroot = chroot.to_lowercase().replace("%3d", "=").replace("%3f", "&").replace("%26", "&");
    let mut before_signs = chroot.match_indices(['=', ':']).map(|(at, sign)| (&chroot[..at], sign));
    before_signs.any(|(before, sign)| {
        let key = before.trim_end().rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or("");
        let is_secret = key == "pass" || SECRET_KEYS.iter().any(|end| key.ends_with(end));
        is_secret || (sign == "=" && before.contains([';', '&', '#', ',', ' ']))
    })
}

fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

impl Host {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let bad_host = || "the text is not a host name or an address".to_owned();
        if text.contains(|c: char| c.is_whitespace() || ";|\u{ff0c}".contains(c)) {
            return Err("separate hosts with commas, and put no space within one".to_owned());
        }
        let (name, port) = if let Some(bracketed) = text.strip_prefix('[') {
            let (address, port) = bracketed.split_once(']').ok_or_else(bad_host)?;
            address.split('%').next().filter(|ip| is_ipv6(ip)).ok_or_else(bad_host)?;
            (address, port)
        } else {
            let (name, port) = text.split_at(text.find(':').unwrap_or(text.len()));
            if is_ipv6(text) || text.rsplit_once(':').is_some_and(|(ip, _)| is_ipv6(ip)) {
                return Err("put an IPv6 address in brackets, as in \"[::1]:2181\"".to_owned());
            } else if port.matches(':').count() > 1 {
                return Err(
                    "the host has more than one colon; write \"host:2181/chroot\"".to_owned()
                );
            } else if let Some(c) = text.chars().find(|c| !c.is_ascii()) {
                return Err(format!("the host holds the character U+{:04X}", u32::from(c)));
            }
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            if name.is_empty() || !name.chars().all(allowed) {
                return Err(bad_host());
            }
            (name, port)
        };
        let port = match port.strip_prefix(':') {
            None if port.is_empty() => DEFAULT_PORT,
            None => return Err(bad_host()),
            Some(port) => port.parse().ok().filter(|&port| port != 0).ok_or_else(|| {
                // Anything else may be the second half of `user:password`.
                let is_typo = port.len() <= 1 || (port.len() <= 5 && port.parse::<u32>().is_ok());
                let shown =
                    if is_typo { format!("{port:?}") } else { "what follows its colon".into() };
                format!("{shown} is not a port from 1 to 65535")
            })?,
        };
        Ok(Self { name: name.to_owned(), port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.contains(':') {
            write!(f, "[{}]:{}", self.name, self.port)
        } else {
            write!(f, "{}:{}", self.name, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connect_strings_are_read_as_people_type_them() {
        for (text, hosts, chroot) in [
            ("zk", "zk:2181", "/"),
            (" a:1, b ,c:3,\r\n", "a:1 b:2181 c:3", "/"),
            ("a,b:2/app/prod/\n", "a:2181 b:2", "/app/prod"),
            ("a:1/", "a:1", "/"),
            ("a:1/author=x/bypass=1/team #1/v:2", "a:1", "/author=x/bypass=1/team #1/v:2"),
            ("\u{feff}a:1,\n  b:2/env=prod/my app", "a:1 b:2", "/env=prod/my app"),
            ("[::1],[fe80::1%eth0]:9/x", "[::1]:2181 [fe80::1%eth0]:9", "/x"),
        ] {
            let parsed = ConnectString::parse(text).unwrap();
            let shown: Vec<_> = parsed.hosts.iter().map(Host::to_string).collect();
            assert_eq!((shown.join(" ").as_str(), parsed.chroot.as_str()), (hosts, chroot));
        }
    }

    #[test]
    fn bad_connect_strings_are_refused_with_their_cause() {
        for (text, cause) in [
            ("", "names no host"),
            ("/app", "names no host"),
            ("a:0", "\"0\" is not a port"),
            ("a:70000", "\"70000\" is not a port"),
            ("a:1 b:2", "with commas"),
            ("a:1;b:2", "with commas"),
            ("::1", "in brackets"),
            ("[::1", "not a host name"),
            ("zk://a:1", "scheme"),
            ("a/x,b/x", "after the last host"),
            ("a/x/../y", "\"..\""),
            ("me:secret@a", "credentials"),
            ("zk://me:secret@a/x", "digest_auth"),
            ("a:2181?username=me&password=secret", "digest_auth"),
            ("a?password=secret", "parameters"),
            ("a:2181/app?password=secret", "digest_auth"),
            ("zookeeper://a:2181?backup=b:2181,c:2181&password=secret", "parameters"),
            ("a:2181/;mode=zooKeeper;key=secret", "parameters"),
            ("a:2181/app/Password=secret", "parameters"),
            ("a:2181/app user=me key=secret", "parameters"),
            ("a:2181/app;digest:me:secret", "parameters"),
            ("a:2181/app password: secret", "parameters"),
            ("a:2181/app%3Fkey%3Dsecret", "parameters"),
            ("a:2181,password=secret", "parameters"),
            ("a:2181/app\nsecret", "U+000A"),
            ("a:2181/app # secret", "#"),
            ("me:secret", "not a port"),
            ("a:2181 secret", "with commas"),
            ("zookeeper.connect=a:2181/secret", "key"),
            ("connect: a:2181", "key"),
            ("server.1=a:2888:3888;2181", "zoo.cfg"),
            ("a:2888:3888", "more than one colon"),
            ("a,b:2181:/hbase", "more than one colon"),
            ("a\\:2181", "backslashes"),
            ("\"a:2181/app\"", "quotes"),
            ("[\"a:2181\", \"b:2181\"]", "list"),
            ("[a:2181, b:2181]", "list"),
            ("- a:2181\n- b:2181", "list"),
            ("a:2181\nb:2181", "with commas"),
            ("${ZK_HOSTS}", "variable"),
            ("a\u{200b}:2181", "U+200B"),
        ] {
            let error = ConnectString::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
