//! Parses and validates a snapshot file.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::time::{Duration, UNIX_EPOCH};

use flate2::CrcReader;
use rmp::decode::{read_array_len, read_bin_len, read_bool, read_int, read_str_len};
use zk_recipes_connection::time;
use zk_recipes_core::{Error, ZPath};

use super::format::{
    BODY_FIELDS, BODY_FIELDS_V1, BUFFER_SIZE, Ensemble, HEADER_SIZE, MAGIC, MAX_TEXT_BYTES,
    NODE_FIELDS, PROBLEM_FIELDS, PROBLEM_KINDS, SnapshotFile, VERSION,
};
use crate::engine::SavedContents;
use crate::node_meta::NodeMeta;
use crate::{Problem, Znode};

/// The reason why a file cannot be loaded.
#[derive(Debug)]
pub(crate) struct LoadError(pub(crate) String);

/// Any parse error means that the file is corrupt.
impl<E: std::error::Error> From<E> for LoadError {
    fn from(cause: E) -> Self {
        Self(format!("corrupt file: {cause}"))
    }
}

fn require(condition: bool, cause: impl FnOnce() -> String) -> Result<(), LoadError> {
    condition.then_some(()).ok_or_else(|| LoadError(cause()))
}

/// Returns the contents, and the time since they were last known to be current.
pub(crate) fn read(
    mut source: impl Read + Seek,
    file: &SnapshotFile,
) -> Result<(SavedContents, Duration), LoadError> {
    let header = read_header(&mut source)?;
    let mut body = BufReader::with_capacity(BUFFER_SIZE, CrcReader::new(&mut source));
    io::copy(&mut body, &mut io::sink()).map_err(io_error)?;
    let checksum = body.get_ref().crc().sum();
    require(checksum == header.checksum, || {
        format!(
            "corrupt body: expected the checksum {:#010x}, found {checksum:#010x}",
            header.checksum
        )
    })?;
    source.seek(SeekFrom::Start(HEADER_SIZE as u64))?;
    BodyParser::new(source, header, file).read()
}

/// Returns the `confirmed` time of a file that belongs to this cache, in milliseconds since the
/// Unix epoch. It reads only the start of the file.
pub(super) fn read_confirmed(
    mut source: impl Read + Seek,
    file: &SnapshotFile,
) -> Result<u64, LoadError> {
    let header = read_header(&mut source)?;
    BodyParser::new(source, header, file).read_identity()
}

struct Header {
    version: u32,
    /// The length of the body in bytes.
    length: u64,
    checksum: u32,
}

fn io_error(cause: io::Error) -> LoadError {
    LoadError(cause.to_string())
}

fn read_header(source: &mut (impl Read + Seek)) -> Result<Header, LoadError> {
    let size = source.seek(SeekFrom::End(0)).map_err(io_error)?;
    require(size > 0, || "the file is empty".into())?;
    let mut header = [0; HEADER_SIZE];
    let header_len = size.min(HEADER_SIZE as u64) as usize;
    source
        .rewind()
        .and_then(|()| source.read_exact(&mut header[..header_len]))
        .map_err(io_error)?;
    require(MAGIC.starts_with(&header[..header_len.min(8)]), || {
        format!("not a snapshot file: expected the magic bytes \"{}\"", MAGIC.escape_ascii())
    })?;
    require(header_len == HEADER_SIZE, || {
        format!("truncated header: expected {HEADER_SIZE} bytes, found {header_len}")
    })?;

    let version = u32::from_be_bytes(header[8..12].try_into()?);
    let length = u64::from_be_bytes(header[12..20].try_into()?);
    let checksum = u32::from_be_bytes(header[20..].try_into()?);
    require(version <= VERSION, || {
        format!(
            "the file has the newer format {version}; this release reads up to format {VERSION}"
        )
    })?;
    let found = size - HEADER_SIZE as u64;
    require(found >= length, || format!("truncated body: expected {length} bytes, found {found}"))?;
    require(found == length, || {
        format!("corrupt header: expected a body of {length} bytes, found {found}")
    })?;
    require(version > 0, || {
        format!("corrupt header: expected a format from 1 to {VERSION}, found 0")
    })?;
    Ok(Header { version, length, checksum })
}

/// The parser of the body. It checks each length against the cache's limits and the file's size
/// before it allocates.
struct BodyParser<'a, R> {
    input: BufReader<R>,
    header: Header,
    file: &'a SnapshotFile,
    /// The bytes of paths and data that are left under `max_bytes`.
    free_bytes: usize,
    buffer: Vec<u8>,
}

impl<'a, R: Read> BodyParser<'a, R> {
    fn new(source: R, header: Header, file: &'a SnapshotFile) -> Self {
        let input = BufReader::with_capacity(BUFFER_SIZE, source);
        Self { input, header, file, free_bytes: file.max_bytes, buffer: Vec::new() }
    }

    /// Checks that the file belongs to this cache, and returns its `confirmed` time, or 0 for
    /// version 1.
    fn read_identity(&mut self) -> Result<u64, LoadError> {
        let SnapshotFile { namespace, path, options, ensemble, .. } = self.file;
        self.expect_array(if self.header.version == 1 { BODY_FIELDS_V1 } else { BODY_FIELDS })?;
        self.expect_text("for another namespace", namespace.as_str())?;
        self.expect_text("for another path", path.as_str())?;
        self.expect_text("with other options", options)?;
        if self.header.version == 1 {
            return Ok(0);
        }
        let name = self.read_text(ensemble.name.len() + MAX_TEXT_BYTES)?.to_owned();
        let hosts = (0..read_array_len(&mut self.input)?)
            .map(|_| self.read_text(MAX_TEXT_BYTES).map(str::to_owned));
        let saved = Ensemble { name, hosts: hosts.collect::<Result<_, _>>()? };
        match ensemble.describe_mismatch(&saved) {
            Some(mismatch) => {
                Err(LoadError(format!("the file was written for another ensemble: {mismatch}")))
            }
            None => Ok(read_int(&mut self.input)?),
        }
    }

