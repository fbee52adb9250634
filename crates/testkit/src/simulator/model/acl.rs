//! Who sends a request, and what an ACL lets them do.

use std::net::Ipv4Addr;
use std::sync::Arc;

use zk_recipes_connection::proto::server_error;
use zk_recipes_types::{Acl, ErrorKind, Permissions, Result};

/// The sender of a request. Its address is 127.0.0.1.
#[derive(Clone, Default)]
pub struct Caller {
    pub session: i64,
    /// Its identities in the scheme `digest`, each as `user:hash`.
    pub digests: Arc<[String]>,
}

impl Caller {
    pub fn may(&self, acl: &[Acl], required: Permissions) -> bool {
        acl.iter().any(|entry| entry.permissions().contains(required) && self.matches_entry(entry))
    }

    pub(super) fn require(&self, acl: &[Acl], required: Permissions) -> Result<()> {
        if self.may(acl, required) { Ok(()) } else { Err(server_error(ErrorKind::NoAuth)) }
    }

    fn matches_entry(&self, entry: &Acl) -> bool {
        match entry.scheme() {
            "world" => true,
            "digest" => self.digests.iter().any(|digest| digest == entry.id()),
            _ => parse_network(entry.id()).is_some_and(|(address, bits)| {
                (address.to_bits() ^ Ipv4Addr::LOCALHOST.to_bits()).leading_zeros() >= bits
            }),
        }
    }

    /// The ACL that is stored when this caller passes `acl`: no entry is repeated, and the caller's
    /// identities replace the scheme `auth`.
    pub(super) fn expand(&self, acl: &[Acl]) -> Result<Arc<[Acl]>> {
        let mut stored = Vec::new();
        for (_, entry) in
            acl.iter().enumerate().filter(|(index, entry)| !acl[..*index].contains(entry))
        {
            match (entry.scheme(), entry.id()) {
                ("auth", _) if !self.digests.is_empty() => stored.extend(
                    self.digests.iter().map(|id| Acl::new("digest", id, entry.permissions())),
                ),
                ("world", "anyone") => stored.push(entry.clone()),
                ("digest", id) if id.trim_end_matches(':').split(':').count() == 2 => {
                    stored.push(entry.clone());
                }
                ("ip", id) if parse_network(id).is_some() => stored.push(entry.clone()),
                _ => return Err(server_error(ErrorKind::InvalidAcl)),
            }
        }
        if stored.is_empty() { Err(server_error(ErrorKind::InvalidAcl)) } else { Ok(stored.into()) }
    }
}

/// The address in an id of the scheme `ip`, and how many of its leading bits count.
fn parse_network(id: &str) -> Option<(Ipv4Addr, u32)> {
    let (address, bits) = id.split_once('/').unwrap_or((id, "32"));
    Some((address.parse().ok()?, bits.parse().ok().filter(|bits| *bits <= 32)?))
}
