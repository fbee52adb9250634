//! Caches, reads and writes of values.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use zk_recipes::*;
use zk_recipes_tests::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Broker {
    listeners: Vec<Listener>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Listener {
    port: u16,
}

fn broker(port: u16) -> Broker {
    Broker { listeners: vec![Listener { port }] }
}

async fn expect(events: &mut TypedSubscription<u32>, expected: &str) {
    for expected in expected.split(' ') {
        assert_eq!(describe(&with_timeout(events.next()).await.unwrap().raw()), expected);
    }
}

#[tokio::test]
async fn a_node_is_added_with_its_value_and_removed_without_it_and_hides_no_child() {
    let context = TestContext::new().await;
    context.put("/a/bad=x /a/bad/child=1 /a/good=2").await;
    let cache =
        TreeCache::builder(&context.client, "/a").json::<u32>().max_depth(2).start().await.unwrap();
    let mut events = cache.subscribe();
    expect(&mut events, "!/a/bad +/a/good=2 +/a/bad/child=1 INITIALIZED").await;
    let problems = || cache.snapshot().problems().map(|p| p.path().to_string()).collect::<Vec<_>>();
    assert_eq!((problems(), cache.snapshot().len()), (vec!["/a/bad".to_owned()], 2));

    for (write, event) in [
        ("/a/bad=3", "+/a/bad=3"),
        ("/a/bad=4", "~/a/bad=4"),
        ("/a/bad", "-/a/bad=4"),
        ("/a/good=y", "!/a/good"),
    ] {
        context.put(write).await;
        expect(&mut events, event).await;
    }
    assert_eq!(problems(), ["/a/good"]);
    context.admin.delete("/a/good").await.unwrap();
    context.put("/a/marker=5").await;
    expect(&mut events, "-/a/good=2 +/a/marker=5").await;
    cache.sync().await.unwrap();
    assert!(problems().is_empty() && cache.current().is_none());
    assert_eq!(cache.with_current(|value| value.copied()), None);
    assert_eq!(
        (cache.child("marker").unwrap().value(), cache.snapshot().get("/a/bad/child")),
        (&5, Some(&1))
    );
}

#[tokio::test]
async fn a_json_error_names_the_field_and_does_not_quote_the_data() {
    let context = TestContext::new().await;
    context
        .put(r#"/a/1={"listeners":[{"port":1},{"port":"s3cret"}]} /a/2={} /a/3={"listeners":[]}x"#)
        .await;
    let cache =
        PathChildrenCache::builder(&context.client, "/a").json::<Broker>().start().await.unwrap();
    cache.ready().await.unwrap();
    let mut errors: Vec<_> = cache.snapshot().problems().map(|p| p.error().clone()).collect();
    errors.push(context.client.get("/a/1").json::<Broker>().await.unwrap_err());
    errors.push(context.client.update_json("/a/1", |old: Broker| old).await.unwrap_err());
    let config = LiveConfig::<Broker>::builder(&context.client, "/a/1").start().await;
    errors.push(config.unwrap_err().into());
    let port = ("/a/1", "expected u16 at line 1 column 41, in the field `listeners[1].port`");
    let expected =
        [port, ("/a/2", "missing field `listeners`"), ("/a/3", "trailing"), port, port, port];
    assert_eq!(errors.len(), expected.len());
    for (error, (path, cause)) in errors.iter().zip(expected) {
        assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidData, Some(path)));
        assert!(
            error.to_string().contains(cause) && !error.to_string().contains("s3cret"),
            "{error}"
        );
    }
    let no_data = PathChildrenCache::builder(&context.client, "/a").json::<Broker>().names_only();
    assert_eq!(no_data.start().await.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[tokio::test]
async fn each_version_is_decoded_once_and_a_panic_is_a_problem() {
    let context = TestContext::new().await;
    let calls = Arc::new(AtomicUsize::new(0));
    context.put("/a/1=1 /a/2=panic /a/2/x=2").await;
    let counted = calls.clone();
    let cache = TreeCache::builder(&context.client, "/a").decode(move |node| {
        counted.fetch_add(1, SeqCst);
        assert_ne!(node.data(), Some(&b"panic"[..]), "this decoder panics on purpose");
        Ok::<_, Error>(str::from_utf8(node.data().unwrap()).unwrap().parse::<u32>().ok())
    });
    let cache = cache.start().await.unwrap();
    let mut subscribers: Vec<_> = (0..100).map(|_| cache.subscribe()).collect();
    cache.ready().await.unwrap();
    cache.refresh().await.unwrap();
    context.expire().await;
    context.put("/a/1=3").await;
    context.heal().await;
    for events in &mut subscribers {
        expect(
            events,
            "+/a/1=1 !/a/2 +/a/2/x=2 INITIALIZED SUSPENDED LOST RECONNECTED ~/a/1=3 RESYNCED",
        )
        .await;
    }
    assert_eq!(calls.load(SeqCst), 5);
    assert!(
        cache.snapshot().problems().next().unwrap().to_string().contains("the decoder panicked")
    );
}

#[tokio::test]
async fn slow_decoders_let_other_tasks_run() {
    let context = TestContext::new().await;
    let calls = Arc::new(AtomicUsize::new(0));
    context.put("/a").await;
    populate(&context.admin, (0..600).map(|n| format!("/a/{n}")), b"").await;
    let counted = calls.clone();
    let cache = PathChildrenCache::builder(&context.client, "/a").decode(move |_| {
        std::thread::sleep(Duration::from_millis(2));
        Ok::<_, Error>(Some(counted.fetch_add(1, SeqCst)))
    });
    let _cache = cache.start().await.unwrap();
    let mut max_consecutive = 0;
    let mut before = 0;
    while before < 600 {
        tokio::task::yield_now().await;
        let now = calls.load(SeqCst);
        max_consecutive = max_consecutive.max(now - before);
        before = now;
    }
    assert!(max_consecutive <= 20, "{max_consecutive}");
}

#[tokio::test]
async fn typed_writes_reach_a_typed_cache_by_its_sync() {
    let context = TestContext::new().await;
    context.proxy.delay(Duration::from_millis(20));
    let client = &context.client;
    let (sender, mut recorder) = tokio::sync::mpsc::channel(8);
    let listener = async_typed_listener_fn(move |event: TypedEvent<Broker>| {
        let sender = sender.clone();
        async move {
            sender.send(event.node().map(|node| node.value().listeners[0].port)).await.unwrap()
        }
    });
    let cache = NodeCache::builder(client, "/a/b")
        .json::<Broker>()
        .listener(listener)
        .start()
        .await
        .unwrap();
    assert_eq!(with_timeout(recorder.recv()).await, Some(None));
    client.create_json("/a/b", &broker(1)).with_parents().await.unwrap();
    assert_eq!(with_timeout(recorder.recv()).await, Some(Some(1)));

    let version = cache.current().unwrap().version();
    client.transaction([Op::set_json("/a/b", &broker(2)).version(version)]).await.unwrap();
    let late = client.set_json("/a/b", &broker(3)).version(version).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::BadVersion);
    cache.sync().await.unwrap();
    assert_eq!(cache.current().unwrap().value(), &broker(2));
    cache.with_current(|value| assert_eq!(value, Some(&broker(2))));

    let no_json = std::collections::BTreeMap::from([((1, 2), 3)]);
    let failed = client.set_json("/a/b", &no_json).await.unwrap_err();
    assert_eq!((failed.kind(), failed.may_have_applied()), (ErrorKind::InvalidData, false));
    assert_eq!(client.get("/a/b").json::<Broker>().await.unwrap().0, broker(2));
}

#[tokio::test]
async fn a_hundred_updates_all_count_and_a_lost_reply_never_counts_twice() {
    let context = TestContext::new().await;
    context.put("/n=0").await;
    try_join_all((0..100).map(|_| context.client.update_json("/n", |n: u32| n + 1))).await.unwrap();
    let in_doubt = context.client.update_json("/n", |n: u32| {
        drop(context.proxy.lose_next_reply());
        n + 1
    });
    let healed = async {
        wait_for_state(&context.client, ConnectionState::Suspended).await;
        context.heal().await;
    };
    assert!(tokio::join!(in_doubt, healed).0.unwrap_err().may_have_applied());
    assert_eq!(context.admin.get("/n").json::<u32>().await.unwrap().0, 101);
}
