//! Typed views. The engine stores each node's value in the node (see `decoder/`), so these types
//! only wrap an ordinary cache, its snapshots and its events, and skip the nodes that have no
//! value.

mod any_cache;
mod cache;
mod event;
mod listener;
mod node;
mod snapshot;

pub use self::any_cache::AnyCache;
pub use self::cache::TypedCache;
pub use self::event::{TypedEvent, TypedSubscription};
pub(crate) use self::listener::TypedListenerAdapter;
pub use self::listener::{
    TypedListener, TypedListenerContext, async_typed_listener_fn, typed_listener_fn,
};
pub use self::node::TypedNode;
pub use self::snapshot::{Lookup, TypedSnapshot, Values};
