//! The user's predicate for the part of a tree to cache.

use zk_recipes_core::ZPath;

/// Selects which nodes below its root a tree cache includes. The others are neither read nor
/// stored.
///
/// It must be fast, and return the same result for a path every time. If it panics, the node
/// becomes one of the snapshot's [problems](crate::Snapshot::problems).
#[doc(alias = "TreeCacheSelector")]
pub trait Selector: Send + Sync + 'static {
    /// Whether to cache this node. If not, all below it is left out too.
    #[doc(alias = "acceptChild")]
    fn includes(&self, path: &ZPath) -> bool;

    /// Whether to list this cached node's children. The default is `true`.
    #[doc(alias = "traverseChildren")]
    fn descends_into(&self, path: &ZPath) -> bool {
        let _ = path;
        true
    }
}

/// A [`Selector`] that includes the paths for which `includes` is true.
///
/// ```
/// # use zk_recipes_cache::selector_fn;
/// let without_logs = selector_fn(|path| path.name() != "logs");
/// ```
pub fn selector_fn(includes: impl Fn(&ZPath) -> bool + Send + Sync + 'static) -> impl Selector {
    struct Closure<F>(F);

    impl<F: Fn(&ZPath) -> bool + Send + Sync + 'static> Selector for Closure<F> {
        fn includes(&self, path: &ZPath) -> bool {
            self.0(path)
        }
    }

    Closure(includes)
}
