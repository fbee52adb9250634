//! These types were released in one crate, and are now re-exported from another. `cargo-semver-checks` does
//! not follow that, so the compiler checks here that each still has its path and its traits.

use std::borrow::Borrow;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::BitOr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use futures_util::Stream;
use zk_recipes_core::{
    Acl, ConnectionState, Error, ErrorKind, Permissions, SessionId, Stat, StateChanges, Tls,
    WatchMode, ZPath,
};
use zk_recipes_leader::Participant;

const fn shareable<T: Debug + Send + Sync + Unpin>() {}
const fn value<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
const fn comparable<T: Eq>() {}
const fn copyable<T: Copy>() {}
const fn hashable<T: Hash>() {}
const fn path<T: AsRef<str> + Borrow<str> + Display + FromStr + Ord + Hash>() {}
const fn id<T: Display + From<i64> + Into<i64>>() {}
const fn flags<T: BitOr<Output = T>>() {}
const fn error<T: std::error::Error + Clone>() {}
const fn states<T: Stream<Item = ConnectionState>>() {}

const _: () = {
    type Keys = (ConnectionState, ErrorKind, Permissions, SessionId, WatchMode);
    value::<(Keys, Acl, Participant, Stat, Tls, ZPath)>();
    comparable::<(Keys, Acl, Participant, Stat, ZPath)>();
    copyable::<(Keys, Stat)>();
    hashable::<Keys>();
    shareable::<(Error, StateChanges)>();
    path::<ZPath>();
    id::<SessionId>();
    flags::<Permissions>();
    error::<Error>();
    states::<StateChanges>();
};
