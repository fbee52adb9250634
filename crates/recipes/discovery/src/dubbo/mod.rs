//! Apache Dubbo's registry, read by the rules of its own consumer in version 3.3.

mod builder;
mod cache_set;
mod export;
mod registry;
mod selection;

pub use self::builder::{DubboBuilder, dubbo};
