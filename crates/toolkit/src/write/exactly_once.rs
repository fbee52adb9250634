//! Transactions that apply exactly once, by an idempotency token.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::time;
use zk_recipes_core::__private::{HasClientContext, enqueue_request};
use zk_recipes_core::{Client, Error, ErrorKind, Op, OpResult, Result, Session, ZPath};

use super::fifo_queue::{FifoEntry, FifoQueue};
use super::receipt_pool::{Receipt, ReceiptPool};
use crate::ownership::DeleteGuard;
use crate::write::PendingWrite;

/// After the server has refused to create a receipt, no create is attempted for this long.
const RECEIPT_CREATE_BACKOFF: Duration = Duration::from_secs(5);

static NEXT_HANDLE_ID: AtomicU64 = AtomicU64::new(0);

/// Commits transactions that apply exactly once, even if a reply is lost, by an idempotency token.
///
/// It adds to each transaction a versioned write of that token, or *receipt*: an ephemeral node of its own. So
/// the transaction can be sent again: if the first attempt has applied, the second fails on the
/// receipt's version. Receipts are reused, also by the client's other handles, so a client keeps at
/// most 32 idle ones. Those that this has used last are deleted when it is dropped.
///
/// If the server refuses to create a receipt, because of an ACL or a quota, or the session is at its limit of
/// ephemeral nodes, the transaction is sent without one. It then applies at most once.
///
/// ```no_run
/// # use {zk_recipes_core::Op, zk_recipes_toolkit::ExactlyOnce};
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let receipts = ExactlyOnce::new("/events.receipts".parse()?);
/// let session = client.session().await?;
/// receipts.commit(&session, [Op::create_sequential("/events/e-", "paid")]).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "idempotency token")]
pub struct ExactlyOnce(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    parent: ZPath,
    /// Identifies this handle's receipts in the pools.
    handle_id: u64,
    /// The pool of each client with which this handle has been used.
    pools: Mutex<Vec<Arc<ReceiptPool>>>,
    create_refused_at: Mutex<Option<Instant>>,
    order: Mutex<CommitOrder>,
}

/// Commits are sent in the order in which they began, although some must create a receipt first.
#[derive(Debug, Default)]
struct CommitOrder {
    /// The commits that have no permit of the pool yet. If later commits could take all permits, they
    /// would wait for an earlier one that waits for a permit.
    unadmitted: FifoQueue,
    unsent: FifoQueue,
}

struct CommitPosition {
    admission: FifoEntry,
    send: FifoEntry,
}

impl CommitOrder {
    fn enqueue(&mut self) -> CommitPosition {
        CommitPosition { admission: self.unadmitted.enqueue(), send: self.unsent.enqueue() }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        for pool in self.pools.get_mut() {
            pool.delete_receipts_of(self.handle_id);
        }
    }
}

impl ExactlyOnce {
    /// The receipts will be children of `parent`, which is created as a container if it is missing.
    pub fn new(parent: ZPath) -> Self {
        Self(Arc::new(Shared {
            parent,
            handle_id: NEXT_HANDLE_ID.fetch_add(1, Relaxed),
            pools: Mutex::default(),
            create_refused_at: Mutex::default(),
            order: Mutex::default(),
        }))
    }

    /// Commits the operations, retrying through any disconnect that the session survives. It
    /// returns their results, or `None` if the transaction applied but its reply was lost.
    ///
    /// Commits are sent in the order in which they were first polled. A client runs at most 256 at a time.
    ///
    /// # Errors
    /// Those of a transaction, and of creating a receipt. An error says
    /// [`may_have_applied`](Error::may_have_applied) only if a reply was missing, and the session has
    /// ended, someone has deleted the receipt, or the server had refused one.
    ///
    /// # Cancel safety
    /// If the future is dropped, the transaction applies at most once.
    pub async fn commit(
        &self,
        session: &Session,
        ops: impl IntoIterator<Item = Op>,
    ) -> Result<Option<Vec<OpResult>>> {
        let client = session.client();
        let commit = enqueue_commit(self, session, Vec::from_iter(ops));
        PendingWrite::begin(&client).run(&client, commit).await
    }
}

/// Fixes the position of a commit among those of `exactly_once`, and returns its future. It is for a caller that
/// is always polled, since the future blocks later commits while it is not.
///
/// # Errors
/// Those of [`ExactlyOnce::commit`].
pub fn enqueue_commit(
    exactly_once: &ExactlyOnce,
    session: &Session,
    ops: Vec<Op>,
) -> impl Future<Output = Result<Option<Vec<OpResult>>>> + use<> {
    let shared = exactly_once.0.clone();
    let session = session.map_context(ClientContext::retrying_forever);
    let position = shared.order.lock().enqueue();
    async move { shared.commit(position, session, ops).await }
}

