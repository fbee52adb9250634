//! The options of a queue.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{GRACE_PERIOD, allowing_reordering};
use zk_recipes_toolkit::ExactlyOnce;

use crate::format::{QueueLayout, build_claims_paths};
use crate::settings::Settings;
use crate::stats::Counters;

/// The options of a [`Queue`](crate::Queue).
#[derive(Debug)]
#[must_use = "a builder does nothing until `build`"]
pub struct QueueBuilder {
    client: Client,
    path: String,
    layout: QueueLayout,
    receipts_path: Option<String>,
    claims_path: Option<String>,
    dead_letter_path: Option<String>,
    max_attempts: Option<u32>,
    tolerates_suspension: bool,
    min_backoff: Duration,
    max_backoff: Duration,
    grace_period: Duration,
}

impl QueueBuilder {
    pub(crate) fn new(client: &Client, path: &str) -> Self {
        Self {
            client: client.clone(),
            path: path.to_owned(),
            layout: QueueLayout::Simple,
            receipts_path: None,
            claims_path: None,
            dead_letter_path: None,
            max_attempts: None,
            tolerates_suspension: false,
            min_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(60),
            grace_period: GRACE_PERIOD,
        }
    }

    /// How items are named, stored and ordered, also in the dead-letter queue. The default is
    /// [`Simple`](QueueLayout::Simple).
    pub fn layout(self, layout: QueueLayout) -> Self {
        Self { layout, ..self }
    }

    /// The parent znode of this client's idempotency tokens, or *receipts*: the ephemeral nodes by which it determines
    /// whether a put or a take has applied after a lost reply. The default is `<path>.receipts`.
    #[doc(alias = "idempotency_token")]
    pub fn receipts_at(self, path: impl AsRef<str>) -> Self {
        Self { receipts_path: Some(path.as_ref().to_owned()), ..self }
    }

    /// The parent znode of the claims: the ephemeral nodes by which
    /// [`receive`](crate::Queue::receive) marks an item as being worked on. It must belong to this
    /// queue alone, and all its consumers must name the same one. If it lies outside the queue's
    /// quota, `receive` still works while that quota is full. It is created as a persistent node.
    ///
    /// The default is `<path>.claims`, or `<path>/claims` if a consumer has no permissions on that.
    ///
    /// ```no_run
    /// # use zk_recipes_queue::{Queue, QueueLayout};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// // Beside Java consumers whose `lockPath` is /jobs-locks.
    /// let jobs = Queue::builder(&client, "/jobs")
    ///     .layout(QueueLayout::Distributed)
    ///     .claims_at("/jobs-locks")
    ///     .build()?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "lockPath")]
    pub fn claims_at(self, path: impl AsRef<str>) -> Self {
        Self { claims_path: Some(path.as_ref().to_owned()), ..self }
    }

    /// After `max_attempts` [attempts](crate::Delivery::attempts),
    /// an item is moved to the queue at `path` instead of being
    /// delivered again. Queues can share a path, since a letter's [cause](crate::DeadLetter::cause) records its queue.
    /// By default an item is delivered until it is acknowledged.
    ///
    /// ```no_run
    /// # use zk_recipes_queue::Queue;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let jobs = Queue::builder(&client, "/jobs").dead_letter("/failed-jobs", 5).build()?;
    /// for letter in jobs.dead_letters().await? {
    ///     println!("{:?}", letter.cause());
    ///     jobs.put_back(&letter).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn dead_letter(self, path: impl AsRef<str>, max_attempts: u32) -> Self {
        Self {
            dead_letter_path: Some(path.as_ref().to_owned()),
            max_attempts: Some(max_attempts),
            ..self
        }
    }

    /// Whether a [delivery](crate::Delivery::is_held) is still held after a disconnect that ends within its lease. By
    /// default it is lost as soon as the connection is suspended, as a lock is.
    pub fn tolerate_suspension(self, tolerate: bool) -> Self {
        Self { tolerates_suspension: tolerate, ..self }
    }

    /// The bounds of the random delay after a job of [`consume`](crate::Queue::consume) has failed, whose range doubles
    /// with each attempt. The defaults are 100 ms and one minute.
    pub fn backoff(self, shortest: Duration, longest: Duration) -> Self {
        Self { min_backoff: shortest, max_backoff: longest, ..self }
    }

    /// How long the running jobs of [`consume`](crate::Queue::consume) may continue after the shutdown signal. The default is
    /// ten seconds.
    pub fn grace_period(self, period: Duration) -> Self {
        Self { grace_period: period, ..self }
    }

    /// Validates the options.
    pub(crate) fn into_settings(self) -> Result<Settings> {
        let queue_path = ZPath::new(self.path)?;
        let invalid_argument = |cause: &str| {
            Error::new(ErrorKind::InvalidArgument, "create Queue", cause).with_path(&queue_path)
        };
        if queue_path.is_root() {
            return Err(invalid_argument("`path` must not be \"/\""));
        }
        let receipts_path =
            ZPath::new(self.receipts_path.unwrap_or_else(|| format!("{queue_path}.receipts")))?;
        let claims_path = self.claims_path.map(ZPath::new).transpose()?;
        let dead_letter_path = self.dead_letter_path.map(ZPath::new).transpose()?;
        if claims_path.as_ref() == Some(&queue_path) {
            return Err(invalid_argument(
                "the path of `claims_at` must differ from the queue's path",
            ));
        }
        if dead_letter_path.as_ref() == Some(&queue_path) {
            return Err(invalid_argument(
                "the path of `dead_letter` must differ from the queue's path",
            ));
        }
        if let Some(path) = &claims_path
            && claims_path == dead_letter_path
        {
            let cause = format!(
                "`claims_at` and `dead_letter` need different paths, but both are \"{path}\""
            );
            return Err(invalid_argument(&cause));
        }
        if self.max_attempts == Some(0) {
            return Err(invalid_argument(
                "`max_attempts` of `dead_letter` is 0, expected at least 1",
            ));
        }
        if self.min_backoff.is_zero() || self.min_backoff > self.max_backoff {
            let cause = format!(
                "`backoff` requires 0 < `shortest` <= `longest`, found {:?} and {:?}",
                self.min_backoff, self.max_backoff
            );
            return Err(invalid_argument(&cause));
        }
        Ok(Settings {
            counters: Counters::new(&self.client),
            client: allowing_reordering(&self.client),
            claims_paths: build_claims_paths(&queue_path, claims_path)?,
            queue_path,
            layout: self.layout,
            exactly_once: Arc::new(ExactlyOnce::new(receipts_path)),
            dead_letter_path,
            max_attempts: self.max_attempts,
            tolerates_suspension: self.tolerates_suspension,
            min_backoff: self.min_backoff,
            max_backoff: self.max_backoff,
            grace_period: self.grace_period,
        })
    }
}
