//! The internal behaviour of `zookeeper-client` that the transport relies on, with one test each.
//!
//! A failure here, after an update of that crate, names the assumption that no longer holds.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;
use zookeeper_client as zk;

#[derive(Default)]
struct TaskCollector(Mutex<Vec<BoxFuture<'static, ()>>>);

impl spawns_core::Spawn for TaskCollector {
    fn spawn(&self, task: spawns_core::Task) {
        self.0.lock().unwrap().push(Pin::from(task.future));
    }
}

/// A raw client whose task runs only during [`drive`](Self::drive).
struct RawClient {
    client: zk::Client,
    tasks: Vec<BoxFuture<'static, ()>>,
}

impl RawClient {
    async fn connect(address: &str, connector: zk::Connector) -> Self {
        let collector = TaskCollector::default();
        let connector = connector.with_fail_eagerly().with_session_timeout(Duration::from_secs(30));
        let mut connect = pin!(connector.connect(address));
        let client = poll_fn(|cx| {
            let _scope = spawns_core::enter(&collector);
            connect.as_mut().poll(cx)
        });
        let client = with_timeout(client).await.unwrap();
        Self { client, tasks: collector.0.into_inner().unwrap() }
    }

    async fn drive<T>(&mut self, operation: impl Future<Output = T>) -> T {
        drive_task(&mut self.tasks[0], operation).await
    }
}

async fn drive_task<T>(task: &mut BoxFuture<'static, ()>, operation: impl Future<Output = T>) -> T {
    let mut operation = pin!(operation);
    with_timeout(poll_fn(|cx| {
        let _ = task.poll_unpin(cx);
        operation.as_mut().poll(cx)
    }))
    .await
}

fn get_address(context: &TestContext) -> String {
    format!("{}{}", context.proxy.connect_string(), context.admin.namespace())
}

async fn start() -> (TestContext, RawClient, zk::Client) {
    let context = TestContext::on_real_server(|client| client).await;
    context.client.close().await.unwrap();
    let raw = RawClient::connect(&get_address(&context), zk::Client::connector()).await;
    let client = raw.client.clone();
    (context, raw, client)
}

#[tokio::test]
async fn connect_spawns_exactly_one_task_which_does_all_io() {
    let (context, mut raw, client) = start().await;
    assert_eq!(raw.tasks.len(), 1);
    let requests_before = context.proxy.traffic().requests();

    let mut request = pin!(client.check_stat("/"));
    assert_pending(&mut request).await;
    assert_eq!(context.proxy.traffic().requests(), requests_before);
    assert!(raw.drive(request).await.unwrap().is_some());
}

#[tokio::test]
async fn requests_are_queued_in_order_when_their_futures_are_created() {
    let (context, mut raw, client) = start().await;
    context.put("/a").await;

    let _never_polled = [b"1", b"2"].map(|data| client.set_data("/a", data, None));
    let (data, stat) = raw.drive(client.get_data("/a")).await.unwrap();

    assert_eq!((&data[..], stat.version), (&b"2"[..], 2));
}

#[tokio::test]
async fn task_reports_a_disconnect_and_yields_before_it_resumes_the_session() {
    let server = TestServer::shared().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let relay_first_connection = async {
        let mut client = listener.accept().await?.0;
        copy_bidirectional(&mut client, &mut TcpStream::connect(server.connect_string()).await?)
            .await
    };
    // The end of this `select!` closes the relayed connection.
    let mut raw = tokio::select! {
        raw = RawClient::connect(&address, zk::Client::connector()) => raw,
        result = relay_first_connection => panic!("the relay has ended: {result:?}"),
    };

    let states = raw.client.state_watcher();
    let state = raw.drive(poll_fn(|_| match states.peek_state() {
        zk::SessionState::SyncConnected => Poll::Pending,
        state => Poll::Ready(state),
    }));
    assert_eq!(state.await, zk::SessionState::Disconnected);
    drop(raw);

    // The task may have opened another TCP connection, but must have sent nothing on it.
    let mut marker = TcpStream::connect(&address).await.unwrap();
    write_frame(&mut marker, b"marker").await.unwrap();
    let first_frame = loop {
        if let Ok(frame) = read_frame(&mut listener.accept().await.unwrap().0).await {
            break frame;
        }
    };
    assert_eq!(first_frame, b"marker");
}

#[tokio::test]
async fn dropping_the_task_keeps_the_session_for_another_client() {
    let (context, raw, client) = start().await;
    let options = zk::CreateMode::Ephemeral.with_acls(zk::Acls::anyone_all());
    let session = client.session().clone();
    drop((raw, client));

    let connector = zk::Client::connector().with_server_version(3, 4, 0);
    let mut resumed =
        RawClient::connect(&get_address(&context), connector.with_session(session.clone())).await;
    let client = resumed.client.clone();
    resumed.drive(client.create("/ephemeral", b"", &options)).await.unwrap();

    let owner = context.admin.exists("/ephemeral").await.unwrap().unwrap().ephemeral_owner();
    assert_eq!(owner, Some(session.id().0.into()));
}

#[tokio::test]
async fn dropping_the_last_client_closes_the_session() {
    let (context, RawClient { client: last_client, mut tasks }, client) = start().await;
    let states = client.state_watcher();
    let session = client.session().clone();

    drop((client, last_client));
    with_timeout(tasks.remove(0)).await;

    assert_eq!(states.peek_state(), zk::SessionState::Closed);
    let resume = zk::Client::connector().with_fail_eagerly().with_session(session);
    assert_eq!(resume.connect(&context.hosts).await.unwrap_err(), zk::Error::SessionExpired);
}

#[tokio::test]
async fn notification_is_delivered_before_the_reply_that_follows_it() {
    let (context, mut raw, client) = start().await;
    context.put("/a").await;
    let (_, _, watcher) = raw.drive(client.get_and_watch_data("/a")).await.unwrap();

    raw.drive(client.set_data("/a", b"1", None)).await.unwrap();

    let event = watcher.changed().now_or_never().expect("the notification is behind the reply");
    assert_eq!(event.event_type, zk::EventType::NodeDataChanged);
}

/// The TLS relay uses the requested session timeout as a password.
#[tokio::test]
async fn connect_request_carries_the_session_timeout_unchanged() {
    const TIMEOUT_MILLIS: u32 = i32::MAX as u32 - 1;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let timeout = Duration::from_millis(TIMEOUT_MILLIS.into());
    let connector = zk::Client::connector().with_fail_eagerly().with_session_timeout(timeout);
    let read_request = async { read_frame(&mut listener.accept().await?.0).await };

    let (_, request) =
        with_timeout(async { tokio::join!(connector.connect(&address), read_request) }).await;

    assert_eq!(request.unwrap()[12..16], TIMEOUT_MILLIS.to_be_bytes());
}