impl Shared {
    async fn commit(
        &self,
        position: CommitPosition,
        session: Session,
        ops: Vec<Op>,
    ) -> Result<Option<Vec<OpResult>>> {
        let client = session.client();
        let pool = self.get_pool(&client);
        let path_length = client.namespace().as_str().len() + self.parent.as_str().len();
        let mut first_position = Some(position);
        loop {
            let CommitPosition { mut admission, mut send } =
                first_position.take().unwrap_or_else(|| self.order.lock().enqueue());
            admission.wait_until_first().await;
            let _pool_permit = pool.acquire_permit(path_length).await;
            drop(admission);
            let receipt = self.take_or_create_receipt(&pool, &session, client.namespace()).await?;
            send.wait_until_first().await;
            let Some(mut receipt) = receipt else {
                let reply = enqueue_request(session.transaction(ops));
                drop(send);
                return reply.await.map(Some);
            };
            // Operation 0 increments the receipt's version.
            let increment_version = Op::set(&receipt.path, "").version(receipt.version);
            let transaction = session
                .transaction([increment_version].into_iter().chain(ops.clone()))
                .idempotent();
            let reply = enqueue_request(transaction);
            drop(send);
            let result = match reply.await {
                Ok(results) => Ok(Some(results.into_iter().skip(1).collect())),
                Err(error) => match (error.failed_op(), error.kind(), error.may_have_applied()) {
                    // An earlier attempt, whose reply was lost, has applied.
                    (Some(0), ErrorKind::BadVersion, true) => Ok(None),
                    // Another client has modified or deleted the receipt.
                    (Some(0), ErrorKind::BadVersion | ErrorKind::NoNode, false) => continue,
                    // The receipt is borrowed from another handle, whose nodes have a different ACL or quota.
                    (Some(0), _, false) if !receipt.path.starts_with(&self.parent) => continue,
                    (Some(0), kind, may_have_applied) => {
                        let cause =
                            format!("the server refused a set at version {}", receipt.version);
                        return Err(Error::new(kind, "write the receipt", cause)
                            .with_path(&receipt.path)
                            .with_source(error)
                            .with_may_have_applied(may_have_applied));
                    }
                    // The receipt's version is unchanged, so no attempt has applied.
                    (Some(op_index), ..) => {
                        Err(error.with_failed_op(op_index - 1).with_may_have_applied(false))
                    }
                    // A later write has applied, so the transaction could not be retried. The receipt's version
                    // still shows its outcome.
                    (None, ErrorKind::ConnectionLoss, true) => {
                        match session.exists(&receipt.path).await {
                            Ok(Some(stat)) if stat.version() > receipt.version => Ok(None),
                            Ok(Some(_)) => return Err(error.with_may_have_applied(false)),
                            Ok(None) | Err(_) => return Err(error),
                        }
                    }
                    (None, ..) => return Err(error),
                },
            };
            receipt.version += i32::from(result.is_ok());
            if receipt.version < i32::MAX {
                pool.release_receipt(self.handle_id, receipt);
            }
            return result;
        }
    }

    /// Returns the pool of `client`, and keeps it alive for as long as this handle exists.
    fn get_pool(&self, client: &Client) -> Arc<ReceiptPool> {
        let pool = client.connection().extension();
        let mut pools = self.pools.lock();
        if !pools.iter().any(|known_pool| Arc::ptr_eq(known_pool, &pool)) {
            pools.push(pool.clone());
        }
        pool
    }

    /// Returns `None` if the server refuses to create receipts.
    async fn take_or_create_receipt(
        &self,
        pool: &ReceiptPool,
        session: &Session,
        namespace: &ZPath,
    ) -> Result<Option<Receipt>> {
        if let Some(receipt) = pool.take_receipt(self.handle_id, session.id(), namespace) {
            return Ok(Some(receipt));
        }
        let refused_at = *self.create_refused_at.lock();
        if refused_at
            .is_some_and(|refused_at| time::elapsed_since(refused_at) < RECEIPT_CREATE_BACKOFF)
        {
            return Ok(None);
        }
        let create = session.create(self.parent.child("receipt")?, "").ephemeral().protected();
        let result = create.with_container_parents().await;
        if result.as_ref().is_err_and(|error| {
            matches!(
                error.kind(),
                ErrorKind::NoAuth | ErrorKind::QuotaExceeded | ErrorKind::TooLarge
            )
        }) {
            *self.create_refused_at.lock() = Some(time::now());
            return Ok(None);
        }
        // The caller's transaction has not been sent, whether or not the receipt was created.
        let path = result.map_err(|error| error.with_may_have_applied(false))?.path().clone();
        let _delete_guard = DeleteGuard::without_dependencies(session.delete(&path).idempotent());
        Ok(Some(Receipt {
            session: session.id(),
            namespace: namespace.clone(),
            path,
            version: 0,
            _delete_guard,
        }))
    }
}
