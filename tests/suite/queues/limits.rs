//! The queue on a server that refuses: permissions, quotas and sequence numbers.

use futures_util::future::join_all;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::client::retries::lose_reply;

/// misk 746
#[tokio::test]
async fn permissions_on_the_queues_own_node_are_enough() {
    let context = TestContext::new().await;
    let (owner, _proxy) = context.connect_another(|client| client.digest_auth("owner", "x")).await;
    owner.create("/p", "").acl([Acl::creator(Permissions::ALL)]).await.unwrap();
    owner.create("/p/q", "").await.unwrap();
    let [confined, privileged] = [&context.client, &owner].map(|c| Queue::new(c, "/p/q").unwrap());
    confined.put_many(["1", "2", "3", "4", "5"]).await.unwrap();
    assert_eq!(confined.poll().await.unwrap().unwrap(), b"1");
    let held = [privileged.receive().await, confined.receive().await, privileged.receive().await];
    assert!(held.iter().map(|delivery| delivery.as_ref().unwrap().data()).eq([b"2", b"3", b"4"]));
    confined.receive().await.unwrap().ack().await.unwrap();

    let queue = Queue::new(&context.client, "/p/q").unwrap();
    queue.put("6").await.unwrap();
    let doubt = lose_reply(&context, expect_error(queue.put("7")), async {}).await;
    assert_eq!(doubt, (ErrorKind::ConnectionLoss, true));
}

#[tokio::test]
async fn an_item_that_cannot_be_written_is_still_delivered() {
    let context = TestContext::new().await;
    context.put("/q").await;
    context
        .admin
        .create("/q/qn-0000000000", "1")
        .acl([Acl::anyone(Permissions::READ)])
        .await
        .unwrap();
    with_timeout(Queue::new(&context.client, "/q").unwrap().receive())
        .await
        .unwrap()
        .ack()
        .await
        .unwrap();
    assert!(context.admin.children("/q").await.unwrap().is_empty());
}

/// kazoo 721
#[tokio::test]
async fn a_queue_whose_quota_is_full_can_be_drained() {
    let server =
        TestServer::builder().jvm_option("-Dzookeeper.enforceQuota=true").start().await.unwrap();
    let client = builder(server.connect_string()).connect().await.unwrap();
    for number in 0..3 {
        client
            .create(format!("/p/q/qn-{number:010}"), number.to_string())
            .with_parents()
            .await
            .unwrap();
    }
    for (name, data) in
        [("limits", "count=-1,bytes=-1=;countHardLimit=3"), ("stats", "count=0,bytes=0")]
    {
        client
            .create(format!("/zookeeper/quota/p/zookeeper_{name}"), data)
            .with_parents()
            .await
            .unwrap();
    }
    let queue = Queue::new(&client, "/p/q").unwrap();
    // Older servers only log a warning.
    if server.version().await.unwrap() >= (3, 7) {
        assert_eq!(expect_error(client.create("/p/more", "")).await.0, ErrorKind::QuotaExceeded);
        assert_eq!(expect_error(queue.receive()).await, (ErrorKind::QuotaExceeded, false));
    }
    assert_eq!(queue.take().await.unwrap(), b"0");
    let outside =
        Queue::builder(&client, "/p/q").claims_at("/c").receipts_at("/r").build().unwrap();
    let delivery = outside.receive().await.unwrap();
    assert_eq!(client.children("/c").await.unwrap(), [delivery.path().name()]);
    delivery.ack().await.unwrap();
    assert_eq!(outside.take().await.unwrap(), b"2");
    assert_eq!(client.children("/r").await.unwrap().len(), 1);
}

/// A server's snapshot in which `/q` has had so many children.
fn snapshot(children: i32) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as i32).to_be_bytes(), text.as_bytes()].concat();
    // The magic, the version, the database's id, and no sessions or ACLs.
    let mut bytes = [&b"ZKSN"[..], &2i32.to_be_bytes(), &[255; 8], &[0; 8]].concat();
    for (path, cversion) in [("", 0), ("/zookeeper", 0), ("/zookeeper/quota", 0), ("/q", children)]
    {
        // No data, the open ACL, and a stat of zeros around the `cversion`.
        bytes.extend(
            [&text(path)[..], &[0; 4], &[255; 8], &[0; 36], &cversion.to_be_bytes(), &[0; 20]]
                .concat(),
        );
    }
    bytes.extend(text("/"));
    let adler = |(a, b): (u64, u64), byte: &u8| {
        ((a + u64::from(*byte)) % 65521, (b + a + u64::from(*byte)) % 65521)
    };
    let (a, b) = bytes.iter().fold((1, 0), adler);
    [&bytes[..], &(b << 16 | a).to_be_bytes(), &text("/")].concat()
}

/// kazoo 730, go-zookeeper 65
#[tokio::test]
async fn when_sequence_numbers_run_out_each_put_is_delivered_or_says_why() {
    let data = tempfile::tempdir().unwrap();
    std::fs::create_dir(data.path().join("version-2")).unwrap();
    std::fs::write(data.path().join("version-2/snapshot.0"), snapshot(2_147_483_645)).unwrap();
    let server =
        TestServer::builder().config("dataDir", data.path().display()).start().await.unwrap();
    let client = builder(server.connect_string()).connect().await.unwrap();
    let queue = Queue::new(&client, "/q").unwrap();
    let mut accepted = Vec::new();
    for (number, put) in join_all((0..12u8).map(|n| queue.put([n]))).await.into_iter().enumerate() {
        match put {
            Ok(()) => accepted.push(number as u8),
            Err(error) => {
                assert!(error.to_string().contains("used up") && !error.may_have_applied())
            }
        }
    }
    let mut delivered = Vec::new();
    while with_timeout(queue.peek()).await.unwrap().is_some() {
        delivered.extend(with_timeout(queue.take()).await.unwrap());
    }
    delivered.sort();
    assert!(delivered == accepted && accepted.len() >= 3, "{delivered:?} of {accepted:?}");
    assert!(queue.put("").await.unwrap_err().to_string().contains("used up"));
    client.delete("/q").await.unwrap();
    queue.put("again").await.unwrap();
    assert_eq!(queue.take().await.unwrap(), b"again");
}

#[tokio::test]
async fn options_that_cannot_work_are_refused() {
    let context = TestContext::new().await;
    let queue = || Queue::builder(&context.client, "/q");
    for bad in [
        queue().claims_at("/q"),
        queue().dead_letter("/q", 1),
        queue().dead_letter("/d", 0),
        queue().receipts_at("r"),
    ] {
        assert_eq!(bad.build().unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}
