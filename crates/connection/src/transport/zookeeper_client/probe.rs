//! Finding out whether an address serves, and if not, why, without naming our session.
//!
//! The probe asks to resume a session that cannot exist. A server that is serving says at once that
//! it has expired, and stores nothing. Any other closes the connection or stays silent.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_net::TcpStream;
use futures_util::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use parking_lot::Mutex;

use super::credentials::CurrentCredentials;
use crate::runtime::time;
use crate::transport::{Address, no_session_error};

/// Real session ids hold the time at which their server started.
const NO_SUCH_SESSION: i64 = 1;

#[cfg(feature = "tls")]
const PORT_WITHOUT_TLS: &str = "this port does not use TLS; give the server's `secureClientPort`";
const PORT_REQUIRES_TLS: &str = "this port needs TLS; turn that on with `ClientBuilder::tls` or --tls-ca, or give the `clientPort`. \
     With `client.portUnification`, the server is not serving instead";

const TLS_ALERT: u8 = 21;
/// A TLS record with an empty hello, which a secure port answers with an alert.
const EMPTY_HELLO: [u8; 9] = [22, 3, 1, 0, 4, 1, 0, 0, 0];
const TLS_RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Which endpoints take only TLS. Without TLS, they look like a server that has no quorum.
///
/// A plain port logs an error when it is asked, so that happens seldom, and only until the client has
/// had a connection.
#[derive(Default)]
pub(super) struct SecurePorts {
    pub(super) has_connected: AtomicBool,
    answers: Mutex<HashMap<String, (Instant, bool)>>,
}

impl SecurePorts {
    async fn has(
        &self,
        address: &Address,
        open: impl Future<Output = io::Result<TcpStream>>,
    ) -> bool {
        if self.has_connected.load(Relaxed) {
            return false;
        }
        self.answers.lock().retain(|_, (at, _)| time::elapsed_since(*at) < TLS_RECHECK_INTERVAL);
        if let Some((_, is_secure)) = self.answers.lock().get(&address.endpoint) {
            return *is_secure;
        }
        let (Ok(mut stream), mut first) = (open.await, [0]) else { return false };
        let _ = stream.write_all(&EMPTY_HELLO).await;
        let is_secure = stream.read_exact(&mut first).await.is_ok() && first == [TLS_ALERT];
        self.answers.lock().insert(address.endpoint.clone(), (time::now(), is_secure));
        is_secure
    }
}

pub(super) async fn probe(
    address: &Address,
    credentials: &CurrentCredentials,
    secure_ports: &SecurePorts,
) -> io::Result<()> {
    let open = || async {
        let stream = TcpStream::connect(&address.endpoint).await?;
        stream.set_nodelay(true).map(|()| stream)
    };
    #[cfg(feature = "tls")]
    if let Some(tls) = &credentials.tls {
        if let Err(cause) = super::tls::Relay::bind().await {
            return Err(io::Error::other(format!(
                "TLS needs to listen on 127.0.0.1, which failed: {cause}"
            )));
        }
        return match tls.connect(&address.host, open().await?, ask).await {
            // The question holds no secret, so it can be asked without TLS.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {
                Err(ask(open().await?).await.map_or(error, |()| io::Error::other(PORT_WITHOUT_TLS)))
            }
            answer => answer.map_err(no_session_if_closed),
        };
    }
    let _ = credentials;
    match ask(open().await?).await {
        Err(_) if secure_ports.has(address, open()).await => {
            Err(io::Error::other(PORT_REQUIRES_TLS))
        }
        answer => answer.map_err(no_session_if_closed),
    }
}

fn no_session_if_closed(error: io::Error) -> io::Error {
    let is_closed = error.raw_os_error().is_some() || error.kind() == io::ErrorKind::UnexpectedEof;
    if is_closed { no_session_error() } else { error }
}

async fn ask(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let version_and_last_zxid = [0; 12];
    let timeout = 1000_i32;
    let password = [0; 16];
    let is_read_only = 0;
    let request = [
        &version_and_last_zxid[..],
        &timeout.to_be_bytes(),
        &NO_SUCH_SESSION.to_be_bytes(),
        &(password.len() as i32).to_be_bytes(),
        &password,
        &[is_read_only],
    ]
    .concat();
    stream.write_all(&[&(request.len() as i32).to_be_bytes(), &request[..]].concat()).await?;
    stream.flush().await?;
    let mut start = [0; 4];
    stream.read_exact(&mut start).await?;
    match start {
        // The length of a short reply.
        [0, 0, 0, _] => Ok(()),
        [TLS_ALERT, 3, ..] => Err(io::Error::other(PORT_REQUIRES_TLS)),
        _ => Err(io::Error::other(
            "the port answers, but not as ZooKeeper does; give the `clientPort`",
        )),
    }
}
