//! Waits for the deletion of a contender's node. The wait runs on the connection's thread, so it is independent of
//! the application's runtime, and is retried for as long as the session lasts.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use zk_recipes_connection::operation::{ClientContext, OperationContext};
use zk_recipes_connection::proto::Request;
use zk_recipes_connection::{Priority, time, watch_channel};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Result, Session, ZPath};

/// Watches the node at `path`, starting after `delay`. The channel closes when the node is deleted, or when the watch
/// fails permanently. Dropping the receiver removes the watch.
pub(crate) fn watch_until_absent(
    session: &Session,
    path: ZPath,
    delay: Duration,
) -> watch_channel::Receiver<()> {
    let watch_session = session.map_context(ClientContext::for_connection_thread);
    let (sender, receiver) = watch_channel::channel(());
    session.connection().run(async move {
        let deleted = async {
            time::sleep(delay).await;
            wait_until_deleted(&watch_session, &path).await
        };
        tokio::select! {
            biased;
            () = sender.closed() => {}
            _ = deleted => {}
        }
    });
    receiver
}

/// Waits until the node at `path` is absent, and immediately lists its parent. Returns the names and the time at which
/// they arrived. Dropping the future cancels the wait.
pub(crate) async fn list_siblings_after_deletion(
    session: &Session,
    path: ZPath,
) -> (Result<Vec<String>>, Instant) {
    let watch_session = session.map_context(ClientContext::for_connection_thread);
    let (mut sender, receiver) = oneshot::channel();
    session.connection().run(async move {
        let list = async {
            wait_until_deleted(&watch_session, &path).await?;
            let mut operation = OperationContext::new(watch_session.context(), "list");
            // A listing can be large, so it has no priority over the application's requests.
            operation.priority = Priority::Application;
            let parent = operation.resolve_path(&Ok(path.parent().unwrap_or_else(ZPath::root)))?;
            Ok(operation.send(Request::GetChildren(parent)).await?.children()?.0)
        };
        tokio::select! {
            biased;
            () = sender.closed() => {}
            names = list => drop(sender.send((names, time::now()))),
        }
    });
    match receiver.await {
        Ok(listing) => listing,
        Err(_) => {
            let error =
                session.connection().wait_for(|status| status.terminal_error("list", None)).await;
            (Err(error), time::now())
        }
    }
}

/// As [`Session::wait_until_absent`], usually with a single request.
async fn wait_until_deleted(session: &Session, path: &ZPath) -> Result<()> {
    let ended =
        session.connection().wait_for(|status| status.terminal_error("watch", Some(session.id())));
    tokio::select! {
        biased;
        error = ended => Err(error.with_path(path)),
        is_deleted = session.context().try_wait_for_deletion(path) => {
            if is_deleted { Ok(()) } else { Box::pin(session.wait_until_absent(path)).await }
        }
    }
}
