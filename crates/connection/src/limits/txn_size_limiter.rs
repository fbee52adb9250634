//! Applying the transaction size limits to each write, including the limit on a session's ephemeral paths.
//!
//! Only an upper bound of those paths' size is tracked: each create that is sent raises it, whether or
//! not the node is created or later deleted. When the bound reaches the limit, the scheduler lists the
//! session's nodes to get the exact size.

use std::time::Instant;

use zk_recipes_types::{Error, ErrorKind};

use super::txn_size_limits::TxnSizeLimits;
use crate::proto::Request;

#[derive(Debug)]
pub(crate) enum Admission {
    Send,
    /// List the session's ephemeral nodes, send nothing else meanwhile, and then ask again.
    ListEphemerals,
    Reject(Error),
}

/// Decides for each write whether the server could log it, and later the end of its session.
pub(crate) struct TxnSizeLimiter {
    limits: TxnSizeLimits,
    /// The upper bound. It belongs to the session, and so is passed to the next connection.
    pub(crate) ephemeral_bytes: usize,
    /// When the last listing began, unless a write has been sent since.
    listed_at: Option<Instant>,
}

impl TxnSizeLimiter {
    pub(crate) fn new(limits: TxnSizeLimits, ephemeral_bytes: usize) -> Self {
        Self { limits, ephemeral_bytes, listed_at: None }
    }

    /// `submitted_at` is when the caller made the `write`.
    pub(crate) fn admit_write(
        &mut self,
        write: &Request,
        submitted_at: Instant,
        now: Instant,
    ) -> Admission {
        if let Err(error) = self.limits.check_write(write) {
            return Admission::Reject(error);
        }
        let added: usize = write.write_ops().map(|write_op| write_op.ephemeral_bytes()).sum();
        let total = self.ephemeral_bytes.saturating_add(added);
        let limit = self.limits.max_ephemeral_bytes();
        if added == 0 || total <= limit || !self.limits.is_3_6_or_later() {
            self.ephemeral_bytes = total;
            self.listed_at = None;
            Admission::Send
        } else if self.listed_at.is_some_and(|listed_at| listed_at >= submitted_at) {
            let cause = format!(
                "the paths of the session's ephemeral nodes would have {total} bytes, and a server can close \
                 a session only up to the limit of {limit}; delete some, shorten their paths, spread them \
                 over several clients, or raise the servers' `jute.maxbuffer` and `max_request_size`"
            );
            Admission::Reject(Error::new(ErrorKind::TooLarge, "send", cause))
        } else {
            self.listed_at = Some(now);
            Admission::ListEphemerals
        }
    }
}
