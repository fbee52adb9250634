//! Replaces a file atomically, by writing a temporary file in the same directory and renaming it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use tempfile::PersistError;

const SUFFIX: &str = ".tmp";
const RANDOM_CHARACTERS: usize = 16;

/// Whether a regular file exists at `path`. Any other file type is an error: opening a pipe would
/// block, and a device must not be replaced.
pub(super) fn is_file(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => Ok(true),
        Ok(_) => Err(io::Error::other("`snapshot_file` is not a regular file")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(cause),
    }
}

/// Returns whether the file was replaced. That requires `may_replace` to return true immediately
/// before the rename. After an error the file is unchanged.
pub(super) fn replace(
    path: &Path,
    write: impl Fn(&mut File) -> io::Result<()>,
    may_replace: impl Fn() -> bool,
) -> io::Result<bool> {
    let (directory, prefix) = directory_and_prefix(path);
    if !is_file(path)? {
        fs::create_dir_all(directory)?;
    } else if !may_replace() {
        return Ok(false);
    }
    // Another process that is starting may delete the temporary file as an orphan, so retry.
    let mut attempts_left = 3;
    loop {
        let mut builder = tempfile::Builder::new();
        let mut file = builder
            .prefix(&prefix)
            .rand_bytes(RANDOM_CHARACTERS)
            .suffix(SUFFIX)
            .tempfile_in(directory)?;
        write(file.as_file_mut())?;
        file.as_file().sync_all()?;
        if !may_replace() {
            return Ok(false);
        }
        let Err(PersistError { error: cause, .. }) = file.persist(path) else { return Ok(true) };
        attempts_left -= 1;
        if cause.kind() != ErrorKind::NotFound || attempts_left == 0 {
            return Err(cause);
        }
    }
}

/// Returns the prefix of `name`, if it is the name of a temporary file.
pub(super) fn prefix_of_temporary(name: &OsStr) -> Option<&[u8]> {
    let stem = name.as_encoded_bytes().strip_suffix(SUFFIX.as_bytes())?;
    let (prefix, random) = stem.split_last_chunk::<RANDOM_CHARACTERS>()?;
    random.iter().all(u8::is_ascii_alphanumeric).then_some(prefix)
}

/// Returns the directory and the name prefix of the temporary files for `path`.
pub(super) fn directory_and_prefix(path: &Path) -> (&Path, OsString) {
    let mut prefix = path.file_name().unwrap_or_default().to_owned();
    prefix.push(".");
    (path.parent().unwrap_or(path), prefix)
}
