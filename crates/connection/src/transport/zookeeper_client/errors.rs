//! What the raw client's errors and the server's error codes mean.

use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Error, ErrorKind as Kind};
use zookeeper_client as zk;

use crate::proto::server_error;

/// The codes that have no [`ErrorKind`](Kind) of their own, by their names in `KeeperException`.
/// Only those that say that the session is unusable on this connection count as a connection loss.
const CODES: [(i32, &str, Kind, &str); 16] = [
    (-1, "SYSTEMERROR", Kind::Other, "the server had an internal error"),
    (-2, "RUNTIMEINCONSISTENCY", Kind::Other, "the server found its state inconsistent"),
    (-3, "DATAINCONSISTENCY", Kind::Other, "the server found its data inconsistent"),
    (
        -4,
        "CONNECTIONLOSS",
        Kind::ConnectionLoss,
        "the server lost a connection that the request needed",
    ),
    (
        -5,
        "MARSHALLINGERROR",
        Kind::Other,
        "the server could not read the request or write the reply",
    ),
    (-7, "OPERATIONTIMEOUT", Kind::Timeout, "the operation timed out"),
    (-8, "BADARGUMENTS", Kind::InvalidArgument, "the request is invalid or over a limit"),
    (-12, "UNKNOWNSESSION", Kind::ConnectionLoss, "the server does not know the session"),
    (-13, "NEWCONFIGNOQUORUM", Kind::Other, "the new configuration has no quorum"),
    (-14, "RECONFIGINPROGRESS", Kind::Other, "another reconfiguration is in progress"),
    (-100, "APIERROR", Kind::Other, "the server refused the request"),
    (-113, "INVALIDCALLBACK", Kind::Other, "the callback is invalid"),
    (-120, "EPHEMERALONLOCALSESSION", Kind::Other, "a local session can have no ephemeral node"),
    (-121, "NOWATCHER", Kind::Other, "there is no such watch"),
    (-122, "REQUESTTIMEOUT", Kind::Timeout, "the request timed out"),
    (-123, "RECONFIGDISABLED", Kind::Other, "reconfiguration is disabled"),
];

/// The caller fills in the operation and the path.
pub(super) fn error_from_raw(raw: zk::Error) -> Error {
    server_error(match raw {
        zk::Error::NoNode => Kind::NoNode,
        zk::Error::NodeExists => Kind::NodeExists,
        zk::Error::BadVersion => Kind::BadVersion,
        zk::Error::NotEmpty => Kind::NotEmpty,
        zk::Error::NoChildrenForEphemerals => Kind::EphemeralParent,
        zk::Error::NoAuth => Kind::NoAuth,
        zk::Error::InvalidAcl => Kind::InvalidAcl,
        zk::Error::QuotaExceeded => Kind::QuotaExceeded,
        zk::Error::NotReadOnly => Kind::ReadOnly,
        zk::Error::Unimplemented => Kind::Unsupported,
        zk::Error::Throttled => Kind::Throttled,
        zk::Error::BadArguments(&"server error") => return error_from_code(-8),
        zk::Error::BadArguments(cause) => return Error::invalid("read", cause),
        zk::Error::MarshallingError => return error_from_code(-5),
        zk::Error::NoWatcher => return error_from_code(-121),
        zk::Error::ReconfigDisabled => return error_from_code(-123),
        zk::Error::UnexpectedErrorCode(code) => return error_from_code(code),
        // A broken connection has many names: `ConnectionLoss` on EOF, `Custom` on a timeout or an
        // I/O error, and whatever ended the session. None says that the request was not run.
        _ => return Error::reply_lost(),
    })
}

fn error_from_code(code: i32) -> Error {
    let known = CODES.into_iter().find(|(known, ..)| *known == code);
    let (_, name, kind, meaning) =
        known.unwrap_or((code, "an unknown code", Kind::Other, "the server refused the request"));
    Error::new(kind, "read", format!("error reply {name} ({code}): {meaning}"))
}

/// Whether a failed request says that its connection is of no more use.
pub(super) fn breaks_connection(error: &zk::Error) -> bool {
    *error != zk::Error::NoNode && error_from_raw(error.clone()).kind() == Kind::ConnectionLoss
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_named_and_breaks_the_connection_only_if_the_session_is_unusable() {
        for (raw, name, breaks) in [
            (zk::Error::UnexpectedErrorCode(-120), "EPHEMERALONLOCALSESSION (-120)", false),
            (zk::Error::UnexpectedErrorCode(-122), "REQUESTTIMEOUT (-122)", false),
            (zk::Error::UnexpectedErrorCode(-12), "UNKNOWNSESSION (-12)", true),
            (zk::Error::UnexpectedErrorCode(-999), "an unknown code (-999)", false),
            (zk::Error::ReconfigDisabled, "RECONFIGDISABLED (-123)", false),
        ] {
            assert_eq!(breaks_connection(&raw), breaks, "{name}");
            assert!(error_from_raw(raw).to_string().contains(name), "{name}");
        }
    }
}
