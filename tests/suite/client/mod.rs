//! Requests, and watches without a cache.

pub(crate) mod conveniences;
pub(crate) mod field_cases;
pub(crate) mod narrow_watches;
pub(crate) mod one_shot;
pub(crate) mod operations;
pub(crate) mod retries;
pub(crate) mod ttl_nodes;
pub(crate) mod watch_table;
pub(crate) mod watches;
