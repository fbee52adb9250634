//! The names, kinds and data of the nodes that recipes store.

use zk_recipes::*;
use zk_recipes_tests::*;

#[tokio::test]
async fn recipes_store_what_the_fixture_says() {
    let context = TestContext::new().await;
    let client = &context.client;
    let queue = Queue::new(client, "/queue/P").unwrap();
    queue.put("data").await.unwrap();
    let _kept = (
        Lock::new(client, "/mutex/P").unwrap().acquire().await,
        ReadWriteLock::new(client, "/read/P").unwrap().read().acquire().await,
        ReadWriteLock::new(client, "/write/P").unwrap().write().acquire().await,
        LeaderLatch::builder(client, "/latch/P").id("id").start().await,
        GroupMember::join(client, "/member/P", "id", "data").await,
        queue.receive().await,
    );
    let mut stored = Vec::new();
    for recipe in ["mutex", "read", "write", "latch", "member", "queue"] {
        for path in read_server_nodes(client, &format!("/{recipe}"))
            .await
            .unwrap()
            .keys()
            .filter(|p| p.depth() == 3)
        {
            let (data, stat) = client.get(path).await.unwrap();
            let mut name = path.name().to_owned();
            if name.starts_with("_c_") {
                assert!(
                    name[3..39]
                        .bytes()
                        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
                );
                name.replace_range(3..39, "UUID");
            }
            let kind = if stat.ephemeral_owner().is_some() { "ephemeral" } else { "persistent" };
            let directory = path.parent().unwrap();
            let data = String::from_utf8(data).unwrap();
            let data = if data.parse::<u64>().is_ok() {
                "NUMBER"
            } else if data.starts_with(&format!("{}@", std::process::id())) {
                "PID@HOST"
            } else {
                &data
            };
            stored.push(format!("{recipe} {}/{name} {kind} {data:?}", directory.name()));
        }
    }
    let fixture =
        include_str!("../../fixtures/node-names.txt").lines().filter(|line| !line.starts_with('#'));
    assert_eq!(stored, fixture.collect::<Vec<_>>());
}

#[tokio::test]
async fn the_further_recipes_store_what_their_fixture_says() {
    let context = TestContext::new().await;
    let client = &context.client;
    let counter = Counter::new(client, "/counter").unwrap();
    counter.add(258).await.unwrap();
    Barrier::new(client, "/barrier").unwrap().raise().await.unwrap();
    let _kept = (
        Semaphore::new(client, "/semaphore", 2).unwrap().data("").acquire().await,
        LeaderLatch::builder(client, "/selector").id("id").selector_layout().start().await,
        DoubleBarrier::new(client, "/double", 1).unwrap().enter().await,
        SharedCount::start(client, "/count", 258).await,
    );
    tokio::spawn(Shards::builder(client, "/job", 1).id("id").run(async |_| {}));
    crate::coordination::locks::wait_for_contender_count(client, "/job/shards/0", 1).await;
    let uuid = regex::Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap();
    let caller = regex::Regex::new(r"\b[0-9a-f]{8}-lease").unwrap();
    let zxid = regex::Regex::new("listed [0-9]+").unwrap();
    let mut stored = Vec::new();
    for path in read_server_nodes(client, "/").await.unwrap().keys() {
        let (data, stat) = client.get(path).await.unwrap();
        let kind = if stat.ephemeral_owner().is_some() { "ephemeral" } else { "persistent" };
        let line = format!("{path} {kind} \"{}\"", data.escape_ascii());
        let line = caller.replace(&line, "CALLER-lease");
        if !data.is_empty() || (stat.num_children() == 0 && path.name() != "locks") {
            stored
                .push(zxid.replace(&uuid.replace_all(&line, "UUID"), "listed NUMBER").into_owned());
        }
    }
    stored.sort();
    assert_eq!(
        stored,
        Vec::from_iter(include_str!("../../fixtures/recipe-nodes.txt").lines().skip(1))
    );
}
