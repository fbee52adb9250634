//! Constructors of protocol values for unit tests.

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};
use zk_recipes_types::ZPath;

use super::{Create, CreateSemantics, Delete, NodeKind, Request, SetData};

/// Seeded, so that a property test runs the same cases every time.
pub(crate) fn proptest_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn parse_path(path: &str) -> ZPath {
    ZPath::new(path).unwrap()
}

/// A plain persistent create with the data `new`.
pub(crate) fn create_op(path: &str) -> Create {
    Create {
        path: parse_path(path),
        data: Arc::from(*b"new"),
        acl: Arc::new([]),
        kind: NodeKind::Persistent,
        sequential: false,
        semantics: CreateSemantics::Create,
        was_sent: None,
    }
}

pub(crate) fn set_op(path: &str, data: &str, version: Option<i32>) -> SetData {
    SetData { path: parse_path(path), data: data.as_bytes().into(), version }
}

pub(crate) fn set_request(path: &str, data: &str, version: Option<i32>) -> Request {
    Request::Set(set_op(path, data, version))
}

pub(crate) fn delete_request(path: &str, version: Option<i32>, if_exists: bool) -> Request {
    Request::Delete(Delete { path: parse_path(path), version, if_exists })
}
