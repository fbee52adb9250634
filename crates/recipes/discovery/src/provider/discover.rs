//! The adapter for tower's balancer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use tokio::sync::oneshot;
use tower::Service;
use tower::discover::Change::{Insert, Remove};
use tower::load::Load;
use zk_recipes_core::ZPath;
use zk_recipes_toolkit::__private::{boxed_stream, debug_fields, time};

use crate::{Change, Instance, Provider};

/// The bounds of the backoff before a failed endpoint is offered again.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

type Item<S> = Result<tower::discover::Change<ZPath, Endpoint<S>>, Infallible>;

/// A `tower::discover::Discover` of tower 0.5, from [`Provider::discover`]. It keeps the provider
/// open.
#[must_use = "streams do nothing unless polled"]
pub struct Discover<S>(Pin<Box<dyn Stream<Item = Item<S>> + Send + Sync>>);

impl<S> Discover<S> {
    pub(super) fn new<P: Send + Sync + 'static>(
        provider: Provider<P>,
        mut connect: impl FnMut(&Instance<P>) -> S + Send + Sync + 'static,
    ) -> Self {
        let mut changes = provider.changes();
        let mut offered = BTreeMap::<ZPath, Arc<Instance<P>>>::new();
        let mut retries = FuturesUnordered::new();
        Self(Box::pin(stream::poll_fn(move |cx| {
            let _open_provider = &provider;
            let (key, instance, failures) = loop {
                // Polling also discards the backoff futures of endpoints that were removed or
                // replaced.
                match retries.poll_next_unpin(cx) {
                    Poll::Ready(Some(Some((key, instance, failures))))
                        if offered
                            .get(&key)
                            .is_some_and(|current| Arc::ptr_eq(current, &instance)) =>
                    {
                        break (key, instance, failures);
                    }
                    Poll::Ready(Some(_)) => continue,
                    _ => {}
                }
                match ready!(changes.poll_next_unpin(cx)) {
                    Some(Change::Added { key, instance } | Change::Updated { key, instance }) => {
                        break (key, instance, 0);
                    }
                    Some(Change::Removed { key, .. }) => {
                        offered.remove(&key);
                        return Poll::Ready(Some(Ok(Remove(key))));
                    }
                    None => return Poll::Ready(None),
                }
            };
            let (failure_sender, failure_receiver) = oneshot::channel();
            let endpoint = Endpoint {
                service: connect(&instance),
                failures,
                failure_sender: Some(failure_sender),
            };
            offered.insert(key.clone(), instance.clone());
            retries.push(back_off_after_failure(failure_receiver, key.clone(), instance));
            Poll::Ready(Some(Ok(Insert(key, endpoint))))
        })))
    }
}

/// Waits for the endpoint to fail, and then for its backoff. Returns `None` if the endpoint is
/// dropped without failing.
async fn back_off_after_failure<P>(
    failure_receiver: oneshot::Receiver<u32>,
    key: ZPath,
    instance: Arc<Instance<P>>,
) -> Option<(ZPath, Arc<Instance<P>>, u32)> {
    let previous_failures = failure_receiver.await.ok()?;
    time::sleep(time::compute_backoff(MIN_BACKOFF, previous_failures, MAX_BACKOFF)).await;
    Some((key, instance, previous_failures.saturating_add(1)))
}

boxed_stream!(Discover<S>, Item<S>);

/// The service of one instance. It notifies its [`Discover`] if `poll_ready` fails.
pub struct Endpoint<S> {
    service: S,
    /// How many of this instance's services have failed since one was last ready.
    failures: u32,
    failure_sender: Option<oneshot::Sender<u32>>,
}

impl<S: Service<Request>, Request> Service<Request> for Endpoint<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let result = ready!(self.service.poll_ready(cx));
        if result.is_ok() {
            self.failures = 0;
        } else if let Some(failure_sender) = self.failure_sender.take() {
            let _ = failure_sender.send(self.failures);
        }
        Poll::Ready(result)
    }

    fn call(&mut self, request: Request) -> S::Future {
        self.service.call(request)
    }
}

impl<S: Load> Load for Endpoint<S> {
    type Metric = S::Metric;

    fn load(&self) -> S::Metric {
        self.service.load()
    }
}

impl<S> Deref for Endpoint<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.service
    }
}

impl<S> DerefMut for Endpoint<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.service
    }
}

debug_fields!(Endpoint<S>, |this| failures: this.failures);
