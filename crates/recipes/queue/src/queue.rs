//! The handle on a queue.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::FutureExt;
use zk_recipes_core::{Client, Error, ErrorKind, Op, Result};
use zk_recipes_toolkit::__private::{Cause, PendingWrite, debug_fields, running};
use zk_recipes_toolkit::{Running, retry_until_connected, retrying_session};

use crate::builder::QueueBuilder;
use crate::consumer::{ClaimStrategy, Consumer, PeekCache, TakeStrategy, TakenItem, WaitMode};
use crate::dead_letter::{DeadLetter, DeadLetters};
use crate::delivery::{Delivery, DeliveryContext};
use crate::format::{
    QueueLayout, format_due_time_prefix, format_id_prefix, format_priority_prefix, unix_time_now,
};
use crate::handler::{DynHandler, ErasedHandler, JobHandler};
use crate::in_flight::InFlightItems;
use crate::producer::Producer;
use crate::settings::Settings;
use crate::stats::QueueStats;
use crate::worker_pool::WorkerPool;

/// A queue whose items are the children of one znode. Clones share their listing of it, so give
/// each task a clone.
///
/// It needs permissions on that znode alone. [`QueueBuilder`] has the options.
///
/// ```no_run
/// # use zk_recipes_queue::Queue;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let jobs = Queue::new(&client, "/jobs")?;
/// jobs.put("resize 17").await?;
/// assert_eq!(jobs.take().await?, b"resize 17");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "SimpleDistributedQueue", alias = "DistributedQueue")]
pub struct Queue(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    delivery_context: Arc<DeliveryContext>,
    producer: Producer,
    take_consumer: Arc<Consumer<TakeStrategy>>,
    in_flight: Arc<InFlightItems>,
    claim_consumer: Arc<Consumer<ClaimStrategy>>,
    peek_cache: PeekCache,
}

impl Shared {
    async fn take_items(&self, max_items: usize, mode: WaitMode) -> Result<Vec<Vec<u8>>> {
        self.in_flight.register_close_hook(&self.settings.client);
        let result = self.take_consumer.request_items(max_items, mode).await;
        let items = result.inspect_err(|error| self.in_flight.mark_reported(error))?;
        Ok(items.into_iter().map(TakenItem::into_data).collect())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.take_consumer.abandon();
        self.claim_consumer.abandon();
    }
}

// `build` is here so that `builder` does not import this module, which imports it.
impl QueueBuilder {
    /// The queue. It sends nothing yet.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, for `/`, for a path that is given for two purposes, for a
    /// `max_attempts` of 0, and for an invalid `backoff`.
    pub fn build(self) -> Result<Queue> {
        let settings = Arc::new(self.into_settings()?);
        let delivery_context = Arc::new(DeliveryContext {
            settings: settings.clone(),
            dead_letters: DeadLetters::new(&settings)?,
            unacked: Arc::default(),
        });
        let in_flight = Arc::<InFlightItems>::default();
        let take_strategy =
            TakeStrategy { settings: settings.clone(), in_flight: in_flight.clone() };
        let claim_strategy = ClaimStrategy { context: delivery_context.clone() };
        Ok(Queue(Arc::new(Shared {
            producer: Producer::new(
                settings.queue_path.clone(),
                settings.layout,
                settings.exactly_once.clone(),
            ),
            take_consumer: Consumer::new(&delivery_context, take_strategy),
            in_flight,
            claim_consumer: Consumer::new(&delivery_context, claim_strategy),
            peek_cache: PeekCache::default(),
            settings,
            delivery_context,
        })))
    }
}

