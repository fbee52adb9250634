//! Checking the boundaries that `crates/clippy.toml` cannot express.
//!
//! Clippy can disallow a function or a type by its path. It cannot disallow a whole crate, a field,
//! a type name in any crate, or a form of a macro. This module searches the source of the published
//! crates for those. Comments and unit tests do not count.

use std::fs;

use anyhow::{Result, ensure};

use crate::shell::workspace_root;
use crate::source::{list_source_files, strip_comments_and_tests};

struct Boundary {
    /// The only file or directory that may contain the `patterns`, relative to `crates/`.
    allowed_path: &'static str,
    patterns: &'static [&'static str],
}

const RAW_CLIENT: Boundary = Boundary {
    allowed_path: "connection/src/transport/zookeeper_client/",
    patterns: &["use zookeeper_client", " zookeeper_client::", "spawns_core"],
};

const TIME_AND_RANDOMNESS: Boundary = Boundary {
    allowed_path: "connection/src/runtime/time.rs",
    patterns: &["async_io", "getrandom", " rand::", "secure_random", "RandomState"],
};

pub(crate) fn check_boundaries() -> Result<()> {
    let crates_directory = workspace_root().join("crates");
    let mut violations = Vec::new();
    for file in list_source_files(&crates_directory)? {
        let path = file.strip_prefix(&crates_directory)?.to_string_lossy().replace('\\', "/");
        if path.contains("/src/") && !path.starts_with("tools/") {
            violations.extend(find_violations(&path, &fs::read_to_string(&file)?));
        }
    }
    ensure!(violations.is_empty(), "a boundary is violated:\n{}", violations.join("\n"));
    println!("No boundary is violated.");
    Ok(())
}

/// Returns a message for each violation in the file at `path`, which is relative to `crates/`.
fn find_violations(path: &str, source: &str) -> Vec<String> {
    let code = strip_comments_and_tests(source);
    let mut violations = RAW_CLIENT.find_violations(path, &code);
    // The testkit runs real processes and sockets, so it need not be deterministic.
    if path.starts_with("testkit/") {
        return violations;
    }
    violations.extend(TIME_AND_RANDOMNESS.find_violations(path, &code));
    // A simulation never runs the transport for real servers.
    if !path.starts_with(RAW_CLIENT.allowed_path) && has_unbiased_select(&code) {
        violations.push(format!("{path} has a `select!` that is not `biased`"));
    }
    violations
}

/// Without `biased`, a `select!` polls its branches in a random order that no seed fixes.
fn has_unbiased_select(code: &str) -> bool {
    code.split("select! {").skip(1).any(|body| !body.trim_start().starts_with("biased;"))
}

impl Boundary {
    fn find_violations(&self, path: &str, code: &str) -> Vec<String> {
        let Self { allowed_path, patterns } = self;
        if path.starts_with(allowed_path) {
            return Vec::new();
        }
        patterns
            .iter()
            .filter(|pattern| code.contains(**pattern))
            .map(|pattern| format!("{path} uses `{pattern}`, which only {allowed_path} may use"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RAW_CLIENT_FILE: &str = "connection/src/transport/zookeeper_client/endpoint.rs";
    const UNBIASED_SELECT: &str = "tokio::select! { _ = a => {}, _ = b => {} }";

    #[test]
    fn each_pattern_is_allowed_only_in_its_own_path() {
        for (path, code, expected_count) in [
            ("core/src/client.rs", "use zookeeper_client as zk;", 1),
            ("core/src/client.rs", "let mode = zookeeper_client::CreateMode::Persistent;", 1),
            ("core/src/client.rs", "use crate::transport::zookeeper_client::Tls;", 0),
            ("core/src/client.rs", "let number = rand::random();", 1),
            ("core/src/client.rs", "use foldhash::fast::RandomState;", 1),
            ("core/src/client.rs", "time::sleep(delay); // async_io::Timer", 0),
            ("connection/src/runtime/time.rs", "pub use async_io::block_on;", 0),
            ("connection/src/runtime/time.rs", "use zookeeper_client as zk;", 1),
            (RAW_CLIENT_FILE, "use zookeeper_client as zk;", 0),
            (RAW_CLIENT_FILE, "use async_io::Timer;", 1),
            ("testkit/src/server.rs", "use async_io::Timer;", 0),
            ("testkit/src/server.rs", "use zookeeper_client as zk;", 1),
        ] {
            assert_eq!(find_violations(path, code).len(), expected_count, "{code} in {path}");
        }
    }

    #[test]
    fn select_must_be_biased_where_a_simulation_runs_it() {
        for (path, code, expected_count) in [
            ("core/src/client.rs", UNBIASED_SELECT, 1),
            ("core/src/client.rs", "tokio::select! {\n    biased;\n    _ = a => {}\n}", 0),
            (RAW_CLIENT_FILE, UNBIASED_SELECT, 0),
            ("testkit/src/proxy/relay.rs", UNBIASED_SELECT, 0),
        ] {
            assert_eq!(find_violations(path, code).len(), expected_count, "{code} in {path}");
        }
    }
}
