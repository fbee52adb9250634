//! Events and views as short text, to compare with what a test expects.

use std::panic::Location;

use tokio::sync::mpsc;
use tokio::time::timeout;
use zk_recipes::{Cache, CacheEvent, CacheListener, Snapshot, Znode, listener_fn};

use crate::wait::{TEST_TIMEOUT, with_timeout};

fn describe_node(node: &Znode) -> String {
    let data = node.data().map(|data| format!("={}", String::from_utf8_lossy(data)));
    format!("{}{}", node.path(), data.unwrap_or_default())
}

/// `+/a=1`, `~/a=2` and `-/a=2` for an add, an update and a removal, `!/a` for a bad value, and otherwise the name.
pub fn describe(event: &CacheEvent) -> String {
    match event {
        CacheEvent::ChildAdded { node, .. } => format!("+{}", describe_node(node)),
        CacheEvent::ChildUpdated { new, .. } => format!("~{}", describe_node(new)),
        CacheEvent::ChildRemoved { node, .. } => format!("-{}", describe_node(node)),
        CacheEvent::ChildInvalid { problem, .. } => format!("!{}", problem.path()),
        other => other.name().trim_start_matches("CONNECTION_").to_owned(),
    }
}

/// `/a=1 /a/b=2`
pub fn format_snapshot(snapshot: &Snapshot) -> String {
    snapshot.iter().map(describe_node).collect::<Vec<_>>().join(" ")
}

/// Records the events that a listener receives. A failed wait reports its caller's file and line.
#[derive(Debug)]
pub struct EventRecorder {
    events: mpsc::UnboundedReceiver<CacheEvent>,
}

impl EventRecorder {
    /// Returns a listener, and the recorder of its events.
    pub fn listener() -> (impl CacheListener, Self) {
        let (sender, events) = mpsc::unbounded_channel();
        (listener_fn(move |event| drop(sender.send(event))), Self { events })
    }

    /// Adds a listener to `cache`.
    pub fn from(cache: &Cache) -> Self {
        let (listener, recorder) = Self::listener();
        cache.add_listener(listener);
        recorder
    }

    /// Adds a listener to `cache`, and skips the events of the initial load.
    #[track_caller]
    pub fn after_load(cache: &Cache) -> impl Future<Output = Self> {
        let caller = Location::caller();
        async move {
            let mut recorder = Self::from(cache);
            recorder.collect_until(caller, "INITIALIZED").await;
            recorder
        }
    }

    /// Returns the next event, or `None` once the listener has been dropped.
    #[track_caller]
    #[allow(
        clippy::should_implement_trait,
        reason = "it returns a future, unlike `Iterator::next`"
    )]
    pub fn next(&mut self) -> impl Future<Output = Option<CacheEvent>> {
        with_timeout(self.events.recv())
    }

    /// Asserts that the next events are exactly the space-separated `events`, in this order.
    #[track_caller]
    pub fn expect(&mut self, events: &str) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            for (index, expected) in events.split_whitespace().enumerate() {
                let found = self.receive(caller, expected).await;
                assert!(
                    found == expected,
                    "{caller}: expected `{expected}` as event {index} of `{events}`, found `{found}`"
                );
            }
        }
    }

    /// Waits for the event `last`, and returns the events before it.
    #[track_caller]
    pub fn until(&mut self, last: &str) -> impl Future<Output = Vec<String>> {
        self.collect_until(Location::caller(), last)
    }

    async fn collect_until(&mut self, caller: &Location<'_>, last: &str) -> Vec<String> {
        let mut events = Vec::new();
        loop {
            match self.receive(caller, last).await {
                event if event == last => return events,
                event => events.push(event),
            }
        }
    }

    /// Returns the description of the next event. `expected` is only for the panic message.
    async fn receive(&mut self, caller: &Location<'_>, expected: &str) -> String {
        match timeout(TEST_TIMEOUT, self.events.recv()).await {
            Ok(Some(event)) => describe(&event),
            Ok(None) => panic!("{caller}: expected `{expected}`, but the listener was dropped"),
            Err(_) => panic!("{caller}: expected `{expected}`, found no event in {TEST_TIMEOUT:?}"),
        }
    }
}
