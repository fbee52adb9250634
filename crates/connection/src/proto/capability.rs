//! The feature levels of ZooKeeper servers.

/// What a server can do. Each includes those before it, and a request beyond it costs the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    /// ZooKeeper 3.4.
    Basic,
    /// 3.5: containers, TTL nodes, and creates that give a stat.
    Containers,
    /// 3.6 and later, without persistent watches or with one-shot watches forced.
    MultiRead,
    /// 3.6 and later.
    PersistentWatches,
}
