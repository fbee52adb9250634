//! One client's node in a lock queue: creating it, waiting until it acquires the lock, and deleting it.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::time;
use zk_recipes_connection::{CLOSE_TIMEOUT, WriteClass};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::retry::Never;
use zk_recipes_core::{Created, Error, ErrorKind, Result, Session, ZPath};

use super::contender::{Admission, Contender};
use super::queue::WaitingLine;
use crate::ownership::list_siblings_after_deletion;
use crate::ownership::{DeleteGuard, PendingDelete};
use crate::ownership::{EndOnDrop, Hold, WATCH_DELAY, start_hold};
use crate::retry::transient_backoff;

/// The maximum jitter after `try_turn` has lost a race.
const MAX_JITTER: Duration = Duration::from_millis(50);

/// A queue entry: one contender in a [`WaitingLine`]. Dropping it ends its [`Hold`], and deletes its node in the
/// background.
///
/// Losing the hold does not delete the node, so that others wait for as long as they safely can. Acquiring
/// again deletes it, and enqueues a new node at the back.
#[derive(Debug)]
#[must_use = "dropping it releases the entry"]
#[doc(alias = "QueueEntry")]
pub struct Place {
    queue: WaitingLine,
    node: Option<EntryNode>,
    /// The deletes of earlier nodes whose results no call has returned yet.
    pending_deletes: Vec<PendingDelete>,
}

/// The nodes that an entry has created in one session.
#[derive(Debug)]
struct EntryNode {
    // Fields drop in declaration order, so the hold ends before the nodes are deleted.
    hold: Option<EndOnDrop>,
    delete_guards: Vec<DeleteGuard>,
    /// Has the client's own retry policy, which the hold's transactions use.
    session: Session,
    /// The node for which the predicate is evaluated.
    created: Created,
    /// The entry's earlier nodes, if the queue's weight is above 1.
    extra_paths: Vec<ZPath>,
    enqueued_at: Instant,
    /// A listing for which the predicate has not been evaluated yet.
    prefetched_listing: Option<Listing>,
}

#[derive(Debug)]
struct Listing {
    contenders: Vec<Contender>,
    received_at: Instant,
}

/// What an acquisition does if the predicate does not admit it.
#[derive(Clone, Copy, PartialEq)]
enum WaitMode {
    Blocking,
    NonBlocking,
}

impl Place {
    pub(super) fn new(queue: WaitingLine) -> Self {
        Self { queue, node: None, pending_deletes: Vec::new() }
    }

    /// Enqueues a node at the back, unless this entry is already waiting or holding. It first waits
    /// until any earlier node of this entry has been deleted.
    ///
    /// # Errors
    /// If there is no connection or the session ends, and if the server refuses the node.
    ///
    /// # Cancel safety
    /// A node that a dropped call has created is deleted in the background.
    #[doc(alias = "enqueue")]
    pub async fn join(&mut self) -> Result<()> {
        let is_lost =
            |node: &EntryNode| node.hold.as_ref().is_some_and(|owner| !owner.hold().is_held());
        if self.node.as_ref().is_none_or(is_lost) {
            // Wait for a session first: during an outage the entry keeps its old node, so that `leave` reports its delete.
            let session = self.queue.client.session().await?;
            // An entry has one node at a time. If the server refuses to delete the old one, that error is only logged.
            self.leave()
                .await
                .or_else(|error| if error.is_transient() { Err(error) } else { Ok(()) })?;
            self.node = Some(EntryNode::create(&self.queue, session).await?);
        }
        Ok(())
    }

