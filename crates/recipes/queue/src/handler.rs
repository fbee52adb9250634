//! The handler of `Queue::consume`, and its type-erased form.

use std::marker::PhantomData;

use futures_util::future::{BoxFuture, FutureExt};
use zk_recipes_core::Result;
use zk_recipes_toolkit::__private::{Cause, run_user_task};

use crate::delivery::Delivery;

/// An async function of a [`Delivery`] that can be cloned, and whose future is `Send`. Each job calls a clone, which
/// lets a closure that borrows be used within `tokio::spawn`.
///
/// A closure can be cloned if it only borrows, or if what it has moved in can be, as an `Arc` can.
pub trait JobHandler<'a, E>: Clone + Send + Sync {
    #[doc(hidden)]
    type Future: Future<Output = Result<(), E>> + Send;

    #[doc(hidden)]
    fn handle(self, job: &'a Delivery) -> Self::Future;
}

impl<'a, E, F, R> JobHandler<'a, E> for F
where
    F: FnOnce(&'a Delivery) -> R + Clone + Send + Sync,
    R: Future<Output = Result<(), E>> + Send,
{
    type Future = R;

    fn handle(self, job: &'a Delivery) -> R {
        self(job)
    }
}

/// A dyn-compatible [`JobHandler`]. Its future returns an error if the handler fails or panics.
pub(crate) trait DynHandler: Send + Sync {
    fn run<'a>(&'a self, job: &'a Delivery) -> BoxFuture<'a, Result<()>>;
}

pub(crate) struct ErasedHandler<F, E> {
    handler: F,
    error_type: PhantomData<fn() -> E>,
}

impl<F, E> ErasedHandler<F, E> {
    pub(crate) fn new(handler: F) -> Self {
        Self { handler, error_type: PhantomData }
    }
}

impl<F: for<'a> JobHandler<'a, E>, E: Into<Cause>> DynHandler for ErasedHandler<F, E> {
    fn run<'a>(&'a self, job: &'a Delivery) -> BoxFuture<'a, Result<()>> {
        let work =
            async move { self.handler.clone().handle(job).await.map_err(Into::into) }.boxed();
        run_user_task::<(), Cause>("handle", "handler", work).boxed()
    }
}
