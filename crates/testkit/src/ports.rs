//! Choosing ports for servers.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};

use parking_lot::Mutex;

/// A port that is free, and that this process has not chosen before. It lies below the ephemeral
/// port range of outgoing connections, so it stays free while its server is stopped.
pub(crate) fn find_free_port() -> io::Result<u16> {
    static CHOSEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut chosen = CHOSEN.lock();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(1000);
    ports
        .find(|&port| chosen.insert(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .ok_or_else(|| {
            io::Error::other(
                "found no free port on 127.0.0.1 in 1000 attempts between 10000 and 32000",
            )
        })
}
