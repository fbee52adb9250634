//! Carrying the raw client's bytes over our own TLS connection.
//!
//! The raw client takes no socket from us. So it connects to a loopback port that leads to the server.
//!
//! Another process could reach that port first, and would then speak with our certificate. So the raw
//! client is given a random session timeout as a password. The port takes one connection, and closes it
//! unless its first request has that number, which is then replaced by the real timeout.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use async_net::{TcpListener, TcpStream};
use futures_util::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::runtime::time;

/// The timeout follows the request's length, the protocol's version and the last zxid.
const TIMEOUT_OFFSET: usize = 4 + 4 + 8;

pub(crate) struct Relay {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
    password: u32,
}

impl Relay {
    /// The meaning of `PermissionDenied` from [`run`](Self::run).
    pub(crate) const WRONG_PASSWORD: &str = "the TLS relay received a wrong password: another \
        process connected to its port, or this release of `zookeeper-client` is incompatible and \
        changes the requested session timeout";

    pub(crate) async fn bind() -> io::Result<Self> {
        // It is positive, and so long that the raw client's own timers do not interfere.
        let password = time::uuid().as_fields().0 >> 2 | 1 << 30;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok(Self { address: listener.local_addr()?, listener, password })
    }

    /// What the raw client has to ask for as its session timeout.
    pub(crate) fn password(&self) -> Duration {
        Duration::from_millis(self.password.into())
    }

    /// Runs until either side closes.
    pub(crate) async fn run(
        self,
        mut server: impl AsyncRead + AsyncWrite + Unpin,
        session_timeout: Duration,
    ) -> io::Result<()> {
        let (mut client, _) = self.listener.accept().await?;
        drop(self.listener);
        client.set_nodelay(true)?;
        let mut start = [0; TIMEOUT_OFFSET + 4];
        client.read_exact(&mut start).await?;
        if start[TIMEOUT_OFFSET..] != self.password.to_be_bytes() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        start[TIMEOUT_OFFSET..]
            .copy_from_slice(&(session_timeout.as_millis() as u32).to_be_bytes());
        server.write_all(&start).await?;
        let (replies, requests) = server.split();
        tokio::select! {
            ended = forward(TcpStream::clone(&client), requests) => ended,
            ended = forward(replies, client) => ended,
        }
    }
}

/// Unlike `io::copy`, it flushes after each write, which TLS needs.
async fn forward(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures_util::io::Cursor;

    use super::*;

    #[tokio::test]
    async fn a_connection_without_the_password_gets_nothing_through() {
        let relay = Relay::bind().await.unwrap();
        let mut server = Cursor::new(Vec::new());
        let mut other_process = TcpStream::connect(relay.address).await.unwrap();
        other_process.write_all(&[0; 64]).await.unwrap();
        let ended = relay.run(&mut server, Duration::from_secs(1)).await;
        assert_eq!(
            (ended.unwrap_err().kind(), server.into_inner()),
            (io::ErrorKind::PermissionDenied, Vec::new())
        );
    }
}
