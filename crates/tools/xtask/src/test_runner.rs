//! Running the tests against one ZooKeeper version, or against all.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::setup::{self, Server};
use crate::shell::{capture_output, cargo, run};
use crate::test_selection::{Environment, parse_test_list, select_tests};

/// Every command builds the same packages with the same features, so they share one build.
const TEST: &str = "test --workspace --exclude zk-recipes-bench --all-features";

/// The filter for the interop tests that need Dubbo or Spring.
const FRAMEWORK_TESTS: &str = "frameworks::";
/// The filters for the interop tests whose peer is not Curator, which needs ZooKeeper 3.5.
const TESTS_WITHOUT_CURATOR: [&str; 2] = ["with_kazoo", "with_go_zookeeper"];

/// The server and the kind of watch that a command uses.
#[derive(Clone, Copy)]
pub(crate) struct TestConfig {
    pub(crate) server: Option<Server>,
    pub(crate) one_shot: bool,
    pub(crate) simulated: bool,
}

impl TestConfig {
    pub(crate) fn run(self, command: &mut Command) -> Result<()> {
        if self.one_shot {
            command.env("ZK_RECIPES_ONE_SHOT", "1");
        }
        if self.simulated {
            command.env("ZK_RECIPES_SIMULATED", "1");
        }
        run(command.env("ZOOKEEPER_CLASSPATH", setup::ensure_server(self.server)?))
    }

    /// Runs the tests whose names contain one of the `filters`, or all if there is none.
    pub(crate) fn run_test_suite(self, filters: &[String]) -> Result<()> {
        setup::ensure_python()?;
        setup::ensure_openssl()?;
        setup::ensure_valgrind()?;
        let filters = Vec::from_iter(filters.iter().map(String::as_str));
        let mut test_names = list_tests("--tests")?;
        // Listing the doctests compiles them, so it is done only for a filter that may name one.
        if select_tests(&test_names, &filters).is_err() {
            test_names.extend(list_tests("--doc")?);
        }
        let skipped = self.find_skipped_tests(&select_tests(&test_names, &filters)?)?;
        self.run_tests(create_test_command("").args(filters), &skipped)
    }

    pub(crate) fn run_smoke(self) -> Result<()> {
        let targets = "--test suite --test compat";
        let filters =
            ["agreement::", "conformance::", "request_isolation::", "v0_1::", "v0_2::", "v0_3::"];
        let skipped = self.find_skipped_tests(&select_tests(&list_tests(targets)?, &filters)?)?;
        self.run_tests(create_test_command(targets).args(filters), &skipped)
    }

    pub(crate) fn run_interop(self) -> Result<()> {
        setup::ensure_openssl()?;
        let test_names = list_tests("--test interop")?;
        let framework_tests = select_tests(&test_names, &[FRAMEWORK_TESTS])?;
        let tests_without_curator = select_tests(&test_names, &TESTS_WITHOUT_CURATOR)?;
        let mut selected = select_tests(&test_names, &[])?;
        selected.retain(|name| !framework_tests.contains(name));
        let mut skipped = self.find_skipped_tests(&selected)?;
        if setup::find_minor_version(self.server)? < 5 {
            selected.retain(|name| !tests_without_curator.contains(name));
            skipped.extend(selected.iter().map(|&name| (name.into(), "ZooKeeper 3.5".into())));
        }
        let mut test = create_test_command("--test interop");
        test.args(["--skip", FRAMEWORK_TESTS]);
        test.env("CURATOR_CLASSPATH", setup::ensure_curator()?)
            .env("KAZOO_PATH", setup::ensure_kazoo()?);
        self.run_tests(test.env("GO_PEER", setup::build_go_peer()?), &skipped)
    }

    pub(crate) fn run_framework_tests(self) -> Result<()> {
        select_tests(&list_tests("--test interop")?, &[FRAMEWORK_TESTS])?;
        let mut test = create_test_command("--test interop");
        test.arg(FRAMEWORK_TESTS).env("DUBBO_CLASSPATH", setup::ensure_java_peer("dubbo")?);
        self.run(test.env("SPRING_CLASSPATH", setup::ensure_java_peer("spring")?))
    }

    pub(crate) fn run_chaos(self, arguments: &[String]) -> Result<()> {
        self.run(cargo("run --package zk-recipes-fault-tests --bin chaos --").args(arguments))
    }

    fn find_skipped_tests(self, test_names: &[&str]) -> Result<SkippedTests> {
        let environment = Environment {
            minor_version: setup::find_minor_version(self.server)?,
            forces_one_shot_watches: self.one_shot,
        };
        let with_requirement =
            |name: &&str| Some((name.to_string(), environment.find_unmet_requirement(name)?));
        Ok(test_names.iter().filter_map(with_requirement).collect())
    }

    /// Runs `command` without the `skipped` tests, and then reports those.
    fn run_tests(self, command: &mut Command, skipped: &SkippedTests) -> Result<()> {
        let outcome = self.run(command.args(skipped.keys().flat_map(|name| ["--skip", name])));
        for (name, requirement) in skipped {
            println!("test {name} ... skipped, needs {requirement}");
        }
        println!("{} skipped", skipped.len());
        outcome
    }
}

/// The requirement that each skipped test lacks, by the test's name.
type SkippedTests = BTreeMap<String, String>;

fn create_test_command(targets: &str) -> Command {
    // Most tests wait for a server, so there are more threads than cores.
    cargo(&format!("{TEST} {targets} --no-fail-fast -- --test-threads 6"))
}

/// Builds `targets`, and returns the names of their tests.
fn list_tests(targets: &str) -> Result<Vec<String>> {
    let mut list = cargo(&format!("{TEST} {targets} -- --list"));
    Ok(parse_test_list(&capture_output(list.stderr(Stdio::inherit()))?).collect())
}

/// Tests every server version. It continues after a failure, and lists all failures at the end.
pub(crate) fn run_matrix(one_shot: bool) -> Result<()> {
    let mut failures = Vec::new();
    for &server in Server::value_variants() {
        eprintln!("Testing on ZooKeeper {server}.");
        let config = TestConfig { server: Some(server), one_shot, simulated: false };
        let outcomes = [
            ("tests", config.run_test_suite(&[])),
            ("interop", config.run_interop()),
            ("chaos", config.run_chaos(&["--seconds=15".to_owned()])),
        ];
        for (name, outcome) in outcomes {
            failures.extend(outcome.err().map(|cause| format!("{name} on {server}: {cause}")));
        }
    }
    let newest = TestConfig { server: Some(Server::NEWEST), one_shot, simulated: false };
    failures.extend(
        newest.run_framework_tests().err().map(|cause| format!("Dubbo and Spring: {cause}")),
    );
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    println!("All passed on every version.");
    Ok(())
}