impl Queue {
    /// The queue at `path`, with the default options. It sends nothing yet.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or for `/`: a queue needs a znode of its own.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Self::builder(client, path).build()
    }

    /// Starts to set up the queue at `path`.
    pub fn builder(client: &Client, path: impl AsRef<str>) -> QueueBuilder {
        QueueBuilder::new(client, path.as_ref())
    }

    /// Adds an item at the back.
    ///
    /// # Errors
    /// `TooLarge`, before the item is sent. `ConnectionLoss` if there is no connection, and
    /// `SessionExpired`. `Other` once the sequence numbers of the queue's znode are used up.
    ///
    /// After `SessionExpired`, [`may_have_applied`](Error::may_have_applied) says whether the item
    /// may have been added. If there was no receipt, check it after `ConnectionLoss` too.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is added at most once. The same holds for every other
    /// put.
    #[doc(alias = "offer")]
    pub async fn put(&self, data: impl AsRef<[u8]>) -> Result<()> {
        self.put_many([data]).await
    }

    /// Adds items at the back, in one transaction: all or none. On ZooKeeper 3.4 it adds one at a
    /// time, and an error after the first says that it may have applied.
    ///
    /// # Errors
    /// Those of [`put`](Self::put). `TooLarge` if they do not fit one request, 1 MiB by default.
    pub async fn put_many(&self, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.put_with_prefix(&self.0.settings.layout.default_prefix(), items).await
    }

    /// Adds an item behind those with the same or a lower priority number. [`put`](Self::put) uses 0.
    ///
    /// ```no_run
    /// # use zk_recipes_queue::{Queue, QueueLayout};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let jobs = Queue::builder(&client, "/jobs").layout(QueueLayout::Priority).build()?;
    /// jobs.put("routine").await?;
    /// jobs.put_with_priority("urgent", -1).await?;
    /// assert_eq!(jobs.take().await?, b"urgent");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`put`](Self::put). `InvalidArgument` unless the layout is [`Priority`](QueueLayout::Priority).
    pub async fn put_with_priority(&self, data: impl AsRef<[u8]>, priority: i32) -> Result<()> {
        self.require_layout(QueueLayout::Priority, "put an item with a priority into")?;
        self.put_with_prefix(&format_priority_prefix(priority), [data]).await
    }

    /// Adds an item that is delivered no sooner than `time`, by each consumer's own clock.
    ///
    /// # Errors
    /// Those of [`put`](Self::put). `InvalidArgument` unless the layout is [`Delay`](QueueLayout::Delay).
    pub async fn put_at(&self, data: impl AsRef<[u8]>, time: SystemTime) -> Result<()> {
        self.put_with_due_time(
            data,
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        )
        .await
    }

    /// As [`put_at`](Self::put_at), for the time that is `delay` from now.
    ///
    /// # Errors
    /// Those of [`put_at`](Self::put_at).
    pub async fn put_after(&self, data: impl AsRef<[u8]>, delay: Duration) -> Result<()> {
        self.put_with_due_time(data, unix_time_now().saturating_add(delay)).await
    }

    /// Adds an item that [`remove`](Self::remove) can find. As in Java, each `/` and `|` in the id becomes `_`.
    ///
    /// ```no_run
    /// # use zk_recipes_queue::{Queue, QueueLayout};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let jobs = Queue::builder(&client, "/jobs").layout(QueueLayout::Id).build()?;
    /// jobs.put_with_id("ship it", "order-17").await?;
    /// assert_eq!(jobs.remove("order-17").await?, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`put`](Self::put). `InvalidArgument` unless the layout is [`Id`](QueueLayout::Id), and for
    /// an id that is empty or that ZooKeeper refuses in a name.
    pub async fn put_with_id(&self, data: impl AsRef<[u8]>, id: &str) -> Result<()> {
        const OPERATION: &str = "put an item with an id into";
        self.require_layout(QueueLayout::Id, OPERATION)?;
        if id.is_empty() {
            return Err(self.invalid_argument(OPERATION, "`id` must not be empty"));
        }
        self.put_with_prefix(&format_id_prefix(id), [data]).await
    }

    /// Removes all items with this id, including claimed ones, and returns how many nodes it
    /// deleted.
    ///
    /// # Errors
    /// Those of [`put`](Self::put). `InvalidArgument` unless the layout is [`Id`](QueueLayout::Id).
    ///
    /// # Cancel safety
    /// The nodes are deleted one at a time, so a dropped call may have removed only some.
    pub async fn remove(&self, id: &str) -> Result<usize> {
        self.require_layout(QueueLayout::Id, "remove an item by its id from")?;
        let Settings { client, queue_path, layout, exactly_once, .. } = &*self.0.settings;
        let _pending_write = PendingWrite::begin(client);
        let session = retrying_session(client).await?;
        let prefix = format_id_prefix(id);
        session.sync().await?;
        let mut names = match session.children(queue_path).await {
            Err(error) if error.kind() == ErrorKind::NoNode => Vec::new(),
            names => names?,
        };
        names.retain(|name| layout.is_item_name(name) && layout.parse_prefix(name) == prefix);
        let mut removed_count = 0;
        for name in names {
            match exactly_once.commit(&session, [Op::delete(queue_path.child(name)?)]).await {
                Ok(_) => removed_count += 1,
                Err(error) if error.kind() == ErrorKind::NoNode && !error.may_have_applied() => {}
                Err(error) if removed_count > 0 => return Err(error.with_may_have_applied(true)),
                Err(error) => return Err(error),
            }
        }
        Ok(removed_count)
    }

    fn require_layout(&self, expected: QueueLayout, operation: &'static str) -> Result<()> {
        let actual = self.0.settings.layout;
        if actual == expected {
            return Ok(());
        }
        let cause = format!(
            "the operation needs the layout {expected:?}, but the queue has {actual:?}; \
             set `QueueBuilder::layout`"
        );
        Err(self.invalid_argument(operation, &cause))
    }

    fn invalid_argument(&self, operation: &'static str, cause: &str) -> Error {
        Error::new(ErrorKind::InvalidArgument, operation, cause)
            .with_path(&self.0.settings.queue_path)
    }

    async fn put_with_due_time(&self, data: impl AsRef<[u8]>, due_time: Duration) -> Result<()> {
        self.require_layout(QueueLayout::Delay, "put an item with a time into")?;
        self.put_with_prefix(&format_due_time_prefix(due_time), [data]).await
    }

    async fn put_with_prefix(
        &self,
        prefix: &str,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<()> {
        let items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_vec()));
        if items.is_empty() {
            return Ok(());
        }
        let shared = self.0.clone();
        let prefix = prefix.to_owned();
        let position = shared.producer.enqueue();
        let put = async move {
            shared.producer.put_in_order(position, &shared.settings.client, &prefix, items).await
        };
        PendingWrite::begin(&self.0.settings.client).run(&self.0.settings.client, put).await
    }

    /// The first item, which stays where it is, whether or not it is claimed or due. It is cancel-safe.
    ///
    /// # Errors
    /// If there is no connection, or the server refuses.
    pub async fn peek(&self) -> Result<Option<Vec<u8>>> {
        let session = retrying_session(&self.0.settings.client).await?;
        self.0.peek_cache.read_first_item(&self.0.settings, &session).await
    }

    /// Removes the first item that is neither claimed nor delayed, if there is one.
    ///
    /// # Errors
    /// Those of [`peek`](Self::peek). The error may say that an item may have been removed.
    ///
    /// # Cancel safety
    /// An item that was removed for a dropped call is given to the next call on this queue or a clone.
    /// If none comes within a second, or the queue is dropped, it is requeued at its original position.
    /// [`Client::close`] waits for that. If the item cannot be requeued, `close` fails and names it.
    pub async fn poll(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.0.take_items(1, WaitMode::NonBlocking).await?.pop())
    }

    /// Waits for an item, through any outage, and removes it.
    ///
    /// # Errors
    /// If the server refuses, the client has stopped, or an item may have been lost with its reply.
    ///
    /// # Cancel safety
    /// As for [`poll`](Self::poll).
    pub async fn take(&self) -> Result<Vec<u8>> {
        Ok(self.take_many(1).await?.pop().unwrap_or_default())
    }

    /// Waits for an item, and removes it and those behind it in one transaction: at most `max`, and
    /// at most 2,000. It returns fewer while other consumers compete, and none if `max` is 0.
    ///
    /// ```no_run
    /// # async fn example(jobs: zk_recipes_queue::Queue) -> zk_recipes_core::Result<()> {
    /// jobs.put_many(["a", "b", "c"]).await?;
    /// for job in jobs.take_many(100).await? {
    ///     println!("{job:?}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`take`](Self::take).
    ///
    /// # Cancel safety
    /// As for [`poll`](Self::poll).
    pub async fn take_many(&self, max: usize) -> Result<Vec<Vec<u8>>> {
        if max == 0 {
            return Ok(Vec::new());
        }
        retry_until_connected(&self.0.settings.client, |_| {
            self.0.take_items(max, WaitMode::Blocking)
        })
        .await
    }

    /// Waits for an item that is neither claimed nor delayed, through any outage, and claims it.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn process(job: &[u8]) -> bool { true }
    /// # async fn example(jobs: zk_recipes_queue::Queue) -> zk_recipes_core::Result<()> {
    /// let job = jobs.receive().await?;
    /// if process(job.data()).await {
    ///     job.ack().await?;
    /// } else {
    ///     job.retry_after(Duration::from_secs(10)).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the server refuses, as it does a claim within a full quota, or the client has stopped.
    ///
    /// # Cancel safety
    /// An item that was claimed for a dropped call is given to the next call on this queue or a clone.
    /// If none comes within a second, it is [requeued](Delivery::give_back).
    pub async fn receive(&self) -> Result<Delivery> {
        self.0.claim_consumer.receive().await
    }

    /// Runs `handler` for each item, for up to `workers` at once.
    ///
    /// - `Ok` acknowledges the job. After an error or a panic it is delivered again, after a [`backoff`](QueueBuilder::backoff).
    ///   With a [`dead_letter`](QueueBuilder::dead_letter) queue, its last attempt moves it there, with the error as its cause.
    /// - The handler's future is dropped as soon as its delivery is [lost](Delivery::is_held).
    /// - It continues through any outage, until the signal that is given to [`until`](Running::until). It then takes no
    ///   more jobs, lets the running ones continue for the [`grace_period`](QueueBuilder::grace_period), and
    ///   [requeues](Delivery::give_back) the rest.
    ///
    /// All jobs are part of this future: none is spawned.
    ///
    /// ```no_run
    /// # use zk_recipes_queue::{Delivery, Queue};
    /// # async fn resize(job: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(jobs: Queue, shutdown: impl Future) -> zk_recipes_core::Result<()> {
    /// jobs.consume(8, async |job: &Delivery| resize(job.data()).await).until(shutdown).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the server refuses, or the client has stopped. It first stops as it does at the signal. `ConnectionLoss` if the
    /// server has not confirmed the last jobs' ends five seconds after the grace period. `InvalidArgument` unless there are
    /// 1 to 10,000 workers.
    ///
    /// # Cancel safety
    /// Dropping the future drops the jobs. They are delivered again, and their attempts count.
    pub fn consume<'h, F, E>(
        &self,
        workers: usize,
        handler: F,
    ) -> Running<Pin<Box<dyn Future<Output = Result<()>> + Send + 'h>>>
    where
        F: AsyncFn(&Delivery) -> Result<(), E> + for<'a> JobHandler<'a, E> + 'h,
        E: Into<Cause> + 'h,
    {
        let queue = self.clone();
        let handler: Box<dyn DynHandler + 'h> = Box::new(ErasedHandler::new(handler));
        running(|shutdown| {
            async move {
                WorkerPool::new(queue.0.settings.clone(), queue.0.claim_consumer.clone(), &*handler)
                    .run(workers, shutdown)
                    .await
            }
            .boxed()
        })
    }

    /// What this handle and its clones have done with their deliveries.
    pub fn stats(&self) -> QueueStats {
        let mut stats = self.0.settings.counters.snapshot();
        stats.held = self.0.delivery_context.unacked.count_deliveries();
        stats
    }

    /// Reads the items in the [`dead_letter`](QueueBuilder::dead_letter) queue, oldest first, and then those that are
    /// [quarantined](DeadLetter::is_set_aside). It is cancel-safe.
    ///
    /// # Errors
    /// If there is no connection, or the server refuses.
    pub async fn dead_letters(&self) -> Result<Vec<DeadLetter>> {
        let session = retrying_session(&self.0.settings.client).await?;
        self.0.delivery_context.dead_letters.list_letters(&session).await
    }

    /// Redrives a dead letter: moves it to the back of this queue, in one transaction. A quarantined item keeps its
    /// position. The attempt count restarts.
    ///
    /// # Errors
    /// Those of [`put`](Self::put). `NoNode` if the letter no longer exists, and `InvalidArgument` if it is not in this queue or its
    /// dead-letter queue.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is either redriven or still a dead letter.
    #[doc(alias = "redrive")]
    pub async fn put_back(&self, letter: &DeadLetter) -> Result<()> {
        let shared = self.0.clone();
        let letter = letter.clone();
        let put = async move {
            let session = retrying_session(&shared.settings.client).await?;
            shared.delivery_context.dead_letters.redrive(&session, &shared.producer, &letter).await
        };
        PendingWrite::begin(&self.0.settings.client).run(&self.0.settings.client, put).await
    }
}

debug_fields!(Queue, |this| path: this.0.settings.queue_path);
