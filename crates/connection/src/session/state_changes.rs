//! The stream of a connection's states.

use std::pin::Pin;

use futures_core::Stream;
use futures_util::{StreamExt, stream};
use tokio::sync::broadcast::{self, error::RecvError};

use zk_recipes_types::__private::boxed_stream;
use zk_recipes_types::ConnectionState;

/// A state, with the number of sessions lost up to and including it.
pub(crate) type Change = (ConnectionState, u64);

/// The current [`ConnectionState`], then each change, until a final one.
///
/// A reader that falls far behind skips states, but always sees `Lost` between two sessions.
#[must_use = "streams do nothing unless polled"]
#[doc(alias = "ConnectionStateListener")]
pub struct StateChanges(Pin<Box<dyn Stream<Item = ConnectionState> + Send + Sync>>);

impl StateChanges {
    pub(crate) fn new(current: Change, changes: broadcast::Receiver<Change>) -> Self {
        let later = stream::unfold((current, changes), |((last, seen), mut changes)| async move {
            while !last.is_final() {
                match changes.recv().await {
                    Ok((state, losses)) => {
                        let hides_loss = losses > seen && state != ConnectionState::Lost;
                        let loss = hides_loss.then_some(ConnectionState::Lost);
                        let states = stream::iter(loss.into_iter().chain([state]));
                        return Some((states, ((state, losses), changes)));
                    }
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => break,
                }
            }
            None
        });
        Self(Box::pin(stream::iter([current.0]).chain(later.flatten()).fuse()))
    }
}

boxed_stream!(StateChanges, ConnectionState);

#[cfg(test)]
mod tests {
    use zk_recipes_types::ConnectionState::*;

    use super::*;

    #[tokio::test]
    async fn a_reader_that_fell_behind_still_sees_the_loss() {
        let (sender, receiver) = broadcast::channel(2);
        let changes = StateChanges::new((Connected, 0), receiver);
        for change in [(Suspended, 0), (Lost, 1), (Reconnected, 1), (Closed, 1)] {
            sender.send(change).unwrap();
        }
        assert_eq!(changes.collect::<Vec<_>>().await, [Connected, Lost, Reconnected, Closed]);
    }
}
