//! Tests of the reader with corrupt files, and of the writer with a full disk.

use std::io::{self, Cursor, Write};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use zk_recipes_core::{Error, ErrorKind, ZPath};

use super::format::{Ensemble, HEADER_SIZE, SnapshotFile, Timestamps};
use super::orphaned_temp_files::OrphanedTempFiles;
use super::replace::replace;
use super::{read, write};
use crate::engine::Engine;
use crate::filter::PathFilter;
use crate::options::Options;
use crate::publisher::Publisher;
use crate::{Problem, Snapshot, Znode};

fn path(text: &str) -> ZPath {
    ZPath::new(text).unwrap()
}

fn options() -> Options {
    Options { snapshot_file: Some("in memory".into()), ..Options::new(true, usize::MAX) }
}

fn new_snapshot_file(namespace: &str, root: &str, options: &Options) -> SnapshotFile {
    let file =
        SnapshotFile::new(&path(namespace), &PathFilter::subtree(path(root)), options).unwrap();
    SnapshotFile { ensemble: Ensemble { name: String::new(), hosts: vec!["zk:1".into()] }, ..file }
}

fn sample_file(time: SystemTime) -> Vec<u8> {
    let nodes =
        ["/r", "/r/a", "/r/a/b", "/r/größe"].map(|text| Znode::new(path(text), text.repeat(9)));
    let problem = Problem::new(path("/r/secret"), Error::new(ErrorKind::NoAuth, "read", "refused"));
    let snapshot = Snapshot::new("/r", nodes).unwrap().with_problem(problem);
    let file = new_snapshot_file("/n", "/r", &options());
    let mut bytes = Cursor::new(Vec::new());
    write(&mut bytes, &file, &snapshot, Timestamps { current: time, confirmed: time }).unwrap();
    bytes.into_inner()
}

/// Returns the snapshot that a cache would serve, or the reason why it ignores the file.
fn restore(
    bytes: &[u8],
    namespace: &str,
    root: &str,
    mut options: Options,
) -> Result<Snapshot, String> {
    let file = new_snapshot_file(namespace, root, &options);
    let (saved, _) = read(Cursor::new(bytes), &file).map_err(|error| error.0)?;
    let filter = options.take_path_filter(&path(root)).unwrap();
    let mut engine = Engine::new(filter.clone(), options);
    let publisher = Publisher::new(filter, 0);
    engine
        .handle_saved_contents(saved)
        .inspect_err(|_| assert_eq!((engine.node_count(), engine.byte_count()), (0, 0)))?;
    publisher.publish(engine.poll_update().unwrap(), std::time::Instant::now());
    Ok(publisher.snapshot())
}

fn corrupt(bytes: &mut Vec<u8>, from: usize, rng: &mut Rng) {
    let at = rng.usize(from..bytes.len());
    let end = (at + rng.usize(1..20)).min(bytes.len());
    match rng.u8(..6) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes[at] = rng.u8(..),
        2 => bytes[at..end].fill([0, 0xdb, 0xdd, 0xff][rng.usize(..4)]),
        3 => drop(bytes.drain(at..end)),
        4 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        _ => bytes.truncate(at),
    }
}

#[test]
fn every_corrupt_file_is_rejected() {
    let intact = sample_file(SystemTime::now());
    assert_eq!(restore(&intact, "/n", "/r", options()).unwrap().len(), 4);
    for seed in 0..20_000 {
        let mut bytes = intact.clone();
        corrupt(&mut bytes, 0, &mut Rng::with_seed(seed));
        assert!(bytes == intact || restore(&bytes, "/n", "/r", options()).is_err(), "seed {seed}");
    }
}

