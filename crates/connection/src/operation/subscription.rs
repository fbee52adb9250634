//! The reader's end of a subscription.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;

use zk_recipes_types::__private::{ErrorExt, debug_fields};
use zk_recipes_types::{Error, Result, ZPath};

use crate::handle::Connection;
use crate::proto::Read;
use crate::session::Command;
use crate::watch::subscription::{Message, SubscriptionQueue, SubscriptionRequest, WatchScope};

/// A watch on a path and the nodes below it, which is set again on every new connection.
///
/// It keeps its client open. Its user bounds the number of unanswered requests.
pub struct WatchSubscription {
    connection: Connection,
    queue: Arc<SubscriptionQueue>,
    epoch: u64,
}

impl WatchSubscription {
    /// Watches `path`, which lies within the `namespace`, as far as `scope` says.
    ///
    /// # Errors
    /// `TooLarge` for a path so long that watching it would cost the connection.
    pub fn open(
        connection: &Connection,
        namespace: &ZPath,
        path: &ZPath,
        scope: WatchScope,
    ) -> Result<Self> {
        let size = 32 + namespace.as_str().len() + path.as_str().len();
        let limit = connection.settings().max_request_size;
        if size > limit {
            return Err(Error::too_large("watch", size, limit).with_path(path));
        }
        let queue = Arc::new(SubscriptionQueue::new(namespace, path, scope));
        connection.command(Command::Subscribe(queue.clone()));
        // A thread that has ended reads no commands.
        if let Some(cause) = connection.status().terminal_error("watch", None) {
            let _ = queue.post(Message::Ended(cause));
        }
        Ok(Self { connection: connection.clone(), queue, epoch: 0 })
    }

    /// Waits for messages, and takes all there are. Handle them all before the next request.
    /// It is cancel-safe.
    pub async fn recv(&mut self) -> VecDeque<Message> {
        let messages;
        (messages, self.epoch) = poll_fn(|cx| self.queue.poll_take(cx)).await;
        messages
    }

    /// Sends reads, which the server runs in order. [`Message::ReadResults`] follows.
    pub fn read(&self, reads: Vec<Read>) {
        self.request(Some(reads.into()));
    }

    /// Sends a barrier. [`Message::Synced`] follows, behind the notifications of all writes that
    /// were complete before this call.
    pub fn sync(&self) {
        self.request(None);
    }

    fn request(&self, reads: Option<Arc<[Read]>>) {
        self.queue.expect_reply(self.epoch);
        let request =
            SubscriptionRequest { subscription: self.queue.clone(), epoch: self.epoch, reads };
        self.connection.command(Command::WatchSubscription(request));
    }

    /// As [`Connection::byte_budget`].
    pub fn byte_budget(&self) -> usize {
        self.connection.byte_budget()
    }

    /// Drops all that is queued or unanswered, as an overflow does.
    pub fn restart(&self) {
        self.queue.restart();
    }
}

impl Drop for WatchSubscription {
    fn drop(&mut self) {
        // Its reads that are still waiting are then never sent.
        self.restart();
        self.connection.command(Command::Unsubscribe(self.queue.clone()));
    }
}

debug_fields!(WatchSubscription, |this| path: this.queue.watched);
