//! Mutation testing of the pure logic, with unit tests alone.

use anyhow::{Result, ensure};

use crate::setup::ensure_cargo_subcommand;
use crate::shell::{cargo, run, workspace_root};

/// The files and directories that are mutated.
const MUTATED_PATHS: [&str; 4] = [
    "crates/connection/src/ordering",
    "crates/connection/src/recovery",
    "crates/connection/src/session/lease.rs",
    "crates/types/src/json/patch.rs",
];
/// `--lib` restricts both the build and the run to the unit tests of the mutated package.
const MUTANTS_COMMAND: &str = "mutants --package zk-recipes-connection --package zk-recipes-types \
    --features zk-recipes-types/json --cargo-arg=--lib --profile mutants";
/// The filters for the tests beside the mutated code. The other unit tests take far longer.
const TEST_FILTERS: [&str; 4] = ["ordering::", "recovery::", "session::lease::", "json::patch::"];

/// Runs cargo-mutants on [`MUTATED_PATHS`], with the further `arguments`.
pub(crate) fn run_mutants(arguments: &[String]) -> Result<()> {
    let mut command = cargo(MUTANTS_COMMAND);
    for path in MUTATED_PATHS {
        let absolute_path = workspace_root().join(path);
        // cargo-mutants accepts a pattern that matches no file, so a move would go unnoticed.
        ensure!(absolute_path.exists(), "{path} in `MUTATED_PATHS` does not exist");
        let pattern = if absolute_path.is_dir() { format!("{path}/**") } else { path.to_owned() };
        command.args(["--file", &pattern]);
    }
    ensure_cargo_subcommand("mutants")?;
    command.args(arguments).args(["--", "--"]).args(TEST_FILTERS);
    // Only the fact of a failure counts, so no time is spent on describing it.
    command.env("PROPTEST_MAX_SHRINK_ITERS", "0").env("RUST_BACKTRACE", "0");
    run(command.env("CARGO_MUTANTS_OUTPUT", workspace_root().join("target")))
}
