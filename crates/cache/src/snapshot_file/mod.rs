//! Saves a cache's contents to a file, and loads them at the start. `docs/snapshot-files.md` has
//! the format.
//!
//! `format` has the definitions that `read` and `write` share. `replace` replaces the file
//! atomically, and `saver` decides when to save which snapshot.

mod format;
mod orphaned_temp_files;
mod read;
mod replace;
mod saver;
#[cfg(test)]
mod tests;
mod threads;
mod write;

pub(crate) use self::format::SnapshotFile;
#[cfg(test)]
pub(crate) use self::format::Timestamps;
#[cfg(test)]
pub(crate) use self::read::read;
pub(crate) use self::saver::Saver;
#[cfg(test)]
pub(crate) use self::write::write;
