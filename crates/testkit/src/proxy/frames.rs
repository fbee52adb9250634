//! The subset of ZooKeeper's wire format that is needed to classify frames and to close a session.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The number of leading bytes of each frame that are inspected.
const HEAD_LENGTH: usize = 64;
pub(super) const PING: i32 = 11;
const CLOSE_SESSION: i32 = -11;
const EXISTS: i32 = 3;
const CHECK: i32 = 13;
const MULTI: i32 = 14;
const AUTH: i32 = 100;
const SASL: i32 = 102;
const THROTTLED: i32 = -127;

/// Whether a request changes nodes.
pub(super) fn is_write(request: &[u8]) -> bool {
    // After the header, a transaction has 9 bytes before each operation, and -1 after the last.
    let after_check = 25usize.saturating_add(read_i32(request, 17) as usize);
    let is_one_check = read_i32(request, 8) == CHECK && read_i32(request, after_check) == -1;
    match read_i32(request, 4) {
        MULTI => !is_one_check,
        opcode => matches!(opcode, 1 | 2 | 5 | 7 | 15 | 19 | 21),
    }
}

/// Whether a server may throttle a request. It never does so for authentication.
pub(super) fn can_be_throttled(request: &[u8]) -> bool {
    !matches!(read_i32(request, 4), PING | CLOSE_SESSION | AUTH | SASL)
}

/// A request that changes nothing, to keep a throttled request's position in the stream.
pub(super) fn placeholder(xid: i32) -> Vec<u8> {
    [&[xid, EXISTS, 1].map(i32::to_be_bytes).concat()[..], b"/\0"].concat()
}

/// The reply to a throttled request, built from the `reply` to its placeholder.
pub(super) fn throttled_reply(reply: &[u8]) -> Vec<u8> {
    [&reply[..reply.len().min(12)], &THROTTLED.to_be_bytes()].concat()
}

/// The 32-bit number at an offset of a frame.
pub(super) fn read_i32(frame: &[u8], offset: usize) -> i32 {
    frame.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| i32::from_be_bytes(*bytes))
}

/// The start of a frame.
pub(super) struct Frame<'a> {
    /// Its position in the stream, from 0.
    pub(super) index: u64,
    pub(super) length: usize,
    pub(super) head: &'a [u8],
    pub(super) can_be_replaced: bool,
}

/// Finds the frames in a stream of bytes. With another protocol, such as TLS, the frames are
/// meaningless, but the bytes pass unchanged.
#[derive(Default)]
pub(super) struct FrameScanner {
    /// The length and the first bytes of the present frame.
    head: Vec<u8>,
    /// Whether those bytes are buffered, so that the frame can be replaced.
    is_buffered: bool,
    /// The number of bytes of the current frame that follow its head and have not arrived.
    remaining_length: usize,
    /// Whether those bytes are discarded, because the frame was replaced.
    is_discarding: bool,
    frame_count: u64,
}

impl FrameScanner {
    /// Returns the bytes to forward. `inspect` sees each frame. If `may_replace` was set when that
    /// frame began, `inspect` can return a replacement.
    pub(super) fn scan(
        &mut self,
        mut bytes: &[u8],
        may_replace: bool,
        mut inspect: impl FnMut(Frame<'_>) -> Option<Vec<u8>>,
    ) -> Vec<u8> {
        let mut output = Vec::with_capacity(bytes.len());
        loop {
            let body;
            (body, bytes) = bytes.split_at(self.remaining_length.min(bytes.len()));
            self.remaining_length -= body.len();
            output.extend(if self.is_discarding { &[] } else { body });
            let length = read_i32(&self.head, 0).unsigned_abs() as usize;
            let missing_length = 4 + length.min(HEAD_LENGTH) - self.head.len();
            if missing_length == 0 {
                let index = self.frame_count;
                let head = &self.head[4..];
                let can_be_replaced = self.is_buffered;
                let replacement = inspect(Frame { index, length, head, can_be_replaced });
                let replacement = replacement.filter(|_| can_be_replaced);
                match &replacement {
                    Some(new) => {
                        output.extend([&(new.len() as u32).to_be_bytes(), &new[..]].concat())
                    }
                    None if can_be_replaced => output.extend(&self.head),
                    None => {}
                }
                self.frame_count = index + 1;
                self.remaining_length = length.saturating_sub(HEAD_LENGTH);
                self.is_discarding = replacement.is_some();
                self.head.clear();
            } else if bytes.is_empty() {
                return output;
            } else {
                self.is_buffered =
                    if self.head.is_empty() { may_replace } else { self.is_buffered };
                let taken;
                (taken, bytes) = bytes.split_at(missing_length.min(bytes.len()));
                self.head.extend(taken);
                output.extend(if self.is_buffered { &[] } else { taken });
            }
        }
    }
}

/// Resumes the session of the connect response `connect_response` on `server`, and closes it.
pub(super) async fn close_session(server: &str, connect_response: &[u8]) -> io::Result<()> {
    // A request has the last zxid seen after the version. The rest is as in the response.
    let (version, rest) = connect_response.split_at(4);
    let mut stream = TcpStream::connect(server).await?;
    if read_i32(&round_trip(&mut stream, &[version, &[0; 8], rest].concat()).await?, 4) > 0 {
        round_trip(&mut stream, &[1, CLOSE_SESSION].map(i32::to_be_bytes).concat()).await?;
    }
    Ok(())
}

async fn round_trip(stream: &mut TcpStream, frame: &[u8]) -> io::Result<Vec<u8>> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
    let mut reply = vec![0; (stream.read_u32().await? as usize).min(HEAD_LENGTH)];
    stream.read_exact(&mut reply).await.map(|_| reply)
}
