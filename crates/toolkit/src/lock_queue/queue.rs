//! The parent znode of a lock queue, and its lock predicate.

use std::sync::Arc;

use futures_util::future::try_join_all;
use zk_recipes_core::{Client, ErrorKind, Result, ZPath};
use zk_recipes_types::__private::debug_fields;

use super::contender::{Admission, Contender};
use super::entry::Place;
use super::participant::Participant;
use crate::identity::process_identity;

type LockPredicate = dyn Fn(&[Contender]) -> Admission<'_> + Send + Sync;

/// A lock queue, the pattern behind locks and elections: clients create sequential children of one parent znode,
/// and a predicate decides which of them hold the lock. This type only describes the queue. It sends no request by
/// itself, and is cheap to clone. [`place`](Self::place) creates an entry.
///
/// Each contender is an ephemeral, protected, sequential child, with a name prefix or *marker* such as `lock-`
/// before its sequence number. Children with this queue's marker count, and so do the contenders of
/// Curator, kazoo and go-zookeeper. Other children are ignored.
///
/// ```no_run
/// # use zk_recipes_toolkit::WaitingLine;
/// # async fn print() {}
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let mut place = WaitingLine::new(&client, "/printer", "job-")?.data("w1").place();
/// let hold = place.wait_for_turn().await?;
/// hold.while_held(print()).await;
/// place.leave().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "LockQueue", alias = "LockInternals")]
#[must_use = "a lock queue sends no request until one of its entries waits"]
pub struct WaitingLine {
    pub(super) client: Client,
    pub(super) path: ZPath,
    pub(super) marker: Arc<str>,
    /// The path to which the server appends a sequence number. It ends in `marker`.
    pub(super) prefix: ZPath,
    pub(super) data: Arc<[u8]>,
    pub(super) tolerates_suspension: bool,
    pub(super) predicate: Arc<LockPredicate>,
    pub(super) weight: usize,
    pub(super) recipe: &'static str,
    /// Whether a release is sent after the writes that began while the lock was held.
    pub(super) release_waits_for_writes: bool,
}

impl WaitingLine {
    /// A lock queue whose contenders are children of `path`, with `marker` in their names. By default
    /// only the first contender is admitted, as in a mutex. It sends no request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or a marker that is not a valid name.
    pub fn new(client: &Client, path: impl AsRef<str>, marker: &str) -> Result<Self> {
        let client = client.clone();
        let path = ZPath::new(path)?;
        let prefix = path.child(marker)?;
        let data = process_identity().as_bytes().into();
        let predicate: Arc<LockPredicate> = Arc::new(|predecessors| predecessors.last().into());
        Ok(Self {
            client,
            path,
            marker: marker.into(),
            prefix,
            data,
            tolerates_suspension: false,
            predicate,
            weight: 1,
            recipe: "other",
            release_waits_for_writes: true,
        })
    }

    /// Sets the lock predicate, which decides when a contender acquires the lock. `rule` receives the contender's
    /// predecessors, in the order of their sequence numbers.
    ///
    /// An acquisition is never revoked, so `rule` must still admit the contender after some of those
    /// have been deleted.
    ///
    /// ```no_run
    /// # use zk_recipes_toolkit::{Admission, WaitingLine};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// // A reader waits only for the last writer ahead of it.
    /// let readers = WaitingLine::new(&client, "/table", "__READ__")?.admission(|ahead| {
    ///     match ahead.iter().rfind(|other| other.marker() == "__WRIT__") {
    ///         Some(writer) => Admission::after(writer),
    ///         None => Admission::Now,
    ///     }
    /// });
    /// # Ok(()) }
    /// ```
    #[doc(alias = "predicate", alias = "getsTheLock")]
    pub fn admission(
        self,
        rule: impl Fn(&[Contender]) -> Admission<'_> + Send + Sync + 'static,
    ) -> Self {
        Self { predicate: Arc::new(rule), ..self }
    }

    /// The data of each contender's node, which identifies it to other clients. The default is `PID@HOST`.
    pub fn data(self, data: impl AsRef<[u8]>) -> Self {
        Self { data: data.as_ref().into(), ..self }
    }

    /// Whether a [`Hold`](crate::Hold) lasts through a disconnect that ends within its lease. By
    /// default it is lost as soon as the connection is suspended.
    pub fn tolerate_suspension(self, tolerate: bool) -> Self {
        Self { tolerates_suspension: tolerate, ..self }
    }

