//! What the client logs, and subscribers that misbehave. Each test needs the global subscriber, and
//! so a process of its own.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::Level;
use zk_recipes::ConnectionState::*;
use zk_recipes::*;
use zk_recipes_testkit::{Proxy, TestServer};
use zk_recipes_tests::*;

use super::testkit::is_in_own_process;

/// Runs the test in a child process, unless this is that process.
fn is_parent(test: &str) -> bool {
    !is_in_own_process(&format!("operating::logs::{test}"), &[])
}

#[derive(Clone)]
struct Lines(Arc<dyn Fn(String) + Send + Sync>);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn subscribe(level: Level, on_line: impl Fn(String) + Send + Sync + 'static) {
    let lines = Lines(Arc::new(on_line));
    tracing_subscriber::fmt().with_max_level(level).with_writer(move || lines.clone()).init();
}

async fn recovers_from_disconnects(context: &TestContext) {
    let cache = NodeCache::builder(&context.client, "/a").start().await.unwrap();
    for value in 0..3 {
        context.cut().await;
        context.put(&format!("/a={value}")).await;
        context.heal().await;
        with_timeout(
            cache.wait_until(|snapshot| format_snapshot(snapshot) == format!("/a={value}")),
        )
        .await
        .unwrap();
    }
    with_timeout(context.client.get("/a")).await.unwrap();
    with_timeout(context.client.close()).await.unwrap();
}

#[tokio::test]
async fn line_8_a_subscriber_that_panics_does_not_stop_the_client() {
    if is_parent("line_8_a_subscriber_that_panics_does_not_stop_the_client") {
        return;
    }
    static PANICS: AtomicU32 = AtomicU32::new(0);
    subscribe(Level::TRACE, |line| {
        if std::thread::current().name().is_some_and(|name| name.starts_with("zk-")) {
            PANICS.fetch_add(u32::from(line.contains("WARN")), Ordering::Relaxed);
            panic!("the subscriber is broken");
        }
    });
    recovers_from_disconnects(&TestContext::new().await).await;
    wait_until(async || PANICS.load(Ordering::Relaxed) > 0).await;
}

#[tokio::test]
async fn line_8_a_subscriber_that_blocks_does_not_stop_the_client() {
    if is_parent("line_8_a_subscriber_that_blocks_does_not_stop_the_client") {
        return;
    }
    subscribe(Level::TRACE, |_| {
        while std::thread::current().name().is_some_and(|name| name.starts_with("zk-")) {
            std::thread::park();
        }
    });
    recovers_from_disconnects(&with_timeout(TestContext::new()).await).await;
}

#[tokio::test]
async fn close_waits_for_the_events_that_a_slow_subscriber_has_not_handled() {
    if is_parent("close_waits_for_the_events_that_a_slow_subscriber_has_not_handled") {
        return;
    }
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let server = TestServer::shared().await.unwrap();
    subscribe(Level::INFO, |line| {
        std::thread::sleep(Duration::from_millis(100));
        LINES.lock().unwrap().push(line);
    });
    let client = with_timeout(builder(server.connect_string()).connect()).await.unwrap();
    with_timeout(client.close()).await.unwrap();
    let lines = LINES.lock().unwrap();
    assert!(lines.iter().any(|line| line.contains("session")), "{lines:?}");
}

#[tokio::test]
async fn a_client_that_cannot_connect_or_flaps_warns_once_with_the_causes() {
    if is_parent("a_client_that_cannot_connect_or_flaps_warns_once_with_the_causes") {
        return;
    }
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    subscribe(Level::INFO, |line| LINES.lock().unwrap().push(line));
    let count = |text: &str| LINES.lock().unwrap().iter().filter(|l| l.contains(text)).count();
    let context = TestContext::new().await;
    let refusing = Proxy::start(&context.hosts).await.unwrap().connect_string().to_owned();
    let closing = Proxy::start(&context.hosts).await.unwrap();
    closing.cut();
    let client = builder(&format!("{refusing},{}", closing.connect_string())).build().unwrap();
    wait_until(async || closing.traffic().connections() > 14).await;
    closing.heal();
    wait_for_state(&client, Connected).await;
    // One line for each of the three clients. The last shows that all before it have been written.
    wait_until(async || count(" connected ") == 3).await;
    assert_eq!(count("WARN"), 1, "{LINES:?}");
    assert_eq!((count("Connection refused"), count("the server accepts connections, but")), (1, 1));

    for _ in 0..4 {
        context.cut().await;
        context.heal().await;
    }
    context.expire().await;
    context.heal().await;
    wait_until(async || count("the session is lost") == 1).await;
    assert_eq!(count("the connection is suspended") + count("keeps breaking"), 1, "{LINES:?}");
}
