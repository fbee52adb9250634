//! Refusing what a server would log but could not read back.
//!
//! A server checks the size of a request, but not that of the transaction which it makes of it. One
//! that is too large stops every follower at once, and the server itself at its next start.

use zk_recipes_types::{Error, ErrorKind};

use crate::config::ConnectionConfig;
use crate::proto::Capability;
use crate::proto::Request;
use crate::proto::Write;

/// At most what a logged transaction has beyond its request: a longer header, and a digest.
const TXN_HEADER_OVERHEAD: usize = 48;
/// Before 3.5.7 a server reads only so much more than a request may have.
const PRE_3_5_7_MARGIN: usize = 1024;

/// The sizes that hold on one connection.
#[derive(Clone, Copy, Debug)]
pub struct TxnSizeLimits {
    max_request_size: usize,
    max_path_depth: usize,
    /// The size of an ACL with one entry for each identity of the session.
    identities: usize,
    /// `None` until there has been a connection.
    capability: Option<Capability>,
}

impl TxnSizeLimits {
    pub(crate) fn new(
        settings: &ConnectionConfig,
        identities: usize,
        capability: Option<Capability>,
    ) -> Self {
        let ConnectionConfig { max_request_size, max_path_depth, .. } = *settings;
        Self { max_request_size, max_path_depth, identities, capability }
    }

    /// Whether the server is 3.6 or later. It then reads twice what a request may have, and lists a
    /// session's ephemeral paths in the transaction that closes it.
    pub(super) fn is_3_6_or_later(self) -> bool {
        self.capability >= Some(Capability::MultiRead)
    }

    /// It is `false` for ZooKeeper 3.4.
    pub fn can_create_in_transactions(self) -> bool {
        self.capability != Some(Capability::Basic)
    }

    fn max_txn_size(self) -> usize {
        self.max_request_size.saturating_add(if self.is_3_6_or_later() {
            self.max_request_size
        } else {
            PRE_3_5_7_MARGIN
        })
    }

    /// The most that the paths of a session's ephemeral nodes may have together, with four bytes more
    /// for each.
    pub fn max_ephemeral_bytes(self) -> usize {
        self.max_request_size.saturating_mul(2) - TXN_HEADER_OVERHEAD
    }

    pub(super) fn check_write(self, write: &Request) -> Result<(), Error> {
        let size = write.size();
        let write_ops = write.write_ops();
        write_ops.clone().try_for_each(|write_op| write_op.validate_write(self.max_path_depth))?;
        let txn_overhead_bytes: usize =
            write_ops.map(|write_op| write_op.txn_overhead_bytes(self.identities)).sum();
        let txn_size = size + txn_overhead_bytes + TXN_HEADER_OVERHEAD;
        let limit = self.max_txn_size();
        if txn_size <= limit {
            return Ok(());
        }
        let cause = format!(
            "the server would log up to {txn_size} bytes, with sequence numbers and with the session's \
             identities in each creator ACL, and the limit is {limit}; make it smaller, or raise the \
             servers' `jute.maxbuffer` and `max_request_size`"
        );
        Err(Error::new(ErrorKind::TooLarge, "send", cause))
    }

    /// What an operation counts as, so that operations whose sum fits a request also fit the log.
    pub fn share_of_request(self, write: &Write) -> usize {
        let size = write.size();
        let txn_overhead_bytes = write.write_op().txn_overhead_bytes(self.identities);
        let txn_size = size + txn_overhead_bytes + TXN_HEADER_OVERHEAD;
        if txn_overhead_bytes == 0 {
            size
        } else {
            size.max(txn_size.div_ceil(if self.is_3_6_or_later() { 2 } else { 1 }))
        }
    }
}
