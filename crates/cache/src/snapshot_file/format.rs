//! The definitions that the reader and the writer share. This is a stored format: `tests/fixtures`
//! pins it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use zk_recipes_connection::Connection;
use zk_recipes_core::{ErrorKind, ZPath};

use crate::filter::PathFilter;
use crate::options::Options;

pub(super) const MAGIC: [u8; 8] = *b"ZKRSNAP\n";
pub(super) const VERSION: u32 = 2;
/// The magic, the version, the body's length and its CRC-32.
pub(super) const HEADER_SIZE: usize = 8 + 4 + 8 + 4;
pub(super) const BUFFER_SIZE: usize = 64 << 10;

/// The size limit of text that belongs to no node, such as a problem's cause. It is independent of
/// `max_bytes`.
pub(super) const MAX_TEXT_BYTES: usize = 4096;

/// The lengths of the body's arrays.
pub(super) const BODY_FIELDS: u32 = 11;
pub(super) const BODY_FIELDS_V1: u32 = 7;
pub(super) const NODE_FIELDS: u32 = 10;
pub(super) const PROBLEM_FIELDS: u32 = 4;

/// A problem's kind is stored as its index in this array. Any other kind is stored as 0.
pub(super) const PROBLEM_KINDS: [ErrorKind; 4] =
    [ErrorKind::Other, ErrorKind::NoAuth, ErrorKind::InvalidData, ErrorKind::TooLarge];

/// The timestamps of a file's contents.
#[derive(Clone, Copy)]
pub(crate) struct Timestamps {
    /// The last time at which the cache considered them current.
    pub(crate) current: SystemTime,
    /// The last time at which they were certainly current. It is earlier, since a client detects a
    /// dead connection only after a timeout.
    pub(crate) confirmed: SystemTime,
}

/// The identity of an ensemble.
#[derive(Default)]
pub(super) struct Ensemble {
    /// Empty if `ensemble_name` is not set.
    pub(super) name: String,
    pub(super) hosts: Vec<String>,
}

impl Ensemble {
    pub(super) fn from_connection(connection: &Connection) -> Self {
        let name = connection.settings().ensemble_name.clone();
        let hosts = connection.hosts().into_iter().map(|host| host.to_string().to_lowercase());
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort();
        Self { name, hosts }
    }

    /// Describes the mismatch, if `saved` is another ensemble than this one.
    pub(super) fn describe_mismatch(&self, saved: &Self) -> Option<String> {
        if !self.name.is_empty() && !saved.name.is_empty() {
            (self.name != saved.name).then(|| {
                format!("expected the `ensemble_name` {:?}, found {:?}", self.name, saved.name)
            })
        } else {
            let is_another = !saved.hosts.iter().any(|host| self.hosts.contains(host));
            is_another.then(|| {
                format!(
                    "the file's hosts {:?} and the client's hosts {:?} have none in common; \
                         if the ensemble is the same, give each client an `ensemble_name`",
                    saved.hosts, self.hosts
                )
            })
        }
    }
}

/// The location of a cache's file, and the values that a file must have to be loaded by that cache.
pub(crate) struct SnapshotFile {
    pub(super) location: PathBuf,
    pub(super) ensemble: Ensemble,
    pub(super) namespace: ZPath,
    pub(super) path: ZPath,
    /// The options that decide which nodes are cached, and with what data.
    pub(super) options: String,
    pub(super) keeps_data: bool,
    pub(super) max_age: Option<Duration>,
    pub(super) max_nodes: usize,
    pub(super) max_bytes: usize,
    pub(super) max_node_size: usize,
}

impl SnapshotFile {
    #[cfg(test)]
    pub(crate) fn with_ensemble_name(self, name: &str) -> Self {
        Self { ensemble: Ensemble { name: name.into(), hosts: Vec::new() }, ..self }
    }

    /// Returns `None` if `options` has no `snapshot_file`. The caller sets `ensemble`.
    pub(crate) fn new(namespace: &ZPath, filter: &PathFilter, options: &Options) -> Option<Self> {
        let location = options.snapshot_file.clone()?;
        let depth = Some(options.max_depth).filter(|&depth| depth != usize::MAX);
        let depth = format!("depth={}", depth.map_or("all".to_owned(), |depth| depth.to_string()));
        let words = [
            (true, depth.as_str()),
            (options.include_root, "root"),
            (filter.selector.is_some(), "selector"),
            (options.names_only, "names-only"),
            (options.keeps_data(), "data"),
            (options.keeps_data() && options.compressed, "compressed"),
        ];
        let words = words.iter().filter(|(applies, _)| *applies).map(|(_, word)| word.to_string());
        let patterns = BTreeSet::from_iter(filter.patterns.iter().map(|pattern| &pattern.text));
        let words =
            words.chain(patterns.iter().map(|text| format!("matching={}:{text}", text.len())));
        Some(Self {
            // The process may change its working directory later.
            location: std::path::absolute(&location).unwrap_or(location),
            namespace: namespace.clone(),
            path: filter.root.clone(),
            ensemble: Ensemble::default(),
            options: words.collect::<Vec<_>>().join(" "),
            keeps_data: options.keeps_data(),
            max_age: options.snapshot_max_age,
            max_nodes: options.max_nodes,
            max_bytes: options.max_bytes,
            max_node_size: if options.compressed { options.max_inflated_size } else { usize::MAX },
        })
    }
}
