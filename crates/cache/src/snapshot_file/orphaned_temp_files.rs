//! Deletes the temporary files of processes that were killed during a save.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::replace::{directory_and_prefix, prefix_of_temporary};

static DIRECTORIES: Mutex<BTreeMap<PathBuf, Weak<OrphanedTempFiles>>> = Mutex::new(BTreeMap::new());

/// The temporary files in one directory. All caches that use the directory at the same time share
/// one listing.
pub(super) struct OrphanedTempFiles {
    directory: PathBuf,
    by_prefix: OnceLock<BTreeMap<Vec<u8>, Vec<OsString>>>,
}

impl OrphanedTempFiles {
    pub(super) fn for_directory_of(file: &Path) -> Arc<Self> {
        let directory = directory_and_prefix(file).0.to_owned();
        let mut known = DIRECTORIES.lock();
        known.get(&directory).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Self { directory: directory.clone(), by_prefix: OnceLock::new() });
            known.insert(directory, Arc::downgrade(&new));
            new
        })
    }

    /// Deletes the temporary files that belong to `file`. It blocks.
    pub(super) fn remove(&self, file: &Path) {
        let names = self.by_prefix.get_or_init(|| self.list());
        for name in names.get(directory_and_prefix(file).1.as_encoded_bytes()).into_iter().flatten()
        {
            let _ = fs::remove_file(self.directory.join(name));
        }
    }

    fn list(&self) -> BTreeMap<Vec<u8>, Vec<OsString>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for sibling in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let name = sibling.file_name();
            if let Some(prefix) = prefix_of_temporary(&name) {
                found.entry(prefix.to_vec()).or_default().push(name);
            }
        }
        found
    }
}

impl Drop for OrphanedTempFiles {
    fn drop(&mut self) {
        if let Entry::Occupied(entry) = DIRECTORIES.lock().entry(self.directory.clone())
            && entry.get().strong_count() == 0
        {
            entry.remove();
        }
    }
}
