//! The options that the builders collect.

use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_connection::compression::DEFAULT_MAX_INFLATED_SIZE;
use zk_recipes_connection::subscription::WatchScope;
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
use zk_recipes_types::__private::{Cause, debug_fields};

use crate::decoder::Decoder;
use crate::filter::PathFilter;
use crate::filter::Pattern;
use crate::{Index, Selector, Znode};

/// When `start` returns, and what the builder's listeners receive of the first load. It has no effect
/// on later subscribers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StartMode {
    /// `start` returns at once. Listeners receive `ChildAdded` for each node, then `Initialized`.
    #[default]
    PostInitializedEvent,
    /// `start` returns at once. Listeners receive `ChildAdded` for each node, but no `Initialized`.
    Normal,
    /// `start` returns when the cache is loaded, however long that takes. Listeners receive no
    /// events for the first load.
    BuildInitialCache,
}

/// A cache's options. The builders' methods document them.
#[allow(missing_docs)]
pub struct Options {
    /// Whether the node at the cache's path is itself cached.
    pub include_root: bool,
    /// How many levels below the path are cached.
    pub max_depth: usize,
    pub selector: Option<Box<dyn Selector>>,
    pub patterns: Vec<String>,
    pub start_mode: StartMode,
    pub compressed: bool,
    pub cache_data: bool,
    pub names_only: bool,
    pub watch_each_node: bool,
    pub create_parents: bool,
    pub refresh_every: Option<Duration>,
    pub max_inflated_size: usize,
    pub max_nodes: usize,
    pub max_bytes: usize,
    pub max_backlog_bytes: usize,
    pub snapshot_file: Option<PathBuf>,
    pub snapshot_max_age: Option<Duration>,
    /// Whether the file gets only the snapshots that a recipe has accepted.
    pub saves_accepted_only: bool,
    /// Whether a node whose data cannot be decoded keeps its last good value.
    pub keeps_last_good: bool,
    pub(crate) decoder: Option<Decoder>,
    /// Whether the decoder requires the nodes' data.
    pub(crate) decodes_data: bool,
}

impl Options {
    /// The default options, for a cache with this scope.
    pub fn new(include_root: bool, max_depth: usize) -> Self {
        Self {
            include_root,
            max_depth,
            selector: None,
            patterns: Vec::new(),
            keeps_last_good: true,
            start_mode: StartMode::default(),
            compressed: false,
            cache_data: true,
            names_only: false,
            watch_each_node: false,
            create_parents: false,
            refresh_every: None,
            max_inflated_size: DEFAULT_MAX_INFLATED_SIZE,
            max_nodes: 10_000_000,
            max_bytes: u32::MAX as usize,
            max_backlog_bytes: 16 << 20,
            snapshot_file: None,
            snapshot_max_age: None,
            saves_accepted_only: false,
            decoder: None,
            decodes_data: false,
        }
    }

    /// Makes the cache a typed one.
    pub fn decode<T: Send + Sync + 'static, E: Into<Cause>>(
        &mut self,
        decode: impl Fn(&Znode) -> Result<Option<T>, E> + Send + Sync + 'static,
    ) {
        self.decoder = Some(Decoder::new(decode));
    }

    /// Adds an index to a cache whose decoder returns a `T`.
    pub fn index<T: 'static, K: Hash + Eq + Send + Sync + 'static>(&mut self, index: &Index<T, K>) {
        if let Some(decoder) = &mut self.decoder {
            decoder.add_index(index.clone());
        }
    }

    /// As [`decode`](Self::decode), for JSON. A node with no data has no value.
    #[cfg(feature = "json")]
    pub fn json<T: serde::de::DeserializeOwned + Send + Sync + 'static>(&mut self) {
        self.decodes_data = true;
        self.decode(|node| {
            let data = node.data().filter(|data| !data.is_empty());
            data.map(zk_recipes_types::__private::from_json::<T>).transpose()
        });
    }

    pub(crate) fn keeps_data(&self) -> bool {
        self.cache_data && !self.names_only
    }

    /// Returns the reason why these options are invalid, if they are.
    pub(crate) fn find_conflict(&self) -> Option<String> {
        if let Some(interval) = self.refresh_every
            && interval < Duration::from_millis(1)
        {
            Some(format!("`refresh_every` must be at least 1 ms, found {interval:?}"))
        } else if self.decodes_data && !self.keeps_data() {
            let option = if self.names_only { "names_only" } else { "cache_data(false)" };
            Some(format!(
                "`json` needs the data, which `{option}` omits; remove one of the two options"
            ))
        } else if let Some(file) = &self.snapshot_file
            && file.file_name().is_none()
        {
            Some(format!("`snapshot_file` must end in a file name, found {file:?}"))
        } else {
            None
        }
    }

    /// Builds the path filter. This moves the selector out, and lowers `max_depth` to the maximum
    /// depth of the patterns.
    pub(crate) fn take_path_filter(&mut self, root: &ZPath) -> Result<Arc<PathFilter>> {
        let mut filter = PathFilter::subtree(root.clone());
        for text in &self.patterns {
            let pattern = Pattern::new(root, text)?;
            if pattern.min_depth() > self.max_depth {
                let cause = format!(
                    "`matching` needs a `max_depth` of at least {}, found {}",
                    pattern.min_depth(),
                    self.max_depth
                );
                return Err(Error::new(ErrorKind::InvalidArgument, "use the pattern", cause)
                    .with_path(text));
            }
            filter.patterns.push(Arc::new(pattern));
        }
        let deepest = filter.patterns.iter().map(|pattern| pattern.max_depth()).max();
        self.max_depth = self.max_depth.min(deepest.unwrap_or(usize::MAX));
        filter.include_root = self.include_root;
        filter.max_depth = self.max_depth;
        filter.selector = self.selector.take();
        Ok(Arc::new(filter))
    }

    /// The narrowest watch scope that covers the cache.
    pub(crate) fn watch_scope(&self) -> WatchScope {
        match self.max_depth {
            0 => WatchScope::Node,
            _ if self.names_only => WatchScope::ChildList,
            depth if self.watch_each_node => WatchScope::EachNode(depth),
            depth => WatchScope::Subtree(depth),
        }
    }
}

debug_fields!(Options, |this| start_mode: this.start_mode);
