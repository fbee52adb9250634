//! The three caches.

pub(crate) mod bad_values;
pub(crate) mod conformance;
pub(crate) mod contract;
pub(crate) mod controllers;
pub(crate) mod costs;
pub(crate) mod field_cases;
pub(crate) mod options;
pub(crate) mod patterns;
pub(crate) mod scale;
pub(crate) mod shared_files;
pub(crate) mod snapshot_files;
pub(crate) mod typed;
