//! Serializes a snapshot in the file's format.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use flate2::CrcWriter;
use rmp::encode::{write_array_len, write_bin, write_bool, write_sint, write_str, write_uint};
use zk_recipes_types::__private::ErrorExt;

use super::format::{
    BODY_FIELDS, BUFFER_SIZE, HEADER_SIZE, MAGIC, MAX_TEXT_BYTES, NODE_FIELDS, PROBLEM_FIELDS,
    PROBLEM_KINDS, SnapshotFile, Timestamps, VERSION,
};
use crate::{Problem, Snapshot, Znode};

pub(crate) fn write(
    mut target: impl Write + Seek,
    file: &SnapshotFile,
    snapshot: &Snapshot,
    times: Timestamps,
) -> io::Result<()> {
    target.write_all(&[0; HEADER_SIZE])?;
    let mut body = BufWriter::with_capacity(BUFFER_SIZE, CrcWriter::new(&mut target));
    write_body(&mut body, file, snapshot, times)?;
    let checksum = body.into_inner()?.crc().sum();
    let length = target.stream_position()? - HEADER_SIZE as u64;
    target.seek(SeekFrom::Start(0))?;
    let header =
        [&MAGIC[..], &VERSION.to_be_bytes(), &length.to_be_bytes(), &checksum.to_be_bytes()];
    target.write_all(&header.concat())
}

fn write_body(
    body: &mut impl Write,
    file: &SnapshotFile,
    snapshot: &Snapshot,
    times: Timestamps,
) -> io::Result<()> {
    let contents = &snapshot.0.state.contents;
    let count = |count: usize| u32::try_from(count).map_err(io::Error::other);
    write_array_len(body, BODY_FIELDS)?;
    for text in [file.namespace.as_str(), file.path.as_str(), &file.options, &file.ensemble.name] {
        write_str(body, text)?;
    }
    write_array_len(body, count(file.ensemble.hosts.len())?)?;
    file.ensemble.hosts.iter().try_for_each(|host| write_str(body, host))?;
    for time in [times.confirmed, times.current] {
        write_uint(body, as_millis(time))?;
    }
    let kept = contents.undecodable.nodes().filter_map(Znode::usable_state);
    let outdated = Vec::from_iter(kept.filter_map(Znode::decode_error));
    write_bool(body, snapshot.is_consistent() && outdated.is_empty())?;

    write_array_len(body, count(contents.tree.len())?)?;
    contents
        .tree
        .nodes()
        .try_for_each(|node| write_node(body, node.usable_state().unwrap_or(node)))?;

    write_array_len(body, count(contents.problems.len() + contents.overflow.iter().len())?)?;
    contents.problems.values().try_for_each(|problem| write_problem(body, problem, false))?;
    contents.overflow.iter().try_for_each(|problem| write_problem(body, problem, true))?;
    write_array_len(body, count(outdated.len())?)?;
    outdated.iter().try_for_each(|problem| write_problem(body, problem, false))
}

pub(super) fn as_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn write_node(body: &mut impl Write, node: &Znode) -> io::Result<()> {
    let meta = node.meta();
    write_array_len(body, NODE_FIELDS)?;
    write_str(body, node.path().as_str())?;
    let versions = [meta.version.into(), meta.acl_version.into()];
    for number in
        [meta.czxid, meta.mzxid, meta.ctime, meta.mtime, meta.owner].iter().chain(&versions)
    {
        write_sint(body, *number)?;
    }
    write_bool(body, meta.is_large)?;
    Ok(write_bin(body, node.bytes())?)
}

fn write_problem(body: &mut impl Write, problem: &Problem, is_overflow: bool) -> io::Result<()> {
    let kind = PROBLEM_KINDS.iter().position(|kind| *kind == problem.error().kind());
    write_array_len(body, PROBLEM_FIELDS)?;
    write_str(body, problem.path().as_str())?;
    write_uint(body, kind.unwrap_or(0) as u64)?;
    // A character has at most four bytes.
    write_str(
        body,
        &String::from_iter(problem.error().cause_text().chars().take(MAX_TEXT_BYTES / 4)),
    )?;
    write_bool(body, is_overflow)
}
