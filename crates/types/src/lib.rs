//! The values that the `zk-recipes` crates share. None of them does any I/O.
//!
//! Applications get them from `zk-recipes` or `zk-recipes-core`, which re-export them all.
//!
//! ```
//! use zk_recipes_types::{ErrorKind, ZPath};
//!
//! assert_eq!(ZPath::new("/a/").unwrap_err().kind(), ErrorKind::InvalidArgument);
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod acl;
mod error;
#[cfg(feature = "json")]
mod json;
mod macros;
mod path;
mod stat;
mod state;
mod user_code;

pub use crate::acl::{Acl, Permissions};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::path::ZPath;
pub use crate::stat::{SessionId, Stat};
pub use crate::state::{ConnectionState, WatchMode};

/// For the other crates of zk-recipes. It is outside the promise of compatibility.
#[doc(hidden)]
pub mod __private {
    pub use crate::acl::NO_PERMISSIONS;
    pub use crate::error::{ErrorExt, kind_name};
    #[cfg(feature = "json")]
    pub use crate::json::{change_json, encode_json_write, from_json, to_json};
    pub use crate::path::PathExt;
    pub use crate::stat::StatFields;
    pub use crate::user_code::{
        Cause, catch_panic, catch_panic_in, redact_message, run_user_code, run_user_task,
    };
    pub use crate::{__boxed_stream as boxed_stream, __debug_fields as debug_fields};
}
