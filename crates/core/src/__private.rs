//! The parts of a client that the toolkit, the caches and the testkit use.
//!
//! **This module is outside the promise of compatibility.** Those crates pin this one exactly.

use std::sync::Arc;

use zk_recipes_connection::Connection;
use zk_recipes_connection::operation::{ClientContext, Deletion, OperationContext};
pub use zk_recipes_types::__private::ErrorExt;

use crate::client::SimulatedTransportFactory;
use crate::reply::Reply;
use crate::request::Delete;
pub use crate::update::Update;
use crate::{Client, ClientBuilder, Result, Session, ZPath};

/// A handle whose requests run in a [`ClientContext`].
pub trait HasClientContext {
    /// Returns the handle's context.
    fn context(&self) -> &ClientContext;

    /// Returns a copy of the handle with the context that `change` returns.
    fn map_context(&self, change: impl FnOnce(&ClientContext) -> ClientContext) -> Self;

    /// Returns the context's connection.
    fn connection(&self) -> &Connection {
        &self.context().connection
    }
}

impl HasClientContext for Client {
    fn context(&self) -> &ClientContext {
        &self.context
    }

    fn map_context(&self, change: impl FnOnce(&ClientContext) -> ClientContext) -> Self {
        Self { context: change(&self.context) }
    }
}

impl HasClientContext for Session {
    fn context(&self) -> &ClientContext {
        &self.context
    }

    fn map_context(&self, change: impl FnOnce(&ClientContext) -> ClientContext) -> Self {
        Self { context: change(&self.context), ..*self }
    }
}

/// Returns a delete request. If `path` is an error, the request fails with it.
pub fn delete(client: &Client, path: Result<ZPath>) -> Delete {
    Delete::new(OperationContext::new(&client.context, "delete"), path)
}

/// Adds `request` to the request queue now, which fixes its position, and returns its future.
pub fn enqueue_request<T: Send + 'static>(
    request: impl IntoFuture<IntoFuture = Reply<T>>,
) -> Reply<T> {
    request.into_future().start()
}

/// Splits a delete request into its operation context and its options.
pub fn parts_of(delete: Delete) -> (OperationContext, Deletion) {
    (delete.operation, delete.deletion)
}

/// Makes `builder` connect to simulated servers.
pub fn simulated(
    mut builder: ClientBuilder,
    servers: Arc<SimulatedTransportFactory>,
) -> ClientBuilder {
    builder.simulated = Some(servers);
    builder
}
