//! The account of a session's ephemeral paths.

use futures_util::future::{join_all, try_join_all};
use zk_recipes::ErrorKind::TooLarge;

use super::*;
use crate::client::operations::expect_error;

/// Creates nodes with paths of 10 KB until one is refused, and returns their paths.
async fn fill(client: &Client, name: &str, most: usize) -> Vec<ZPath> {
    let create = |_| client.create_sequential(long(name, 10_000), "").ephemeral().into_future();
    let created = with_timeout(join_all((0..most).map(create))).await;
    assert!(created.iter().filter_map(|c| c.as_ref().err()).all(|error| error.kind() == TooLarge));
    created.into_iter().flatten().map(|created| created.path().clone()).collect()
}

#[tokio::test]
async fn line_10_the_account_follows_deletes_by_anyone_disconnects_and_new_sessions() {
    if !logs_ephemerals().await {
        return assert_eq!(fill(&TestContext::new().await.client, "a", 300).await.len(), 300);
    }
    let context = TestContext::with_options(|client| client.max_request_size(100_000)).await;
    let client = &context.client;
    let one_more = || context.client.create(long("more", 10_000), "").ephemeral();
    let paths = fill(client, "a", 30).await;
    assert_eq!(paths.len(), 19);
    let in_transaction = client.transaction([Op::create(long("more", 10_000), "").ephemeral()]);
    assert_eq!(expect_error(in_transaction).await, (TooLarge, false));
    assert_eq!(
        expect_error(Lock::new(client, long("lock", 10_000)).unwrap().acquire()).await,
        (TooLarge, false)
    );
    // Other writes go on, and so does a small node.
    client.create(long("persistent", 10_000), "").await.unwrap();
    client.create("/small", "").ephemeral().await.unwrap();

    context.cut().await;
    context.heal().await;
    assert_eq!(expect_error(one_more()).await, (TooLarge, false));
    context.admin.delete(&paths[0]).await.unwrap();
    context.proxy.throttle_next(2);
    // A create whose reply is lost counts too.
    context.run_losing_reply(one_more().into_future()).await.unwrap();
    assert_eq!(fill(client, "b", 3).await.len(), 0);

    // A pipelined delete makes room for the create behind it.
    let replace = |path: &ZPath| {
        let delete = client.delete(path);
        let create = client.create(path, "").ephemeral();
        async { tokio::try_join!(biased; delete.into_future(), create.into_future()) }
    };
    try_join_all(paths[1..].iter().map(replace)).await.unwrap();
    context.expire().await;
    context.heal().await;
    assert_eq!(fill(client, "c", 30).await.len(), 19);
}

#[tokio::test]
async fn line_10_the_limit_follows_the_size_of_a_request_to_the_last_byte() {
    for max_buffer in [(1 << 20) - 1, 3 << 20] {
        let server = TestServer::builder().jvm_option(format!("-Djute.maxbuffer={max_buffer}"));
        let mut servers = Servers::One(server.start().await.unwrap());
        let client =
            builder(&servers.hosts()).max_request_size(max_buffer).connect().await.unwrap();
        let count = fill(&client, "a", 700).await.len();
        assert_eq!(count, if logs_ephemerals().await { 2 * max_buffer / 10_014 } else { 700 });
        let last = async |bytes: usize| client.create(long("b", bytes + 2), "").ephemeral().await;
        let rest =
            largest(10_014, async |bytes| client.delete(last(bytes).await?.path()).await).await;
        last(rest).await.unwrap();
        servers.restart(client).await;
    }
}
