//! A writer that speaks the protocol itself, for what our client cannot send: null data, and a
//! create within a transaction on ZooKeeper 3.4.

use tokio::net::TcpStream;

use crate::{read_frame, write_frame};

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const SET: i32 = 5;
const MULTI: i32 = 14;

/// A session of its own, which sends no pings.
#[derive(Debug)]
pub struct Wire {
    stream: TcpStream,
    namespace: String,
}

fn encode_integers(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn encode_string(text: Option<&str>) -> Vec<u8> {
    let length = text.map_or(-1, |text| text.len() as i32);
    [&length.to_be_bytes(), text.unwrap_or_default().as_bytes()].concat()
}

impl Wire {
    pub(crate) async fn connect(host: &str, namespace: &str) -> Self {
        let stream = TcpStream::connect(host).await.unwrap();
        let mut wire = Self { stream, namespace: namespace.to_owned() };
        wire.round_trip(&encode_integers(&[0, 0, 0, 60_000, 0, 0, 16, 0, 0, 0, 0])).await;
        wire
    }

    /// Commits one transaction, given as `"-/deleted +/created=1 ~/set=2"`. Without `=`, the data
    /// is null.
    pub async fn commit(&mut self, writes: &str) {
        let header = |opcode: i32, done: u8| {
            [encode_integers(&[opcode]), vec![done], encode_integers(&[-1])].concat()
        };
        let mut request = encode_integers(&[1, MULTI]);
        for write in writes.split_whitespace() {
            let (sign, node) = write.split_at(1);
            let (path, data) = node.split_once('=').map_or((node, None), |(p, d)| (p, Some(d)));
            let path = encode_string(Some(&format!("{}{path}", self.namespace)));
            let acl = [
                encode_integers(&[1, 31]),
                encode_string(Some("world")),
                encode_string(Some("anyone")),
            ]
            .concat();
            request.extend(match sign {
                "+" => [header(CREATE, 0), path, encode_string(data), acl, encode_integers(&[0])]
                    .concat(),
                "~" => [header(SET, 0), path, encode_string(data), encode_integers(&[-1])].concat(),
                _ => [header(DELETE, 0), path, encode_integers(&[-1])].concat(),
            });
        }
        request.extend(header(-1, 1));
        let reply = self.round_trip(&request).await;
        // The reply's error code, and the opcode of its first result, which is -1 for a failure.
        assert!(reply[12..16] == [0; 4] && reply[16] == 0, "the server refused {writes}");
    }

    async fn round_trip(&mut self, frame: &[u8]) -> Vec<u8> {
        write_frame(&mut self.stream, frame).await.unwrap();
        read_frame(&mut self.stream).await.unwrap()
    }
}
