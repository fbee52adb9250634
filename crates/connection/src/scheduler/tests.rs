//! The request queue, stepped with explicit times.

use std::sync::Arc;
use std::time::{Duration, Instant};

use zk_recipes_types::{Error, ErrorKind};

use super::completion::RequestState;
use super::entry::Entry;
use super::{PendingWriteGuard, Priority, RequestQueue, SendOptions};
use crate::ordering::{WriteClass, WriteSequence};
use crate::proto::test_support::{parse_path, set_request};
use crate::runtime::time;

const SECOND: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(10);

struct Fixture {
    queue: Arc<RequestQueue>,
    start: Instant,
}

impl Fixture {
    fn new() -> Self {
        Self { queue: Arc::new(RequestQueue::new(Arc::default())), start: time::now() }
    }

    fn push_set(&self, path: &str) {
        let options = SendOptions {
            priority: Priority::Application,
            session: None,
            connection_number: None,
            deadline: None,
            retry_rule: Some(Arc::new(|_| Some(RETRY_DELAY))),
            is_idempotent: false,
            allow_reordering: false,
            continues_write: None,
            is_continuation_unlikely: None,
        };
        let state = RequestState::new(set_request(path, "", None), options, None, self.start);
        self.queue.lock().push(Arc::new(state));
    }

    fn pop_entry(&self, elapsed: Duration) -> Option<Entry> {
        self.queue.lock().pop_sendable(self.start + elapsed, Priority::Application, false, |_| true)
    }

    /// Returns the paths of all requests that can be sent after `elapsed`.
    fn pop_paths(&self, elapsed: Duration) -> Vec<String> {
        let entries = std::iter::from_fn(|| self.pop_entry(elapsed));
        entries.map(|entry| entry.state.collect_accesses()[0].0.to_string()).collect()
    }

    fn fail_first(&self, kind: ErrorKind) {
        let entry = self.pop_entry(Duration::ZERO).unwrap();
        self.queue.lock().retry(entry, Error::new(kind, "send", ""), self.start);
    }
}

#[test]
fn only_request_waits_for_its_whole_retry_delay() {
    let fixture = Fixture::new();
    fixture.push_set("/a");
    fixture.fail_first(ErrorKind::ConnectionLoss);
    assert_eq!(fixture.pop_paths(RETRY_DELAY - SECOND), [""; 0]);
    assert_eq!(fixture.pop_paths(RETRY_DELAY), ["/a"]);
}

#[test]
fn retry_after_a_disconnect_keeps_its_position_and_blocks_others_for_one_second() {
    let fixture = Fixture::new();
    fixture.push_set("/a");
    fixture.push_set("/b");
    fixture.fail_first(ErrorKind::ConnectionLoss);
    assert_eq!(fixture.pop_paths(SECOND / 2), [""; 0]);
    assert_eq!(fixture.pop_paths(SECOND), ["/a", "/b"]);
}

#[test]
fn throttled_request_does_not_block_unrelated_requests() {
    let fixture = Fixture::new();
    fixture.push_set("/a");
    fixture.push_set("/b");
    fixture.fail_first(ErrorKind::Throttled);
    assert_eq!(fixture.pop_paths(SECOND), ["/b"]);
    assert_eq!(fixture.pop_paths(RETRY_DELAY), ["/a"]);
}

#[test]
fn background_delete_blocks_the_queue_from_the_first_related_write() {
    let fixture = Fixture::new();
    let delete = PendingWriteGuard::begin(&fixture.queue, WriteClass::DetachedDelete, None);
    delete.register_delete(&parse_path("/a"), WriteSequence::START);
    for path in ["/b", "/a/child", "/c"] {
        fixture.push_set(path);
    }
    assert_eq!(fixture.pop_paths(SECOND), ["/b"]);
    drop(delete);
    assert_eq!(fixture.pop_paths(SECOND), ["/a/child", "/c"]);
}
