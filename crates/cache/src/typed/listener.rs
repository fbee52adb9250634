//! Listeners of a typed cache.

use std::marker::PhantomData;

use async_trait::async_trait;
use zk_recipes_core::Client;
use zk_recipes_types::__private::debug_fields;

use super::event::TypedEvent;
use super::snapshot::TypedSnapshot;
use crate::{CacheEvent, CacheListener, ListenerContext};

/// Receives a typed cache's events, as a [`CacheListener`] does.
///
/// ```
/// # use zk_recipes_cache::{TypedEvent, TypedListener, TypedListenerContext, async_trait};
/// struct Router;
///
/// #[async_trait]
/// impl TypedListener<u16> for Router {
///     async fn on_event(&mut self, event: TypedEvent<u16>, cx: &TypedListenerContext<u16>) {
///         if let TypedEvent::ChildAdded { node, .. } = event {
///             println!("port {} is one of {}", node.value(), cx.snapshot().len());
///         }
///     }
/// }
/// ```
#[async_trait]
pub trait TypedListener<T>: Send + 'static {
    /// Handles one event. The next waits until this returns.
    async fn on_event(&mut self, event: TypedEvent<T>, cx: &TypedListenerContext<T>);
}

/// A [`TypedListener`] that calls a closure.
pub fn typed_listener_fn<T: 'static>(
    mut on_event: impl FnMut(TypedEvent<T>) + Send + 'static,
) -> impl TypedListener<T> {
    async_typed_listener_fn(move |event| {
        on_event(event);
        std::future::ready(())
    })
}

/// A [`TypedListener`] that calls a closure, and awaits its future before the next event.
pub fn async_typed_listener_fn<T: 'static, F: Future<Output = ()> + Send + 'static>(
    on_event: impl FnMut(TypedEvent<T>) -> F + Send + 'static,
) -> impl TypedListener<T> {
    struct Closure<C>(C);

    #[async_trait]
    impl<T: 'static, C, F> TypedListener<T> for Closure<C>
    where
        C: FnMut(TypedEvent<T>) -> F + Send + 'static,
        F: Future<Output = ()> + Send,
    {
        async fn on_event(&mut self, event: TypedEvent<T>, _: &TypedListenerContext<T>) {
            self.0(event).await;
        }
    }

    Closure(on_event)
}

/// The [`ListenerContext`] of a typed cache.
pub struct TypedListenerContext<T>(ListenerContext, PhantomData<fn() -> T>);

impl<T: 'static> TypedListenerContext<T> {
    /// As [`ListenerContext::new`].
    pub fn new(client: &Client) -> Self {
        Self(ListenerContext::new(client), PhantomData)
    }

    /// As [`ListenerContext::with_snapshot`].
    #[must_use]
    pub fn with_snapshot(self, snapshot: &TypedSnapshot<T>) -> Self {
        Self(self.0.with_snapshot(snapshot.raw()), PhantomData)
    }

    /// The current snapshot. It includes the event being handled, and perhaps later ones.
    pub fn snapshot(&self) -> TypedSnapshot<T> {
        TypedSnapshot::from_raw(self.0.snapshot())
    }

    /// The cache's client.
    pub fn client(&self) -> &Client {
        self.0.client()
    }
}

/// Adapts a [`TypedListener`] to a [`CacheListener`].
pub(crate) struct TypedListenerAdapter<T, L> {
    listener: L,
    cx: Option<TypedListenerContext<T>>,
}

impl<T, L> TypedListenerAdapter<T, L> {
    pub(crate) fn new(listener: L) -> Self {
        Self { listener, cx: None }
    }
}

#[async_trait]
impl<T: 'static, L: TypedListener<T>> CacheListener for TypedListenerAdapter<T, L> {
    async fn on_event(&mut self, event: CacheEvent, cx: &ListenerContext) {
        for event in TypedEvent::from_raw(event).into_iter().flatten() {
            let cx = self
                .cx
                .get_or_insert_with(|| TypedListenerContext(cx.clone_context(), PhantomData));
            self.listener.on_event(event, cx).await;
        }
    }
}

debug_fields!(TypedListenerContext<T>);
