//! Support code for the test suite and the fault tests.

mod client_registry;
mod context;
mod error_proxy;
mod event_recorder;
mod keys;
mod replica;
mod wait;
mod wire;

pub use crate::context::{
    TestContext, builder, is_forced_one_shot, is_old_server, is_one_shot, populate,
};
pub use crate::error_proxy::{ErrorProxy, Opcode, read_frame, write_frame};
pub use crate::event_recorder::{EventRecorder, describe, format_snapshot};
pub use crate::keys::Keys;
pub use crate::replica::{Nodes, Replica, collect_cached_nodes, read_server_nodes};
pub use crate::wait::{assert_pending, wait_for_count, wait_for_state, wait_until, with_timeout};
pub use crate::wire::Wire;

/// Compiles the code in the README and the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/building-on-a-cache.md")]
    mod building_on_a_cache {}
    #[doc = include_str!("../../docs/caches.md")]
    mod caches {}
    #[doc = include_str!("../../docs/coming-from-curator.md")]
    mod coming_from_curator {}
    #[doc = include_str!("../../docs/coming-from-other-crates.md")]
    mod coming_from_other_crates {}
    #[doc = include_str!("../../docs/operating.md")]
    mod operating {}
    #[doc = include_str!("../../docs/barriers.md")]
    mod barriers {}
    #[doc = include_str!("../../docs/configuration.md")]
    mod configuration {}
    #[doc = include_str!("../../docs/counters.md")]
    mod counters {}
    #[doc = include_str!("../../docs/discovery.md")]
    mod discovery {}
    #[doc = include_str!("../../docs/leaders-and-shards.md")]
    mod leaders_and_shards {}
    #[doc = include_str!("../../docs/limits.md")]
    mod limits {}
    #[doc = include_str!("../../docs/load-contract.md")]
    mod load_contract {}
    #[doc = include_str!("../../docs/locks.md")]
    mod locks {}
    #[doc = include_str!("../../docs/membership.md")]
    mod membership {}
    #[doc = include_str!("../../docs/queues.md")]
    mod queues {}
    #[doc = include_str!("../../docs/sessions-and-retries.md")]
    mod sessions_and_retries {}
    #[doc = include_str!("../../docs/security.md")]
    mod security {}
    #[doc = include_str!("../../docs/snapshot-files.md")]
    mod snapshot_files {}
    #[doc = include_str!("../../docs/testkit.md")]
    mod testkit {}
    #[doc = include_str!("../../docs/write-contract.md")]
    mod write_contract {}
}
