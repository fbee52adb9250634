//! The background task that participates in the election for a latch.

use tracing::{error, info};
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::watch_channel;
use zk_recipes_toolkit::{CloseSignal, Place};

use crate::Term;

/// The state that the task publishes to the latch's handles.
#[derive(Default)]
pub(super) struct ElectionState {
    pub(super) term: Option<Term>,
    /// The error that has stopped the task. It is `None` if the latch was closed.
    pub(super) terminal_error: Option<Error>,
}

/// Participates until the latch is closed or fails, and returns the result of deleting its node.
pub(super) async fn run_election(
    path: ZPath,
    mut entry: Place,
    mut resigned_token: watch_channel::Receiver<Option<i64>>,
    state_sender: watch_channel::Sender<ElectionState>,
    shutdown: CloseSignal,
) -> Result<()> {
    let election_loop = async {
        loop {
            let hold = match entry.wait_for_turn().await {
                Ok(hold) => hold,
                Err(error) => return error,
            };
            info!(%path, token = hold.token(), "elected");
            let term = Term { hold: hold.clone(), shutdown: shutdown.clone() };
            state_sender.send_modify(|state| state.term = Some(term));
            let resignation = resigned_token.wait_for(|token| *token == Some(hold.token()));
            let has_resigned = hold.while_held(resignation).await.is_some();
            state_sender.send_modify(|state| state.term = None);
            if has_resigned {
                // If the delete fails, it continues in the background.
                let _ = entry.leave().await;
            }
        }
    };
    let terminal_error = shutdown.unless_requested(election_loop).await;
    if let Some(error) = terminal_error.as_ref().filter(|error| error.kind() != ErrorKind::Closed) {
        error!(%path, failure = %error, "the latch has stopped");
    }
    state_sender.send_replace(ElectionState { term: None, terminal_error });
    drop(state_sender);
    entry.leave().await
}
