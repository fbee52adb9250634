//! Finding out what a server can do, before its connection carries anybody's requests.
//!
//! A server tells its version to no client. It answers a request that it does not know with
//! `Unimplemented` and closes the connection, though the session survives. So each new connection
//! is tried with requests that write nothing. If one is refused, it is opened again for less.

use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use zookeeper_client as zk;

use super::assumptions::check_request_is_queued;
use super::errors::breaks_connection;
use crate::proto::Capability;
use crate::runtime::WakeFlag;
use crate::runtime::time;
use crate::transport::{Disconnect, ServerConnection, THROTTLE_RETRY_DELAY};

/// No such node exists, so no event comes for it and no ACL guards it.
const PATH: &str = "/zookeeper/zk-recipes-probe";

/// Checks the capability that the connection was opened for. Returns a lower one if the server lacks it.
pub(super) async fn lower_capability(
    raw: &mut (dyn ServerConnection + 'static),
    client: zk::Client,
    task_wake_flag: Arc<WakeFlag>,
    capability: Capability,
) -> Result<Option<Capability>, Disconnect> {
    let client = &client;
    let multi_read = || {
        let mut multi = client.new_multi_reader();
        let added = multi.add_get_data(PATH);
        let reply = multi.commit();
        async move { added.and(reply.await) }
    };
    let add_watch = || client.watch(PATH, zk::AddWatchMode::PersistentRecursive);
    // Dropping the watcher would send the same request, but hide the answer.
    #[allow(deprecated)]
    let remove_watch =
        || client.check_and_watch_stat(PATH).and_then(|(_, watcher)| watcher.remove());
    let flag = &*task_wake_flag;

    Ok(if capability >= Capability::MultiRead && is_refused(raw, flag, multi_read).await? {
        Some(Capability::Containers)
    } else if capability == Capability::PersistentWatches
        && is_refused(raw, flag, add_watch).await?
    {
        Some(Capability::MultiRead)
    } else if capability == Capability::Containers && is_refused(raw, flag, remove_watch).await? {
        Some(Capability::Basic)
    } else {
        None
    })
}

async fn is_refused<T, F: Future<Output = Result<T, zk::Error>>>(
    raw: &mut (dyn ServerConnection + 'static),
    task_wake_flag: &WakeFlag,
    request: impl Fn() -> F,
) -> Result<bool, Disconnect> {
    loop {
        // This poll clears the flag.
        raw.drive(std::future::ready(())).await?;
        let mut request = pin!(request());
        check_request_is_queued(task_wake_flag.is_set())?;
        let (reply, disconnect) = match raw.drive(request.as_mut()).await {
            Ok(reply) => (Some(reply), None),
            Err(cause) => (request.now_or_never(), Some(cause)),
        };
        match (reply.and_then(Result::err), disconnect) {
            // The second is how a server with `WatchManagerOptimized` refuses a persistent watch.
            (Some(zk::Error::Unimplemented | zk::Error::MarshallingError), _) => return Ok(true),
            (_, Some(cause)) => return Err(cause),
            (Some(zk::Error::Throttled), _) => raw.drive(time::sleep(THROTTLE_RETRY_DELAY)).await?,
            (Some(error), _) if breaks_connection(&error) => return Err(Disconnect::Broken),
            _ => return Ok(false),
        }
    }
}