    /// Acquires the lock: enqueues a node, and waits through any outage until the predicate admits it. If the session
    /// ends or another client deletes the node meanwhile, it enqueues a new node at the back.
    ///
    /// # Errors
    /// If the server refuses, as with `NoAuth`, or the client has stopped.
    ///
    /// # Cancel safety
    /// After a dropped call, the entry keeps its position in the queue.
    #[doc(alias = "acquire")]
    pub async fn wait_for_turn(&mut self) -> Result<Hold> {
        let mut backoff = transient_backoff();
        loop {
            match self.acquire_once(WaitMode::Blocking).await {
                Ok(Some(hold)) => return Ok(hold),
                Ok(None) => {}
                Err(error) if error.is_transient() => backoff.sleep().await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Tries to acquire the lock without waiting for other contenders. It enqueues a node only if a listing shows that
    /// the predicate would admit it. If another client wins the race, it deletes the node and sleeps for a random
    /// time of up to 50 ms.
    ///
    /// # Errors
    /// Those of [`join`](Self::join) and [`leave`](Self::leave).
    #[doc(alias = "try_acquire")]
    pub async fn try_turn(&mut self) -> Result<Option<Hold>> {
        // An earlier release by this client may still be running in the background.
        time::timeout(
            CLOSE_TIMEOUT,
            self.queue.client.context().wait_for_deletes(&self.queue.path),
        )
        .await;
        // Without this check, the short-lived nodes of many failing attempts would block each other.
        if self.node.is_none() && !self.queue.would_admit_new_entry().await? {
            return Ok(None);
        }
        let started_at = time::now();
        let hold = self.acquire_once(WaitMode::NonBlocking).await?;
        if hold.is_none() {
            self.leave().await?;
            // Add jitter after a failed create-and-check, which takes longer than a listing. Without it, clients that
            // call `try_turn` at a fixed interval synchronize and collide on every release.
            let max_jitter = (2 * time::elapsed_since(started_at)).min(MAX_JITTER);
            time::sleep(max_jitter.mul_f64(time::rng().f64())).await;
        }
        Ok(hold)
    }

    /// Releases the lock: ends the hold and deletes the node, if there is one, after the writes that the client began
    /// during the hold.
    ///
    /// # Errors
    /// Those of [`DeleteGuard::delete`]: it waits at most five seconds.
    #[doc(alias = "release")]
    pub async fn leave(&mut self) -> Result<()> {
        self.release_in_background();
        let results: Vec<_> =
            self.pending_deletes.iter_mut().map(PendingDelete::wait_for_result).collect();
        try_join_all(results).await.map(drop)
    }

    pub(crate) fn release_in_background(&mut self) {
        if let Some(EntryNode { hold, mut delete_guards, .. }) = self.node.take() {
            drop(hold);
            self.pending_deletes =
                delete_guards.iter_mut().map(DeleteGuard::start_delete).collect();
        }
    }

    /// Returns `None` if the node has been deleted, or if `mode` is `NonBlocking` and the predicate does not admit it.
    async fn acquire_once(&mut self, mode: WaitMode) -> Result<Option<Hold>> {
        self.join().await?;
        let Some(node) = &mut self.node else { return Ok(None) };
        let result = node.acquire_lock(&self.queue, mode).await;
        if result.is_err() || (mode == WaitMode::Blocking && matches!(result, Ok(None))) {
            self.release_in_background();
        }
        result
    }
}

impl EntryNode {
    async fn create(queue: &WaitingLine, session: Session) -> Result<Self> {
        let enqueued_at = time::now();
        let retrying_session = session.map_context(ClientContext::retrying_forever);
        let create_node = || async {
            let create = retrying_session.create_sequential(&queue.prefix, &queue.data);
            let created = create.ephemeral().protected().with_container_parents().await?;
            // A protected name is unique, so the delete is idempotent.
            let guard =
                DeleteGuard::without_dependencies(session.delete(created.path()).idempotent());
            Ok::<_, Error>((guard, created))
        };
        let extra_creates: Vec<_> = (1..queue.weight).map(|_| create_node()).collect();
        let extra_nodes = try_join_all(extra_creates).await?.into_iter();
        let (mut delete_guards, extra_paths): (Vec<_>, _) =
            extra_nodes.map(|(guard, created)| (guard, created.path().clone())).unzip();
        // The listing is pipelined behind the create, so an uncontended lock takes one round trip.
        let list = session.children(&queue.path).retry_policy(Never).into_future();
        let (create_result, list_result) = tokio::join!(biased; create_node(), list);
        let (guard, created) = create_result?;
        delete_guards.push(guard);

        // The server's counter stops increasing at `i32::MAX`, and a new node would then sort before older ones.
        let own_contender = Contender::parse(created.path().name().to_owned(), &queue.marker)
            .filter(|contender| (0..i32::MAX.into()).contains(&contender.sequence))
            .ok_or_else(|| {
                let cause = format!(
                    "the znode's sequence numbers are used up (the maximum is {}); \
                     delete the znode while it has no children",
                    i32::MAX
                );
                Error::new(ErrorKind::Other, "enqueue in the lock queue", cause)
                    .with_path(&queue.path)
            })?;
        let prefetched_listing = queue
            .parse_contenders(list_result)
            .ok()
            .filter(|contenders| contenders.contains(&own_contender))
            .map(|contenders| Listing { contenders, received_at: time::now() });
        Ok(Self {
            hold: None,
            delete_guards,
            session,
            created,
            extra_paths,
            enqueued_at,
            prefetched_listing,
        })
    }

    /// Evaluates the predicate until it admits this node. This is where a lock is granted.
    async fn acquire_lock(&mut self, queue: &WaitingLine, mode: WaitMode) -> Result<Option<Hold>> {
        let session = self.session.map_context(ClientContext::retrying_forever);
        while self.hold.is_none() {
            let contenders = match self.prefetched_listing.take() {
                // An older listing is discarded: the node may have been deleted while this future was not polled.
                Some(listing) if time::elapsed_since(listing.received_at) < WATCH_DELAY => {
                    listing.contenders
                }
                _ => queue.parse_contenders(session.children(&queue.path).await)?,
            };
            let own_name = self.created.path().name();
            let Some(position) =
                contenders.iter().position(|contender| contender.name() == own_name)
            else {
                return Ok(None);
            };
            let predecessors = &contenders[..position];
            let is_predecessor =
                |path: &ZPath| predecessors.iter().any(|contender| contender.name() == path.name());
            if !self.extra_paths.iter().all(is_predecessor) {
                return Ok(None);
            }
            match (queue.predicate)(predecessors) {
                Admission::Now => {
                    let lease =
                        session.lease().await?.tolerate_suspension(queue.tolerates_suspension);
                    if queue.release_waits_for_writes {
                        for guard in &mut self.delete_guards {
                            guard.depend_on_later_writes(WriteClass::Release);
                        }
                    }
                    self.hold = Some(start_hold(
                        &self.session,
                        self.created.path(),
                        self.created.stat().czxid(),
                        &self.extra_paths,
                        lease,
                        queue.recipe,
                        time::elapsed_since(self.enqueued_at),
                    ));
                }
                _ if mode == WaitMode::NonBlocking => return Ok(None),
                Admission::After(predecessor) => {
                    let (names, received_at) = list_siblings_after_deletion(
                        &session,
                        queue.path.child(predecessor.name())?,
                    )
                    .await;
                    self.prefetched_listing =
                        Some(Listing { contenders: queue.parse_contenders(names)?, received_at });
                }
                Admission::AfterAny => match session.children(&queue.path).watch().await {
                    Ok((names, changed)) => {
                        // The predecessors may have changed between the predicate's listing and this one.
                        if queue.parse_contenders(Ok(names))?.starts_with(&contenders[..=position])
                        {
                            changed.await?;
                        }
                    }
                    Err(error) => drop(queue.parse_contenders(Err(error))?),
                },
            }
        }
        Ok(self.hold.as_ref().map(|owner| owner.hold().clone()))
    }
}
