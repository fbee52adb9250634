//! Getting the credentials for each attempt. Providers are user code, so they have a thread of their own.

use std::io;
use std::sync::mpsc::{self, SyncSender};

use tokio::sync::oneshot;
use zk_recipes_types::Result;

use super::credentials::{Credentials, CurrentCredentials};
use crate::runtime::spawn_thread;
use crate::transport::Host;

/// How many attempts may wait for a provider that is stuck. Further ones fail.
const MAX_WAITING: usize = 64;

type CredentialsRequest = (Host, oneshot::Sender<Result<CurrentCredentials, String>>);

enum Origin {
    Fixed(Box<Credentials>),
    Thread(SyncSender<CredentialsRequest>),
}

pub(super) struct CredentialSource {
    origin: Origin,
    pub(super) uses_tls: bool,
    /// TLS options that never change, with which hosts can be checked in advance.
    #[cfg(feature = "tls")]
    fixed_tls: Option<super::tls::Connector>,
}

impl CredentialSource {
    pub(super) fn start(credentials: Credentials) -> Result<Self> {
        #[cfg(feature = "tls")]
        let (uses_tls, fixed_tls) = match credentials.tls.clone().transpose()? {
            Some(super::credentials::Setting::Fixed(tls)) => (true, Some(tls)),
            renewed => (renewed.is_some(), None),
        };
        #[cfg(not(feature = "tls"))]
        let uses_tls = false;
        let origin = if credentials.are_renewed() {
            Origin::Thread(spawn(credentials)?)
        } else {
            Origin::Fixed(credentials.into())
        };
        Ok(Self {
            origin,
            uses_tls,
            #[cfg(feature = "tls")]
            fixed_tls,
        })
    }

    /// If so, a refusal does not end the client, since the next credentials may be accepted.
    pub(super) fn is_renewed(&self) -> bool {
        matches!(self.origin, Origin::Thread(_))
    }

    /// Checks that connections to this host can be attempted.
    pub(super) fn check(&self, host: &Host) -> Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.fixed_tls {
            tls.server_name(host)?;
        }
        let _ = host;
        Ok(())
    }

    pub(super) async fn for_host(&self, host: &Host) -> io::Result<CurrentCredentials> {
        let credentials = match &self.origin {
            Origin::Fixed(credentials) => credentials.for_host(host),
            Origin::Thread(requests) => {
                let (reply, answer) = oneshot::channel();
                let _ = requests.try_send((host.clone(), reply));
                answer.await.map_err(|_| {
                    io::Error::other(format!(
                        "the credentials provider has not answered {MAX_WAITING} earlier calls"
                    ))
                })?
            }
        };
        credentials.map_err(io::Error::other)
    }
}

fn spawn(credentials: Credentials) -> Result<SyncSender<CredentialsRequest>> {
    let (sender, requests) = mpsc::sync_channel::<CredentialsRequest>(MAX_WAITING);
    let answer = move || {
        for (host, reply) in requests.into_iter().filter(|(_, reply)| !reply.is_closed()) {
            let _ = reply.send(credentials.for_host(&host));
        }
    };
    spawn_thread("zk-credentials", answer).map(|()| sender)
}
