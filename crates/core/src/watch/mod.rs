//! Watches without a cache. Each is a subscription of the connection, so it cannot replace or
//! remove a cache's watch.

mod absent;
mod event;
mod node_subscription;
mod stream;
mod watcher;

pub(crate) use self::absent::wait_until_absent;
pub use self::event::{WatchEvent, WatchEventKind};
pub use self::stream::{Watch, WatchStream};
pub(crate) use self::watcher::Interest;
pub use self::watcher::Watcher;