    /// How many nodes each entry creates, as when a semaphore takes several permits at once. The
    /// default and the minimum is 1. The predicate is evaluated for the last of those nodes, and
    /// the others are among its predecessors.
    ///
    /// ```no_run
    /// # use zk_recipes_toolkit::{Admission, WaitingLine};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// // Takes two of five slots.
    /// let slots = WaitingLine::new(&client, "/slots", "slot-")?
    ///     .admission(|ahead| if ahead.len() < 5 { Admission::Now } else { Admission::AfterAny });
    /// let mut place = slots.weight(2).place();
    /// place.wait_for_turn().await?;
    /// # Ok(()) }
    /// ```
    pub fn weight(self, nodes: usize) -> Self {
        Self { weight: nodes.max(1), ..self }
    }

    /// The value of the `recipe` label on this queue's metrics, such as its waiting and holding
    /// times. The default is `other`.
    pub fn recipe(self, name: &'static str) -> Self {
        Self { recipe: name, ..self }
    }

    pub(crate) fn with_node_prefix(self, marker: &str) -> Result<Self> {
        Ok(Self { prefix: self.path.child(marker)?, ..self })
    }

    pub(crate) fn without_write_dependencies(self) -> Self {
        Self { release_waits_for_writes: false, ..self }
    }

    /// Creates a queue entry, which has no node until it is enqueued.
    #[doc(alias = "entry")]
    pub fn place(&self) -> Place {
        Place::new(self.clone())
    }

    /// The contenders' parent.
    pub fn path(&self) -> &ZPath {
        &self.path
    }

    /// Lists the contenders on the server, in the order of their sequence numbers.
    ///
    /// # Errors
    /// Those of listing the parent. A missing one has no contenders.
    pub async fn contenders(&self) -> Result<Vec<Contender>> {
        self.parse_contenders(self.client.children(&self.path).await)
    }

    /// Reads the nodes of `contenders`, and omits those that have been deleted. One that this client
    /// may not read has an empty id.
    ///
    /// ```no_run
    /// # async fn example(line: zk_recipes_toolkit::WaitingLine) -> zk_recipes_core::Result<()> {
    /// for participant in line.participants(&line.contenders().await?).await? {
    ///     println!("{} is a contender", participant.id());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of reading the nodes.
    pub async fn participants(&self, contenders: &[Contender]) -> Result<Vec<Participant>> {
        let read_participant = |path: Result<ZPath>| async move {
            let path = path?;
            let (id, stat) = match self.client.get(&path).await {
                Ok((data, stat)) => (String::from_utf8_lossy(&data).into_owned(), Some(stat)),
                Err(error) if error.kind() == ErrorKind::NoAuth => (String::new(), None),
                Err(error) if error.kind() == ErrorKind::NoNode => return Ok(None),
                Err(error) => return Err(error),
            };
            let mut participant = Participant::new(id, path);
            participant.stat = stat;
            Ok(Some(participant))
        };
        let reads: Vec<_> = contenders
            .iter()
            .map(|contender| read_participant(self.path.child(contender.name())))
            .collect();
        let mut participants = Vec::from_iter(try_join_all(reads).await?.into_iter().flatten());
        for (position, participant) in participants.iter_mut().enumerate() {
            participant.position = position;
        }
        Ok(participants)
    }

    /// Returns true if the predicate would admit an entry that is enqueued now.
    pub(super) async fn would_admit_new_entry(&self) -> Result<bool> {
        // Without the sync, a lagging server could list a holder that has already released the lock.
        let (sync_result, list_result) = tokio::join!(
            biased;
            self.client.sync().into_future(),
            self.client.children(&self.path).into_future(),
        );
        sync_result?;
        let mut predecessors = self.parse_contenders(list_result)?;
        // The entry's own extra nodes would precede its last node too.
        let extra_name = format!("{}{}", self.prefix.name(), i32::MAX);
        predecessors.extend(
            (1..self.weight).filter_map(|_| Contender::parse(extra_name.clone(), &self.marker)),
        );
        Ok(matches!((self.predicate)(&predecessors), Admission::Now))
    }

    /// The client that the queue belongs to.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Returns the contenders in `listing`, sorted by sequence number. A missing parent has none.
    pub(super) fn parse_contenders(&self, listing: Result<Vec<String>>) -> Result<Vec<Contender>> {
        let names = match listing {
            Err(error) if error.kind() == ErrorKind::NoNode => Vec::new(),
            names => names?,
        };
        let parse = |name: String| Contender::parse(name, &self.marker);
        let mut contenders: Vec<_> = names.into_iter().filter_map(parse).collect();
        contenders.sort_unstable();
        Ok(contenders)
    }
}

debug_fields!(WaitingLine, |this| prefix: this.prefix);
