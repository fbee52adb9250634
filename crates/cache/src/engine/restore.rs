//! Fills the replica from a snapshot file.
//!
//! The first load then runs as a resync, which assumes that the replica is a tree that this cache
//! could have built. This module validates that, since any process may have written the file.

use std::sync::Arc;

use zk_recipes_core::ZPath;

use super::messages::SavedContents;
use super::state::Engine;

impl Engine {
    pub(super) fn restore(&mut self, saved: SavedContents) -> Result<(), String> {
        for node in saved.nodes {
            let path = node.path().clone();
            self.validate_path(&path, self.filter.include_root)?;
            self.has_large_nodes |= node.meta().is_large;
            let count = self.replica.tree().len();
            self.replica.put(node, None, None);
            if self.replica.tree().len() == count {
                return Err(format!("corrupt file: the node {path:?} occurs twice"));
            }
        }
        for problem in saved.problems {
            self.validate_path(problem.path(), true)?;
            if self.replica.tree().get(problem.path().as_str()).is_some() {
                let path = problem.path();
                return Err(format!("corrupt file: the node {path:?} is both cached and excluded"));
            }
            let problems = Arc::make_mut(&mut self.replica.contents.problems);
            problems.insert(problem.path().clone(), problem);
        }
        for problem in saved.outdated {
            let path = problem.path().clone();
            let contents = &mut self.replica.contents;
            // The node may have no value, because this cache may have another decoder or none.
            if let Some(node) =
                contents.tree.get(path.as_str()).and_then(|node| node.to_outdated(problem))
            {
                contents.put(node);
            }
        }
        self.replica.contents.overflow = saved.overflow;
        Ok(())
    }

    fn validate_path(&mut self, path: &ZPath, may_be_root: bool) -> Result<(), String> {
        let filter = self.filter.clone();
        let level = self.filter.level_of(path);
        let is_allowed = match level {
            0 => may_be_root && *path == filter.root,
            _ if level > filter.max_depth => false,
            1 if !filter.include_root => path.starts_with(&filter.root),
            _ => self.replica.has_parent_of(path),
        };
        if !is_allowed {
            return Err(format!(
                "corrupt file: the node {path:?} is outside the cache's scope or has no parent"
            ));
        }
        let is_selected =
            level == 0 || filter.is_reachable(path, |path| self.replica.contains(path));
        is_selected
            .then_some(())
            .ok_or_else(|| format!("the file was written with other options: `selector` or `matching` excludes {path:?}"))
    }
}
