//! Decides which paths a cache includes.

mod path_filter;
mod pattern;
mod selector;

pub(crate) use self::path_filter::PathFilter;
pub(crate) use self::pattern::Pattern;
pub use self::selector::{Selector, selector_fn};
