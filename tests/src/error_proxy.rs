//! A TCP proxy that answers selected requests with an error code, and forwards all others.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// The offset of the error code in a reply, behind its xid and zxid.
const ERROR_CODE_OFFSET: usize = 12;

/// The request types that tests inject errors into, with their wire values.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Opcode {
    Exists = 3,
    GetData = 4,
    SetData = 5,
    Multi = 14,
    MultiRead = 22,
    AddWatch = 106,
}

#[derive(Debug)]
struct Rule {
    opcode: Opcode,
    path: String,
    error_code: i32,
}

#[derive(Debug, Default)]
struct State {
    rules: Vec<Rule>,
    error_count: usize,
}

impl State {
    fn find_error_code(&mut self, request: &[u8]) -> Option<i32> {
        let rule = self.rules.iter().find(|rule| {
            let path = rule.path.as_bytes();
            request[4..8] == (rule.opcode as i32).to_be_bytes()
                && request.windows(path.len()).any(|bytes| bytes == path)
        })?;
        self.error_count += 1;
        Some(rule.error_code)
    }
}

/// The proxy. It stops accepting connections when it is dropped.
#[derive(Debug)]
pub struct ErrorProxy {
    address: String,
    state: Arc<Mutex<State>>,
    listener_task: JoinHandle<()>,
}

impl ErrorProxy {
    /// Listens on a loopback port, and forwards each connection to `server_address`.
    pub async fn start(server_address: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::<Mutex<State>>::default();
        let server_address = server_address.to_owned();
        let task_state = state.clone();
        let listener_task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay_connection(client, server_address.clone(), task_state.clone()));
            }
        });
        Self { address, state, listener_task }
    }

    /// The proxy's `host:port`.
    pub fn connect_string(&self) -> &str {
        &self.address
    }

    /// Answers each request of type `opcode` that contains `path` with `error_code`. The server
    /// does not receive these requests.
    pub fn inject_error(&self, opcode: Opcode, path: &str, error_code: i32) {
        self.state.lock().unwrap().rules.push(Rule { opcode, path: path.to_owned(), error_code });
    }

    /// Forwards all later requests.
    pub fn clear_errors(&self) {
        self.state.lock().unwrap().rules.clear();
    }

    /// The number of requests that were answered with an injected error.
    pub fn error_count(&self) -> usize {
        self.state.lock().unwrap().error_count
    }
}

impl Drop for ErrorProxy {
    fn drop(&mut self) {
        self.listener_task.abort();
    }
}

async fn relay_connection(
    mut client: TcpStream,
    server_address: String,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server_address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // The handshake has no request header.
    write_frame(&mut server, &read_frame(&mut client).await?).await?;
    write_frame(&mut client, &read_frame(&mut server).await?).await?;

    let (mut client_reader, mut client_writer) = client.split();
    let (mut server_reader, mut server_writer) = server.split();
    let error_codes_by_xid = Mutex::new(HashMap::new());
    let forward_requests = async {
        loop {
            let mut request = read_frame(&mut client_reader).await?;
            let error_code = state.lock().unwrap().find_error_code(&request);
            if let Some(error_code) = error_code {
                error_codes_by_xid.lock().unwrap().insert(request[..4].to_vec(), error_code);
                // An `exists` of the root keeps the reply's position in the stream.
                request.truncate(4);
                request.extend([Opcode::Exists as i32, 1].map(i32::to_be_bytes).concat());
                request.extend(b"/\0");
            }
            write_frame(&mut server_writer, &request).await?;
        }
    };
    let forward_replies = async {
        loop {
            let mut reply = read_frame(&mut server_reader).await?;
            let error_code = error_codes_by_xid.lock().unwrap().remove(&reply[..4]);
            if let Some(error_code) = error_code {
                reply.truncate(ERROR_CODE_OFFSET);
                reply.extend(error_code.to_be_bytes());
            }
            write_frame(&mut client_writer, &reply).await?;
        }
    };
    tokio::select! {
        result = forward_requests => result,
        result = forward_replies => result,
    }
}

/// Reads one length-prefixed frame of the ZooKeeper protocol.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

/// Writes `frame` with its length prefix.
pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}
