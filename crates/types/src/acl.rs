//! Access control lists.

use std::fmt;
use std::ops::BitOr;

use base64::prelude::{BASE64_STANDARD, Engine};
use smol_str::SmolStr;

bitflags::bitflags! {
    /// ZooKeeper's permission bits. [`Permissions`] wraps them, so that the methods and traits that
    /// this macro generates are not public.
    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    struct PermissionBits: u8 {
        const READ = 1;
        const WRITE = 2;
        const CREATE = 4;
        const DELETE = 8;
        const ADMIN = 16;
    }
}

/// What an [`Acl`] entry allows. Combine with `|`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Permissions(PermissionBits);

impl Permissions {
    /// Read the data and list the children.
    pub const READ: Self = Self(PermissionBits::READ);
    /// Set the data.
    pub const WRITE: Self = Self(PermissionBits::WRITE);
    /// Create children.
    pub const CREATE: Self = Self(PermissionBits::CREATE);
    /// Delete children.
    pub const DELETE: Self = Self(PermissionBits::DELETE);
    /// Set the ACL.
    pub const ADMIN: Self = Self(PermissionBits::ADMIN);
    /// All of the above.
    pub const ALL: Self = Self(PermissionBits::all());

    /// Whether these include all of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0.contains(other.0)
    }
}

/// The permissions of an entry that allows nothing, which a server may hold.
pub const NO_PERMISSIONS: Permissions = Permissions(PermissionBits::empty());

impl BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let granted = self.0.iter_names().map(|(name, _)| name);
        match *self {
            Self::ALL => f.write_str("ALL"),
            NO_PERMISSIONS => f.write_str("NONE"),
            _ => f.write_str(&granted.collect::<Vec<_>>().join("|")),
        }
    }
}

/// One entry of a node's access control list: who may do what.
#[derive(Clone, PartialEq, Eq)]
pub struct Acl {
    scheme: SmolStr,
    id: SmolStr,
    permissions: Permissions,
}

impl Acl {
    /// An entry in any scheme that the server knows, such as `ip`, `sasl` or `x509`.
    pub fn new(scheme: &str, id: &str, permissions: Permissions) -> Self {
        Self { scheme: scheme.into(), id: id.into(), permissions }
    }

    /// An entry for everybody: `world:anyone`.
    pub fn anyone(permissions: Permissions) -> Self {
        Self::new("world", "anyone", permissions)
    }

    /// An entry for the identities that the writing client has authenticated as.
    pub fn creator(permissions: Permissions) -> Self {
        Self::new("auth", "", permissions)
    }

    /// An entry for clients that pass `user` and `password` to `ClientBuilder::digest_auth`. It
    /// holds their SHA-1 hash, which is what a server expects by default.
    pub fn digest(user: &str, password: &str, permissions: Permissions) -> Self {
        let hash = sha1_smol::Sha1::from(format!("{user}:{password}")).digest().bytes();
        Self::new("digest", &format!("{user}:{}", BASE64_STANDARD.encode(hash)), permissions)
    }

    /// The scheme that [`id`](Self::id) belongs to.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The identity that the entry applies to.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The operations that the entry allows.
    pub fn permissions(&self) -> Permissions {
        self.permissions
    }
}

impl fmt::Debug for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A digest's hash is unsalted, so it is nearly as secret as the password.
        let id = match self.id().split_once(':') {
            Some((user, _)) if self.scheme() == "digest" => user,
            _ => self.id(),
        };
        write!(f, "{}:{id}={:?}", self.scheme(), self.permissions())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permissions_are_shown_by_name() {
        let all_but_admin =
            Permissions::DELETE | Permissions::CREATE | Permissions::WRITE | Permissions::READ;
        for (permissions, expected) in [
            (NO_PERMISSIONS, "NONE"),
            (Permissions::ADMIN, "ADMIN"),
            (all_but_admin, "READ|WRITE|CREATE|DELETE"),
            (all_but_admin | Permissions::ADMIN, "ALL"),
        ] {
            assert_eq!(format!("{permissions:?}"), expected);
        }
    }

    #[test]
    fn contains_requires_every_permission() {
        let read_write = Permissions::READ | Permissions::WRITE;
        assert!(read_write.contains(Permissions::READ));
        assert!(read_write.contains(NO_PERMISSIONS));
        assert!(!Permissions::READ.contains(read_write));
    }
}
