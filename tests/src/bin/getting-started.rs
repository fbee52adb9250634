//! The program and the test of `docs/getting-started.md`, which the build script copies from there.

include!(concat!(env!("OUT_DIR"), "/getting-started.rs"));
