//! Four programs that would each leave a log that no server can read.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::*;

async fn a_put_that_grows_with_its_acls(servers: &mut Servers) {
    let client = servers.creator().await;
    let queue = Queue::new(&client, "/q").unwrap();
    let error = queue.put_many(vec!["x"; 20_000]).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::TooLarge && error.to_string().contains("creator ACL"),
        "{error}"
    );
    queue.put_many(vec!["x"; 5000]).await.unwrap();
    assert_eq!(count_children(&servers.restart(client).await, "/q").await, 5000);
}

async fn many_idle_handles(servers: &mut Servers) {
    let client = servers.creator().await;
    let paths: Vec<_> = (0..25_000).map(|n| format!("/tenants/customer-{n}/orders")).collect();
    let count = async |path| {
        let counter = Counter::new(&client, path)?;
        counter.add(1).await.map(|_| counter)
    };
    let _counters: Vec<_> =
        stream::iter(&paths).map(count).buffer_unordered(500).try_collect().await.unwrap();
    // A namespace for each keeps them from sharing receipts.
    let pass = async |n: u32| {
        let queue = Queue::new(&client.namespaced(format!("queues/{n}"))?, "/jobs")?;
        queue.put_many(["taken", "left"]).await?;
        queue.take().await.map(|_| queue)
    };
    let _queues: Vec<_> =
        stream::iter(0..1500).map(pass).buffer_unordered(500).try_collect().await.unwrap();
    wait_until(async || servers.ephemerals().await <= 32).await;

    let client = servers.restart(client).await;
    let counts = client.get_many(&paths).await.unwrap();
    assert!(counts.into_iter().all(|node| node.unwrap().0 == 1_i64.to_be_bytes()));
    assert_eq!(count_children(&client, "/queues/1499/jobs").await, 1);
}

async fn long_ephemeral_paths(servers: &mut Servers) {
    let client = servers.creator().await;
    client.create("/kept", "").await.unwrap();
    let create = |n: u32| client.create(long(&n.to_string(), 1024), "").ephemeral().into_future();
    let outcomes = with_timeout(join_all((0..3000).map(create))).await;
    let created = outcomes.iter().take_while(|outcome| outcome.is_ok()).count();
    assert_eq!(created, if logs_ephemerals().await { 2039 } else { 3000 });
    for error in outcomes[created..].iter().map(|outcome| outcome.as_ref().unwrap_err()) {
        let names_the_way_out = error.to_string().contains("limit of 2097102; delete some");
        assert!(error.kind() == ErrorKind::TooLarge && names_the_way_out, "{error}");
    }
    assert!(servers.restart(client).await.exists("/kept").await.unwrap().is_some());
}

async fn shards_that_come_back_within_their_grace_period(servers: &mut Servers) {
    let client = servers.creator().await;
    let second = servers.creator().await;
    let path = long("job", 136);
    let refused =
        with_timeout(Shards::builder(&client, &path, 10_000).run(async |_| pending().await)).await;
    assert!(refused.unwrap_err().to_string().contains("a shorter path"));

    let count = find_max_shard_count(&client, &path).await;
    let members = format!("{path}/members");
    let [started, revoked] = [(); 2].map(|()| AtomicUsize::new(0));
    let first =
        Shards::builder(&client, &path, count).grace_period(3600 * SECOND).run(async |shard| {
            started.fetch_add(1, Relaxed);
            shard.revoked().await;
            revoked.fetch_add(1, Relaxed);
            pending().await
        });
    let churn = async {
        wait_for_count(count, || started.load(Relaxed)).await;
        let stop = wait_for_count(count / 2, || revoked.load(Relaxed));
        let _ = Shards::builder(&second, &path, count).run(async |_| {}).until(stop).await;
        let _ = second.close().await;
        wait_until(async || {
            client.get(&members).await.unwrap().0.split(|b| *b == b'\n').count() == 3
        })
        .await;
        // Nothing marks that the first member has followed that plan.
        assert_pending(&mut pending::<()>()).await;
        client.sync().await.unwrap();
        wait_until(async || servers.ephemerals().await == count + 1).await;
        let _ = client.close().await;
    };
    tokio::select! { biased; () = churn => {}, Err(error) = first => assert_eq!(error.kind(), ErrorKind::Closed) }
    assert!(servers.restart(client).await.exists(&members).await.unwrap().is_some());
}

/// Runs a case on one server, and on three.
macro_rules! on_one_and_three {
    ($case:ident: $one:ident, $three:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        async fn $one() {
            $case(&mut Servers::one().await).await;
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn $three() {
            $case(&mut Servers::Three(TestCluster::start().await.unwrap())).await;
        }
    };
}

on_one_and_three!(a_put_that_grows_with_its_acls:
    line_10_a_put_that_grows_too_much_is_refused_on_new_servers,
    line_10_three_outlast_a_put_that_grows_too_much_on_new_servers);
on_one_and_three!(many_idle_handles:
    line_10_idle_handles_share_a_few_receipts,
    line_10_three_servers_outlast_many_idle_handles);
on_one_and_three!(long_ephemeral_paths:
    line_10_ephemeral_paths_past_the_limit_are_refused,
    line_10_three_servers_outlast_long_ephemeral_paths);
on_one_and_three!(shards_that_come_back_within_their_grace_period:
    line_10_a_shard_has_one_node_however_members_come_and_go,
    line_10_three_servers_outlast_the_most_shards);
