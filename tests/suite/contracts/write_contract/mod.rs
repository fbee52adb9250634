//! The lines of the write contract. Each test is named by its line.

mod barriers;
mod lost_replies;
mod order;
mod releases;
mod updates;
mod versions;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, maybe_done};
use zk_recipes_tests::*;

const SECOND: Duration = Duration::from_secs(1);

/// Polls a call once, which begins it.
fn begin<'a, T: Send + 'a>(
    call: impl IntoFuture<Output = T, IntoFuture: Send + 'a>,
) -> BoxFuture<'a, T> {
    let mut call = Box::pin(maybe_done(call.into_future()));
    (&mut call).now_or_never();
    async move {
        (&mut call).await;
        call.as_mut().take_output().unwrap()
    }
    .boxed()
}

/// Begins requests, and breaks the connection when `count` are on their way. They never arrive.
async fn lose_requests<T>(context: &TestContext, count: usize, requests: impl FnOnce() -> T) -> T {
    context.proxy.hold_requests();
    let begun = requests();
    wait_until(async || context.client.stats().requests_in_flight() >= count).await;
    context.cut().await;
    begun
}

async fn text(context: &TestContext, path: &str) -> String {
    String::from_utf8(context.admin.get(path).await.unwrap().0).unwrap()
}

async fn version(context: &TestContext, path: &str) -> i32 {
    context.admin.exists(path).await.unwrap().unwrap().version()
}

async fn names(context: &TestContext, path: &str) -> Vec<String> {
    context.admin.children(path).await.unwrap()
}