#[test]
fn corruption_with_a_valid_checksum_causes_an_error_or_a_valid_tree_within_the_limits() {
    let intact = sample_file(SystemTime::now());
    let mut accepted = 0;
    for seed in 0..50_000 {
        let mut bytes = intact.clone();
        corrupt(&mut bytes, HEADER_SIZE, &mut Rng::with_seed(seed));
        let (header, body) = bytes.split_at_mut(HEADER_SIZE);
        let mut checksum = flate2::Crc::new();
        checksum.update(body);
        header[12..20].copy_from_slice(&(body.len() as u64).to_be_bytes());
        header[20..].copy_from_slice(&checksum.sum().to_be_bytes());
        let limited = Options { max_nodes: 5, max_bytes: 300, ..options() };
        if let Ok(snapshot) = restore(&bytes, "/n", "/r", limited) {
            assert_eq!(snapshot.iter().count(), snapshot.len(), "seed {seed}");
            assert!(snapshot.iter().map(Znode::size).sum::<usize>() <= 300, "seed {seed}");
            accepted += 1;
        }
    }
    assert!((1000..49_000).contains(&accepted), "{accepted}");
}

#[test]
fn each_reason_to_ignore_a_file_is_named() {
    let hour = Duration::from_secs(3600);
    let intact = sample_file(SystemTime::now() - hour);
    let changed = |at: usize| [&intact[..at], &[intact[at] + 1], &intact[at + 1..]].concat();
    let aged = |age| Options { snapshot_max_age: Some(age), ..options() };
    let cause = |bytes: &[u8], options| restore(bytes, "/n", "/r", options).unwrap_err();
    for (cause, expected) in [
        (cause(&[], options()), "empty"),
        (cause(&intact[..5], options()), "truncated header"),
        (cause(&intact[..intact.len() - 1], options()), "truncated body"),
        (cause(b"{}", options()), "not a snapshot file"),
        (cause(&changed(11), options()), "newer format 3"),
        (cause(&changed(100), options()), "checksum"),
        (restore(&intact, "/m", "/r", options()).unwrap_err(), "another namespace: \"/n\""),
        (restore(&intact, "/n", "/s", options()).unwrap_err(), "another path: \"/r\""),
        (cause(&intact, Options { max_depth: 7, ..options() }), "other options"),
        (cause(&intact, Options { include_root: false, ..options() }), "other options"),
        (cause(&intact, Options { compressed: true, ..options() }), "other options"),
        (cause(&intact, Options { cache_data: false, ..options() }), "other options"),
        (cause(&intact, Options { max_nodes: 4, ..options() }), "limit of 4 nodes"),
        (cause(&intact, Options { max_bytes: 100, ..options() }), "more bytes"),
        (cause(&intact, aged(hour / 2)), "too old"),
        (cause(&sample_file(SystemTime::now() + hour), aged(hour / 2)), "ahead"),
    ] {
        assert!(cause.contains(expected), "{cause:?} lacks {expected:?}");
    }
    assert!(restore(&intact, "/n", "/r", aged(2 * hour)).is_ok());
}

#[test]
fn a_full_disk_leaves_the_previous_file_and_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("cache");
    replace(&file, |target| target.write_all(b"previous"), || true).unwrap();
    let full = replace(
        &file,
        |target| target.write_all(b"ne").and(Err(io::ErrorKind::StorageFull.into())),
        || true,
    );
    assert_eq!(full.unwrap_err().kind(), io::ErrorKind::StorageFull);
    assert_eq!(std::fs::read(&file).unwrap(), b"previous");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn removing_orphaned_temp_files_does_not_fail_a_save_in_progress() {
    let directory = tempfile::tempdir().unwrap();
    let names = ["cache.0123456789abcdef.tmp", "cache.mine.tmp", "other.0123456789abcdef.tmp"];
    names.iter().for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
    let file = directory.path().join("cache");
    let another_start = std::sync::Once::new();
    let write = |target: &mut std::fs::File| {
        another_start.call_once(|| OrphanedTempFiles::for_directory_of(&file).remove(&file));
        target.write_all(b"new")
    };
    replace(&file, write, || true).unwrap();
    assert_eq!(std::fs::read(&file).unwrap(), b"new");
    assert_eq!(names.map(|name| directory.path().join(name).exists()), [false, true, true]);
}
