//! How much larger a write is in the server's log than it was as a request.

use zk_recipes_types::Acl;

use crate::proto::NodeKind;
use crate::proto::WriteOpRef;

/// The digits that the server appends to a sequential node's path, and a sign once they overflow.
const SEQUENCE_BYTES: usize = 11;

impl WriteOpRef<'_> {
    /// The bytes that the server adds before it logs this. `identities` is the size of an ACL with one
    /// entry for each identity of the session.
    pub(crate) fn txn_overhead_bytes(self, identities: usize) -> usize {
        match self {
            Self::Create(node) => {
                acl_overhead_bytes(&node.acl, identities)
                    + usize::from(node.sequential) * SEQUENCE_BYTES
            }
            Self::SetAcl(set) => acl_overhead_bytes(&set.acl, identities),
            _ => 0,
        }
    }

    /// The bytes that it adds to the list of ephemeral paths in the transaction that closes the session.
    pub(crate) fn ephemeral_bytes(self) -> usize {
        match self {
            Self::Create(node) if node.kind == NodeKind::Ephemeral => {
                4 + node.path_or_prefix().len() + usize::from(node.sequential) * SEQUENCE_BYTES
            }
            _ => 0,
        }
    }
}

/// The server replaces an entry of the scheme `auth` by the session's identities. It also writes a
/// character of four bytes as six.
fn acl_overhead_bytes(acl: &[Acl], identities: usize) -> usize {
    let txn_overhead_bytes = |entry: &Acl| match entry.scheme() {
        "auth" => identities,
        _ => 2 * entry.id().chars().filter(|c| c.len_utf8() == 4).count(),
    };
    acl.iter().map(txn_overhead_bytes).sum()
}