    fn read(mut self) -> Result<(SavedContents, Duration), LoadError> {
        let SnapshotFile { max_age, max_nodes, .. } = self.file;
        self.read_identity()?;

        let time = UNIX_EPOCH.checked_add(Duration::from_millis(read_int(&mut self.input)?));
        let age = time::wall_time().duration_since(time.unwrap_or(UNIX_EPOCH));
        let (age, time_ahead) =
            age.map_or_else(|e| (Duration::ZERO, e.duration()), |age| (age, Duration::ZERO));
        let limit = max_age.unwrap_or(Duration::MAX);
        require(age <= limit, || {
            format!(
                "the file is too old: its age is {age:.0?}, and `snapshot_max_age` is {limit:?}"
            )
        })?;
        require(time_ahead <= limit, || {
            format!(
                "the file's timestamp is {time_ahead:.0?} ahead of the clock, \
                 and `snapshot_max_age` is {limit:?}"
            )
        })?;

        let is_consistent = read_bool(&mut self.input)?;
        let too_many = |found: usize| {
            format!(
                "the file exceeds the limit of {max_nodes} nodes (`max_nodes`): found at least {found}"
            )
        };
        let count = read_array_len(&mut self.input)? as usize;
        require(count <= *max_nodes, || too_many(count))?;
        let nodes = (0..count).map(|_| self.read_node()).collect::<Result<_, _>>()?;
        let mut saved = SavedContents {
            nodes,
            problems: Vec::new(),
            overflow: None,
            outdated: Vec::new(),
            is_consistent,
        };
        for _ in 0..read_array_len(&mut self.input)? {
            match self.read_problem()? {
                (problem, true) => saved.overflow = Some(problem),
                (problem, false) => saved.problems.push(problem),
            }
            let total = count + saved.problems.len();
            require(total <= *max_nodes, || too_many(total))?;
        }
        if self.header.version > 1 {
            let outdated = read_array_len(&mut self.input)? as usize;
            require(outdated <= count, || {
                format!("corrupt body: expected at most {count} outdated nodes, found {outdated}")
            })?;
            saved.outdated = (0..outdated)
                .map(|_| Ok(self.read_problem()?.0))
                .collect::<Result<_, LoadError>>()?;
        }
        require(self.input.read(&mut [0])? == 0, || {
            "corrupt body: unexpected bytes after the last field".into()
        })?;
        Ok((saved, age))
    }

    fn read_node(&mut self) -> Result<Znode, LoadError> {
        self.expect_array(NODE_FIELDS)?;
        let path = ZPath::new(self.read_text(self.free_bytes)?)?;
        self.free_bytes -= path.as_str().len();
        let input = &mut self.input;
        let meta = NodeMeta {
            czxid: read_int(input)?,
            mzxid: read_int(input)?,
            ctime: read_int(input)?,
            mtime: read_int(input)?,
            owner: read_int(input)?,
            version: read_int(input)?,
            acl_version: read_int(input)?,
            is_large: read_bool(input)?,
            has_data: self.file.keeps_data,
        };
        let size = read_bin_len(input)?;
        let data = self.read_bytes(size, self.free_bytes.min(self.file.max_node_size))?;
        let node = Znode::from_parts(path, meta, data);
        self.free_bytes -= size as usize;
        Ok(node)
    }

    /// Also returns whether it is the overflow problem.
    fn read_problem(&mut self) -> Result<(Problem, bool), LoadError> {
        self.expect_array(PROBLEM_FIELDS)?;
        let path = ZPath::new(self.read_text(self.file.max_bytes.max(MAX_TEXT_BYTES))?)?;
        let kind = PROBLEM_KINDS.get(read_int::<usize, _>(&mut self.input)?);
        let error = Error::new(
            *kind.unwrap_or(&PROBLEM_KINDS[0]),
            "cache",
            self.read_text(MAX_TEXT_BYTES)?,
        );
        Ok((Problem::new(path, error), read_bool(&mut self.input)?))
    }

    fn expect_array(&mut self, fields: u32) -> Result<(), LoadError> {
        let found = read_array_len(&mut self.input)?;
        require(found == fields, || {
            format!("corrupt MessagePack array: expected {fields} elements, found {found}")
        })
    }

    fn expect_text(&mut self, mismatch: &str, expected: &str) -> Result<(), LoadError> {
        let found = self.read_text(expected.len() + MAX_TEXT_BYTES)?;
        require(found == expected, || {
            format!("the file was written {mismatch}: {found:?}, expected {expected:?}")
        })
    }

    fn read_text(&mut self, limit: usize) -> Result<&str, LoadError> {
        let size = read_str_len(&mut self.input)?;
        Ok(str::from_utf8(self.read_bytes(size, limit)?)?)
    }

    fn read_bytes(&mut self, size: u32, limit: usize) -> Result<&[u8], LoadError> {
        require(u64::from(size) <= self.header.length, || {
            format!(
                "corrupt length: a field has {size} bytes, but the body has {}",
                self.header.length
            )
        })?;
        require(size as usize <= limit, || {
            format!(
                "the file has more bytes than `max_bytes` or `max_inflated_size` allows: \
                 expected a field of at most {limit} bytes, found {size}"
            )
        })?;
        self.buffer.reserve_exact((size as usize).saturating_sub(self.buffer.len()));
        self.buffer.resize(size as usize, 0);
        self.input.read_exact(&mut self.buffer)?;
        Ok(&self.buffer)
    }
}
