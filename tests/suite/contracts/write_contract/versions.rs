//! Line 1: a write that follows from a read depends on the version that was read.

use futures_util::future::try_join_all;
use zk_recipes::ErrorKind::*;
use zk_recipes::*;
use zk_recipes_testkit::TestServer;

use super::*;
use crate::client::operations::expect_error;

/// A server's snapshot, in which these nodes are empty and at version -1.
fn snapshot(paths: &[&str]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as i32).to_be_bytes(), text.as_bytes()].concat();
    // The header, no sessions and no ACLs.
    let mut file = [&b"ZKSN"[..], &2_i32.to_be_bytes(), &[0xff; 8], &[0; 8]].concat();
    for path in ["", "/zookeeper", "/zookeeper/quota"].iter().chain(paths) {
        // The path, the data, the open ACL, two zxids and two times, the version, and the rest of the stat.
        file.extend(
            [&text(path)[..], &text(""), &[0xff; 8], &[0; 32], &[0xff; 4], &[0; 24]].concat(),
        );
    }
    file.extend(text("/"));
    let (low, high) = file.iter().fold((1, 0), |(low, high): (u64, u64), byte| {
        let low = (low + u64::from(*byte)) % 65_521;
        (low, (high + low) % 65_521)
    });
    [file, (high << 16 | low).to_be_bytes().into(), text("/")].concat()
}

/// CURATOR-688
#[tokio::test]
async fn line_1_the_version_minus_one_is_a_condition_like_any_other() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("version-2")).unwrap();
    let nodes = snapshot(&["/set", "/delete", "/op", "/guaranteed", "/count", "/same"]);
    std::fs::write(directory.path().join("version-2/snapshot.0"), nodes).unwrap();
    let server =
        TestServer::builder().config("dataDir", directory.path().display()).start().await.unwrap();
    let client = builder(server.connect_string()).connect().await.unwrap();

    assert_eq!(client.set("/set", "1").version(-1).await.unwrap().version(), 0);
    assert_eq!(expect_error(client.set("/set", "2").version(-1)).await, (BadVersion, false));
    assert_eq!(expect_error(client.delete("/set").version(-1)).await, (BadVersion, false));
    assert_eq!(client.get("/set").await.unwrap().0, b"1");
    client.delete("/delete").version(-1).await.unwrap();
    let stat = client.exists("/guaranteed").await.unwrap().unwrap();
    client.delete("/guaranteed").guaranteed(&stat).await.unwrap();

    let ops = [Op::set("/op", "").version(-1), Op::set("/set", "")];
    let error =
        client.transaction(ops.clone().into_iter().chain([Op::check("/none")])).await.unwrap_err();
    assert_eq!((error.kind(), error.failed_op()), (NoNode, Some(2)));
    let results = client.transaction(ops.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|op| op.stat().unwrap().version())), [0, 1]);
    assert_eq!(client.transaction(ops).await.unwrap_err().failed_op(), Some(0));
    assert_eq!(
        expect_error(client.transaction([Op::check("/set").version(-1)])).await,
        (InvalidArgument, false)
    );
    let acl = [Acl::anyone(Permissions::ALL)];
    assert_eq!(
        expect_error(client.set_acl("/set", acl).version(-1)).await,
        (InvalidArgument, false)
    );

    let counters = [(); 2].map(|()| Counter::new(&client, "/count").unwrap());
    let mut sums = try_join_all(counters.iter().map(|counter| counter.add(1))).await.unwrap();
    sums.sort_unstable();
    assert_eq!(sums, [1, 2]);
    assert!(
        SharedValue::start(&client, "/same", "")
            .await
            .unwrap()
            .compare_and_set("", "")
            .await
            .unwrap()
    );
    assert_eq!(
        client
            .children("/")
            .await
            .unwrap()
            .iter()
            .filter(|n| ["delete", "guaranteed"].contains(&&n[..]))
            .count(),
        0
    );
}

#[tokio::test]
async fn line_1_a_guaranteed_delete_expects_the_version_that_it_has_read() {
    let context = TestContext::new().await;
    for (meanwhile, is_left) in [("-/a +/a", true), ("~/a", false)] {
        context.put("/a=1 /a=2").await;
        let stat = context.admin.exists("/a").await.unwrap().unwrap();
        let before = context.proxy.traffic().requests();
        context.proxy.hold_replies();
        let delete = begin(context.client.delete("/a").guaranteed(&stat));
        wait_until(async || context.proxy.traffic().requests() > before).await;
        // This is answered after the server has run the read.
        context.admin.sync().await.unwrap();
        context.commit(meanwhile).await;
        context.proxy.release();
        with_timeout(delete).await.unwrap();
        assert_eq!(context.admin.exists("/a").await.unwrap().is_some(), is_left);
    }
}

#[tokio::test]
async fn line_1_an_ack_spares_an_item_that_was_changed_since_it_was_read() {
    let context = TestContext::new().await;
    let queue = Queue::new(&context.client, "/jobs").unwrap();
    queue.put("typo").await.unwrap();
    let job = queue.receive().await.unwrap();
    context.admin.set(job.path(), "mended").await.unwrap();
    assert_eq!(expect_error(job.ack()).await, (BadVersion, false));
    assert_eq!(with_timeout(queue.receive()).await.unwrap().data(), b"mended");
}

#[tokio::test]
async fn line_1_a_guaranteed_delete_catches_a_node_that_is_set_all_the_time() {
    let context = TestContext::new().await;
    let stat = *context.admin.create("/a", "").await.unwrap().stat();
    context.proxy.delay(SECOND / 20);
    let writer = async {
        while context.admin.set("/a", "").await.is_ok() {
            // This is the writer's pace.
            tokio::time::sleep(SECOND / 200).await;
        }
    };
    tokio::join!(with_timeout(context.client.delete("/a").guaranteed(&stat)), writer).0.unwrap();
}
