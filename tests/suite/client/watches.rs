//! Watches through outages, and beside caches. `watch_table` checks which changes fire them.

use std::time::Duration;

use zk_recipes::WatchEventKind::*;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::caches::contract::tree;
use crate::client::operations::expect_error;

pub(crate) async fn expect(stream: &mut WatchStream, events: &[(WatchEventKind, &str)]) {
    for (kind, path) in events {
        assert_eq!(
            with_timeout(stream.next()).await,
            Some(WatchEvent::new(*kind, ZPath::new(path).unwrap()))
        );
    }
}

#[tokio::test]
async fn a_one_shot_fires_for_a_write_during_a_disconnect_and_not_for_the_disconnect() {
    let context = TestContext::new().await;
    context.put("/set /recreated /same /parent").await;
    let watch = async |path: &str| context.client.get(path).watch().await.unwrap().2;
    let set = watch("/set").await;
    let recreated = watch("/recreated").await;
    let mut same = watch("/same").await;
    let (_, children) = context.client.children("/parent").watch().await.unwrap();
    context.cut().await;
    context.put("/set /parent/x").await;
    context.commit("-/recreated +/recreated").await;
    context.heal().await;
    for (watcher, kind) in [(set, DataChanged), (recreated, Deleted), (children, ChildrenChanged)] {
        assert_eq!(with_timeout(watcher).await.unwrap().kind(), kind);
    }
    tokio::time::timeout(Duration::from_millis(200), &mut same).await.unwrap_err();
    context.expire().await;
    context.heal().await;
    assert_eq!(expect_error(same).await, (ErrorKind::SessionExpired, false));
}

#[tokio::test]
async fn a_one_shot_never_fires_for_a_write_that_its_read_saw() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let (_cache, _) = tree(&context, "/a").await;
    context.proxy.hold_replies();
    context.put("/a=earlier").await;
    let (read, ()) =
        tokio::join!(context.client.get("/a").watch(), async { context.proxy.release() });
    let (data, _, mut watcher) = read.unwrap();
    assert_eq!(data, b"earlier");
    tokio::time::timeout(Duration::from_millis(200), &mut watcher).await.unwrap_err();
    context.admin.delete("/a").await.unwrap();
    assert_eq!(with_timeout(watcher).await.unwrap().kind(), Deleted);
}

#[tokio::test]
async fn one_shots_on_a_caches_paths_do_not_disturb_it() {
    let context = TestContext::new().await;
    context.put("/a/x").await;
    let (_cache, mut recorder) = tree(&context, "/a").await;
    for round in 0..4 {
        let fired = context.client.exists("/a").watch().await.unwrap().1;
        let _dropped =
            (context.client.children("/a").watch().await, context.client.get("/a/x").watch().await);
        context.put(&format!("/a={round}")).await;
        with_timeout(fired).await.unwrap();
        recorder.expect(&format!("~/a={round}")).await;
        context.put(&format!("/a/x={round}")).await;
        recorder.expect(&format!("~/a/x={round}")).await;
    }
}

#[tokio::test]
async fn streams_survive_outages_and_say_what_they_may_have_missed_from_3_6() {
    let context = TestContext::with_options(|client| client.one_shot_watches(false)).await;
    let mut plain = context.client.watch("/a").await.unwrap();
    let mut recursive = context.client.watch("/a").recursive().await.unwrap();
    let mut of_session = context.client.session().await.unwrap().watch("/other").await.unwrap();
    context.admin.ensure_path("/a/x/y").await.unwrap();
    context.put("/a/x=1 /a=1").await;
    expect(&mut plain, &[(Created, "/a"), (ChildrenChanged, "/a"), (DataChanged, "/a")]).await;
    let all = [
        (Created, "/a"),
        (Created, "/a/x"),
        (Created, "/a/x/y"),
        (DataChanged, "/a/x"),
        (DataChanged, "/a"),
    ];
    expect(&mut recursive, &all).await;

    context.expire().await;
    context.admin.delete("/a/x").recursive().await.unwrap();
    context.heal().await;
    assert_eq!(with_timeout(of_session.next()).await, None);
    for stream in [&mut plain, &mut recursive] {
        expect(stream, &[(Missed, "/a")]).await;
    }
    context.admin.delete("/a").await.unwrap();
    for stream in [&mut plain, &mut recursive] {
        expect(stream, &[(Deleted, "/a")]).await;
    }
    context.client.close().await.unwrap();
    assert_eq!(with_timeout(plain.next()).await, None);
}

#[tokio::test]
async fn waiting_until_absent_outlasts_writes_and_a_disconnect_and_ends_with_the_node_or_the_session()
 {
    let context = TestContext::new().await;
    context.put("/a /b /c").await;
    with_timeout(context.client.wait_until_absent("/never")).await.unwrap();
    let session = context.client.session().await.unwrap();
    let [a, b, c] = ["/a", "/b", "/c"].map(|path| {
        let session = session.clone();
        tokio::spawn(async move { session.wait_until_absent(path).await })
    });
    context.put("/a /b /c /c/x").await;
    context.commit("-/c/x -/a").await;
    with_timeout(a).await.unwrap().unwrap();
    context.cut().await;
    context.commit("-/b").await;
    context.heal().await;
    with_timeout(b).await.unwrap().unwrap();
    context.expire().await;
    context.heal().await;
    assert_eq!(with_timeout(c).await.unwrap().unwrap_err().kind(), ErrorKind::SessionExpired);
    assert_eq!(
        expect_error(context.client.wait_until_absent("a")).await.0,
        ErrorKind::InvalidArgument
    );
}

#[tokio::test]
async fn a_wait_for_absence_ends_if_the_node_was_replaced_during_an_outage() {
    let context = TestContext::new().await;
    context.put("/a").await;
    let mut absent = Box::pin(context.client.wait_until_absent("/a"));
    wait_until(async || {
        assert_pending(&mut absent).await;
        context.client.stats().watches() == 1
    })
    .await;
    assert_pending(&mut absent).await;
    context.cut().await;
    context.admin.delete("/a").await.unwrap();
    context.put("/a").await;
    context.heal().await;
    with_timeout(absent).await.unwrap();
}
