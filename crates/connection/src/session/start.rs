//! Starting the supervisor, and ending the client in an orderly way if it panics.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc::{self, UnboundedSender};
use tracing::error;
use zk_recipes_types::__private::{catch_panic, catch_panic_in};
use zk_recipes_types::{Error, ErrorKind, Result};

use super::command::Command;
use super::shared::Shared;
use super::supervisor::Supervisor;
use crate::config::ConnectionConfig;
use crate::runtime::PollOnWake;
use crate::runtime::Spawner;
use crate::runtime::spawn_thread;
use crate::runtime::time;
use crate::session::connect::Hosts;
use crate::telemetry::{Log, without_logging};
use crate::transport::{Host, Transport};

/// Runs the supervisor as a task of `spawner`, or else on a thread of its own.
pub(crate) fn start(
    settings: ConnectionConfig,
    transport: Arc<dyn Transport>,
    hosts: Vec<Host>,
    spawner: Option<Spawner>,
) -> Result<(Arc<Shared>, UnboundedSender<Command>)> {
    let hosts = Hosts::new(transport, hosts)?;
    let log = if spawner.is_some() { Log::Direct } else { Log::on_own_thread()? };
    let shared = Arc::new(Shared::new(settings, hosts, log, spawner));
    let (commands, receiver) = mpsc::unbounded_channel();
    let supervisor = Supervisor::new(shared.clone(), receiver);
    let work = shared.monitor.watch(supervise(supervisor, shared.clone()));
    match &shared.spawner {
        // It polls replies with no waker, so Tokio's budget must not hold one back.
        Some(spawner) => drop(spawner.spawn(tokio::task::unconstrained(work))),
        // The raw client's sockets share the clock's reactor, which then runs on this thread.
        None => spawn_thread("zk-connection", || {
            time::block_on(PollOnWake::new(without_logging(work).boxed()))
        })?,
    }
    Ok((shared, commands))
}

/// A panic becomes the error that handles give from then on.
async fn supervise(mut supervisor: Supervisor, shared: Arc<Shared>) {
    const OPERATION: &str = "use the client";
    let outcome = match catch_panic_in(OPERATION, "supervisor", supervisor.run()).await {
        Ok(outcome) => outcome,
        Err(panic) => {
            let text = std::error::Error::source(&panic).map_or(String::new(), ToString::to_string);
            let cause = format!("the client is closed, because its thread panicked: {text}");
            let cause = Error::new(ErrorKind::Closed, OPERATION, cause);
            let logged = cause.clone();
            shared.log.emit(move || error!(cause = %logged, "the client has stopped"));
            // A second panic must not keep the handles from learning of the first.
            let _ = catch_panic(OPERATION, "supervisor", || supervisor.reject_new_work(&cause));
            let _ = catch_panic_in(OPERATION, "supervisor", supervisor.finish(&cause)).await;
            Err(cause)
        }
    };
    let _ = catch_panic(OPERATION, "supervisor", || drop(supervisor));
    shared.status.set_closed(outcome);
}
