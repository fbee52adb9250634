//! Combines the root, the depth limit, the selector and the patterns of a cache.
//!
//! With patterns, the cache also holds *intermediate nodes*: nodes that do not match, but whose
//! descendants could. The cache lists their children and does not read their data. Users never see
//! them.

use std::sync::Arc;

use zk_recipes_core::{Result, ZPath};
use zk_recipes_types::__private::catch_panic;

use super::pattern::Pattern;
use super::selector::Selector;

pub(crate) struct PathFilter {
    pub(crate) root: ZPath,
    root_depth: usize,
    pub(crate) include_root: bool,
    pub(crate) max_depth: usize,
    pub(crate) selector: Option<Box<dyn Selector>>,
    /// If this is empty, all nodes match.
    pub(crate) patterns: Vec<Arc<Pattern>>,
}

impl PathFilter {
    /// A filter that includes `root` and all its descendants.
    pub(crate) fn subtree(root: ZPath) -> Self {
        Self {
            root_depth: root.depth(),
            root,
            include_root: true,
            max_depth: usize::MAX,
            selector: None,
            patterns: Vec::new(),
        }
    }

    /// The depth of `path` relative to the root.
    pub(crate) fn level_of(&self, path: &ZPath) -> usize {
        path.depth().saturating_sub(self.root_depth)
    }

    /// The first pattern that matches.
    pub(crate) fn find_pattern(&self, path: &ZPath) -> Option<&Arc<Pattern>> {
        self.patterns.iter().find(|pattern| pattern.matches(path))
    }

    /// Whether `path`, which must be included, is an intermediate node.
    pub(crate) fn is_intermediate(&self, path: &ZPath) -> bool {
        !self.patterns.is_empty() && self.find_pattern(path).is_none()
    }

    /// Whether the patterns allow a match below this path.
    pub(crate) fn may_match_below(&self, path: &ZPath) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|p| p.may_match_below(path))
    }

    fn is_allowed_by_patterns(&self, path: &ZPath) -> bool {
        self.may_match_below(path) || !self.is_intermediate(path)
    }

    /// Whether `path` is cached, given that its parent is.
    pub(crate) fn includes(&self, path: &ZPath) -> Result<bool> {
        Ok(self.is_allowed_by_patterns(path)
            && self.call_selector(|selector| selector.includes(path))?)
    }

    /// Whether the children of `path`, which is `level` levels below the root, are listed.
    pub(crate) fn descends_into(&self, path: &ZPath, level: usize) -> Result<bool> {
        Ok(level < self.max_depth
            && self.may_match_below(path)
            && self.call_selector(|selector| selector.descends_into(path))?)
    }

    /// Whether the selector and the patterns allow `path` and its uncached ancestors. Returns true
    /// if the selector panics: applying the read then causes the panic again, and reports it.
    pub(crate) fn is_reachable(&self, path: &ZPath, is_cached: impl Fn(&ZPath) -> bool) -> bool {
        if self.selector.is_none() {
            return self.is_allowed_by_patterns(path);
        }
        let mut path = path.clone();
        while path != self.root {
            let Some(parent) = path.parent() else { return false };
            if !self.includes(&path).unwrap_or(true)
                || !self.descends_into(&parent, 0).unwrap_or(true)
            {
                return false;
            } else if is_cached(&parent) {
                break;
            }
            path = parent;
        }
        true
    }

    /// Whether a node at `path` would be visible in the cache, if it existed.
    pub(crate) fn covers(&self, path: &ZPath) -> bool {
        path.starts_with(&self.root)
            && (usize::from(!self.include_root)..=self.max_depth).contains(&self.level_of(path))
            && !self.is_intermediate(path)
            && self.is_reachable(path, |_| false)
    }

    fn call_selector(&self, call: impl FnOnce(&dyn Selector) -> bool) -> Result<bool> {
        let Some(selector) = &self.selector else { return Ok(true) };
        catch_panic("select", "selector", || call(selector.as_ref()))
    }
}
