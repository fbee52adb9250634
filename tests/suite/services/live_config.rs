//! Live configuration.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::client::retries::lose_reply;

#[derive(Debug, Deserialize, Serialize)]
struct Limits {
    n: u32,
    #[serde(default)]
    name: String,
}

fn limits(client: &Client) -> LiveConfigBuilder<Limits> {
    LiveConfig::builder(client, "/c")
        .validate(|l: &Limits| if l.n < 1000 { Ok(()) } else { Err("n is too large") })
}

/// Pulsar 351
#[tokio::test]
async fn bad_config_is_reported_the_last_good_value_stays_and_a_repair_applies() {
    let context = TestContext::new().await;
    assert_eq!(
        limits(&context.client).start().await.unwrap_err().error().kind(),
        ErrorKind::NoNode
    );
    context.put("/c={").await;
    let failed = limits(&context.client).start().await.unwrap_err();
    assert_eq!(
        failed.to_string(),
        "cannot decode \"/c\": EOF while parsing an object at line 1 column 1"
    );
    context.put(r#"/c={"n":1}"#).await;
    let mut config = with_timeout(failed.repaired()).await.unwrap();

    for (data, cause) in [
        (&br#"{"n":1000}"#[..], "n is too large"),
        (br#"{"m":1}"#, "missing field `n`"),
        (br#"{"n":"hunter2"}"#, "\"/c\": expected u32 at line 1"),
        (b"", "expected JSON, but the data is empty"),
        (b"\x1f\x8b\x08\0", "`compressed`"),
        (b"\xff\xfe{\0}\0", "not UTF-8"),
    ] {
        context.admin.set("/c", data).await.unwrap();
        let status = with_timeout(config.status_changed()).await.unwrap();
        assert!(status.rejection().unwrap().to_string().contains(cause), "{status:?}");
    }
    context.admin.delete("/c").await.unwrap();
    assert_eq!(
        with_timeout(config.status_changed()).await.unwrap().rejection().unwrap().kind(),
        ErrorKind::NoNode
    );
    assert_eq!(config.get().n, 1);

    context
        .admin
        .create("/c", "\u{feff}{\r\n \"n\": 2,\r\n \"name\": \"größe 日本\"\r\n}\r\n")
        .await
        .unwrap();
    assert_eq!(with_timeout(config.changed()).await.unwrap().name, "größe 日本");
    assert!(config.status().is_current());
}

#[tokio::test]
async fn an_outage_makes_it_stale_and_is_no_change() {
    let context = TestContext::new().await;
    context.put(r#"/c={"n":1}"#).await;
    let mut config = limits(&context.client).start().await.unwrap();
    context.expire().await;
    assert!(with_timeout(config.status_changed()).await.unwrap().stale_since().is_some());
    context.heal().await;
    assert!(with_timeout(config.status_changed()).await.unwrap().is_current());
    let (changed, ()) = tokio::join!(with_timeout(config.changed()), context.put(r#"/c={"n":2}"#));
    assert_eq!(changed.unwrap().n, 2);
    config.close().await;
    assert!(config.status().is_closed() && !config.status().is_current() && config.get().n == 2);
    assert_eq!(expect_error(config.changed()).await.0, ErrorKind::Closed);
}

#[tokio::test]
async fn concurrent_updates_lose_nothing_and_an_invalid_one_is_not_written() {
    let context = TestContext::new().await;
    context.admin.create("/c", r#"{"n":0}"#).compressed().await.unwrap();
    let config = limits(&context.client).compressed(true).start().await.unwrap();
    try_join_all((0..20).map(|_| config.update(|old| Limits { n: old.n + 1, ..old })))
        .await
        .unwrap();
    assert_eq!(config.get().n, 20);
    assert_eq!(
        expect_error(config.update(|old| Limits { n: 1000, ..old })).await,
        (ErrorKind::InvalidData, false)
    );
    assert_eq!(context.admin.get("/c").compressed().await.unwrap().0, br#"{"n":20}"#);
}

#[tokio::test]
async fn an_update_whose_reply_is_lost_does_not_run_again() {
    let context = TestContext::new().await;
    context.put("/c=7").await;
    let parse = |data: &[u8]| String::from_utf8_lossy(data).parse::<u32>();
    let config = LiveConfig::with_decoder(&context.client, "/c", parse).start().await.unwrap();
    let mut runs = 0;
    assert_eq!(expect_error(config.update(|n| n)).await.0, ErrorKind::InvalidArgument);
    let update = config.update_with(
        |n| Ok::<_, String>(n.to_string().into()),
        |n| {
            runs += 1;
            n + 1
        },
    );
    assert_eq!(
        lose_reply(&context, expect_error(update), async {}).await,
        (ErrorKind::BadVersion, true)
    );
    assert_eq!((runs, context.admin.get("/c").await.unwrap().0), (1, b"8".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_of_a_subtree_change_together_and_it_is_stale_while_they_trail() {
    let context = TestContext::new().await;
    context.put("/c").await;
    let keys = || (0..2000).map(|n| format!("/c/{n}"));
    populate(&context.admin, keys(), b"0").await;
    let decode = |snapshot: &Snapshot| {
        let mut values: Vec<_> =
            snapshot.children("/c").map(|node| node.data().unwrap()[0]).collect();
        values.dedup();
        Ok::<_, String>(values)
    };
    let mut config = LiveConfig::from_subtree(&context.client, "/c", decode).start().await.unwrap();
    context.proxy.delay(std::time::Duration::from_millis(100));
    let mut statuses = config.clone();
    for value in [b"1", b"2"] {
        context.admin.transaction(keys().map(|key| Op::set(key, value))).await.unwrap();
    }
    with_timeout(statuses.status_changed()).await.unwrap();
    while *config.get() != b"2" {
        assert_eq!(with_timeout(config.changed()).await.unwrap().len(), 1);
    }
    assert!(config.status().is_current());

    context.admin.set_acl("/c/7", [Acl::anyone(Permissions::ADMIN)]).await.unwrap();
    context.cut().await;
    context.heal().await;
    wait_until(async || {
        config.status().rejection().is_some_and(|error| error.path() == Some("/c/7"))
    })
    .await;
}

#[tokio::test]
async fn a_decoders_panic_is_a_rejection() {
    let context = TestContext::new().await;
    context.put("/c").await;
    let config = LiveConfig::with_decoder(&context.client, "/c", |data| Ok::<_, String>(data[0]));
    assert!(config.start().await.unwrap_err().to_string().contains("panicked"));
}
