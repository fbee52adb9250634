//! The stream of a participant's leadership changes.

use std::pin::Pin;

use futures_core::Stream;
use futures_util::{StreamExt, stream};
use zk_recipes_toolkit::__private::{boxed_stream, watch_channel};

use super::election::ElectionState;

/// This participant has gained or lost the leadership.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeaderEvent {
    /// A term has begun.
    #[non_exhaustive]
    Elected {
        /// The term's [token](crate::Term::token).
        token: i64,
    },
    /// The term has ended.
    Deposed,
}

impl LeaderEvent {
    /// Creates an [`Elected`](Self::Elected), for tests.
    pub fn elected(token: i64) -> Self {
        Self::Elected { token }
    }
}

/// The stream of [`LeaderLatch::changes`](crate::LeaderLatch::changes). It ends when the latch stops.
///
/// `Elected` and `Deposed` alternate. Events are not buffered: a slow reader skips whole terms, but
/// always receives `Deposed` between two `Elected` events.
#[must_use = "streams do nothing unless polled"]
pub struct LeaderChanges(Pin<Box<dyn Stream<Item = LeaderEvent> + Send + Sync>>);

impl LeaderChanges {
    pub(super) fn new(state: watch_channel::Receiver<ElectionState>) -> Self {
        // `reported_token` is the token of the last event, if that was `Elected`.
        let events = stream::unfold((None, state), |(reported_token, mut state)| async move {
            let get_token = |state: &ElectionState| state.term.as_ref().map(crate::Term::token);
            let current_token = state
                .wait_for(|state| get_token(state) != reported_token)
                .await
                .map(|state| get_token(&state));
            if reported_token.is_some() {
                return Some((LeaderEvent::Deposed, (None, state)));
            }
            let token = current_token.ok()??;
            Some((LeaderEvent::elected(token), (Some(token), state)))
        });
        Self(Box::pin(events.fuse()))
    }
}

boxed_stream!(LeaderChanges, LeaderEvent);
