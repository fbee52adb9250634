//! Forwarding one TCP connection.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::frames::{self, Frame, FrameScanner, PING, read_i32};
use super::state::{Faults, Shared};

/// With limited bandwidth, a connection is written to this often.
const WRITES_PER_SECOND: u64 = 200;

pub(super) async fn accept(listener: TcpListener, server: String, shared: Arc<Shared>) {
    while let Ok((client, _)) = listener.accept().await {
        shared.tracker.lock().traffic.connections += 1;
        let Faults { is_disconnected: false, disconnect_epoch, .. } = *shared.faults.borrow()
        else {
            continue;
        };
        let relay = Relay {
            shared: shared.clone(),
            server: server.clone(),
            reply_to_lose: OnceLock::new(),
            throttled_xids: Mutex::default(),
        };
        tokio::spawn(async move {
            let mut faults = relay.shared.faults.subscribe();
            tokio::select! {
                biased;
                _ = faults.wait_for(|faults| faults.disconnect_epoch != disconnect_epoch) => {}
                _ = relay.forward_connection(client) => {}
            }
        });
    }
}

struct Relay {
    shared: Arc<Shared>,
    server: String,
    /// The xid of the request whose reply is to be lost.
    reply_to_lose: OnceLock<i32>,
    /// The xids of the requests whose replies are replaced by a throttling error.
    throttled_xids: Mutex<HashSet<i32>>,
}

impl Relay {
    async fn forward_connection(&self, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect(&self.server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let mut requests = FrameScanner::default();
        let mut replies = FrameScanner::default();
        let upstream =
            self.forward_stream(from_client, to_server, Faults::passes_requests, |bytes| {
                let is_throttling = self.shared.tracker.lock().is_throttling();
                requests.scan(bytes, is_throttling, |frame| self.on_request(frame))
            });
        let downstream =
            self.forward_stream(from_server, to_client, Faults::passes_replies, |bytes| {
                self.shared.tracker.lock().traffic.bytes_received += bytes.len() as u64;
                let is_throttling = !self.throttled_xids.lock().is_empty();
                let bytes = replies.scan(bytes, is_throttling, |frame| self.on_reply(frame));
                if self.reply_to_lose.get().is_none() { bytes } else { Vec::new() }
            });
        tokio::select! {
            result = upstream => result,
            result = downstream => result,
        }
    }

    /// Copies one direction. `rewrite` returns the bytes to forward for each chunk.
    async fn forward_stream(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        is_open: fn(&Faults) -> bool,
        mut rewrite: impl FnMut(&[u8]) -> Vec<u8>,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::channel(256);
        let read = async move {
            let mut buffer = vec![0; 64 << 10];
            loop {
                // The end of the stream travels as an empty chunk, so that it can be held too.
                let length = from.read(&mut buffer).await.unwrap_or(0);
                if queue.send((Instant::now(), buffer[..length].to_vec())).await.is_err()
                    || length == 0
                {
                    return std::future::pending().await;
                }
            }
        };
        let write = async {
            let mut faults = self.shared.faults.subscribe();
            let mut delivered_at = Instant::now();
            while let Some((arrived_at, bytes)) = queued.recv().await {
                let delay = faults.borrow().delay;
                if !delay.is_zero() {
                    sleep_until(arrived_at + delay / 2).await;
                }
                let _ = faults.wait_for(is_open).await;
                if bytes.is_empty() {
                    break;
                }
                let bytes = rewrite(&bytes);
                let bandwidth = faults.borrow().bandwidth;
                if bandwidth == 0 {
                    to.write_all(&bytes).await?;
                    continue;
                }
                delivered_at = delivered_at.max(arrived_at);
                for part in bytes.chunks((bandwidth / WRITES_PER_SECOND).max(1) as usize) {
                    delivered_at += Duration::from_secs_f64(part.len() as f64 / bandwidth as f64);
                    // The timer counts whole milliseconds, which would slow a run of small frames.
                    if delivered_at > Instant::now() + Duration::from_millis(1) {
                        sleep_until(delivered_at).await;
                    }
                    to.write_all(part).await?;
                }
            }
            Ok(())
        };
        tokio::select! {
            result = read => result,
            result = write => result,
        }
    }

    /// A throttled request is replaced by one that changes nothing. So its reply keeps its position,
    /// and the server extends the session, as it does for a request that it throttles itself.
    fn on_request(&self, Frame { index, head, can_be_replaced, .. }: Frame<'_>) -> Option<Vec<u8>> {
        let xid = read_i32(head, 0);
        let mut tracker = self.shared.tracker.lock();
        if index == 0 || read_i32(head, 4) == PING {
            return None;
        } else if can_be_replaced && frames::can_be_throttled(head) && tracker.should_throttle() {
            self.throttled_xids.lock().insert(xid);
            return Some(frames::placeholder(xid));
        }
        if tracker.record_request(frames::is_write(head)) {
            let _ = self.reply_to_lose.set(xid);
        }
        None
    }

    fn on_reply(&self, Frame { index, length, head, .. }: Frame<'_>) -> Option<Vec<u8>> {
        let xid = read_i32(head, 0);
        let mut tracker = self.shared.tracker.lock();
        tracker.traffic.largest_reply = tracker.traffic.largest_reply.max(length as u64);
        if index == 0 && read_i32(head, 4) > 0 {
            tracker.record_session(head);
        } else if self.reply_to_lose.get() == Some(&xid)
            && std::mem::take(&mut tracker.is_losing_reply)
        {
            self.shared.faults.send_modify(Faults::disconnect);
        }
        self.throttled_xids.lock().remove(&xid).then(|| frames::throttled_reply(head))
    }
}
