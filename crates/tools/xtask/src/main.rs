//! The project's commands. Each installs what it needs, and prints a message first.

mod boundaries;
mod imports;
mod mutants;
mod package;
mod setup;
mod shell;
mod source;
mod test_runner;
mod test_selection;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::setup::Server;
use crate::shell::{cargo, run};
use crate::test_runner::TestConfig;

/// The project's commands. Each installs what it needs, and prints a message first.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Flags {
    /// The ZooKeeper version to run, fetched with Maven [default: the machine's own]
    #[arg(long, global = true)]
    server: Option<Server>,
    /// Force one-shot watches in tests, interop and chaos
    #[arg(long, global = true)]
    one_shot: bool,
    /// Run tests on the simulator where they support it
    #[arg(long, global = true)]
    simulated: bool,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Show the three caches on a private server, through an expiry and an outage
    Demo,
    /// Install what a build with all features needs
    Setup,
    /// Run every test, doctests included
    Test {
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Run the conformance scenarios, the comparison with the simulator, the tests of request
    /// isolation, and one short program for each recipe
    Smoke,
    /// Run the tests, interop and a short chaos run on every ZooKeeper version
    Matrix,
    /// Run our recipes beside Curator, kazoo and go-zookeeper, on the same znodes
    Interop {
        /// Run with real Dubbo and Spring Cloud instead
        #[arg(long)]
        frameworks: bool,
    },
    /// Run everything under random faults on three servers
    #[command(disable_help_flag = true)]
    Chaos(ForwardedArguments),
    /// Run small sets of clients under random faults on simulated servers, one for each seed
    #[command(disable_help_flag = true)]
    Simulate(ForwardedArguments),
    /// Measure speed and memory against Curator and other peers
    #[command(disable_help_flag = true)]
    Bench {
        /// Also measure the build of this commit, interleaved with the current one
        #[arg(long, value_name = "REV")]
        against: Option<String>,
        #[command(flatten)]
        forwarded: ForwardedArguments,
    },
    /// Check that no crate's top-level modules form an import cycle, and the boundaries that Clippy
    /// cannot express
    Imports,
    /// Run cargo-mutants on the pure logic, with unit tests alone
    #[command(disable_help_flag = true)]
    Mutants(ForwardedArguments),
    /// Check that each feature builds alone, and that one cache pulls in little
    Features,
    /// Package all crates, and use them from outside: as packages, from git, and installed
    PackageCheck,
    /// Check that the API breaks no program written against a revision
    Semver {
        /// A commit, a tag or a branch
        revision: String,
    },
}

/// The arguments of a program that has its own `--help`.
#[derive(clap::Args)]
struct ForwardedArguments {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

fn main() -> Result<()> {
    let Flags { server, one_shot, simulated, task } = Flags::parse();
    let config = TestConfig { server, one_shot, simulated };
    if !matches!(
        task,
        Task::Demo
            | Task::Chaos(_)
            | Task::Simulate(_)
            | Task::Bench { .. }
            | Task::Imports
            | Task::Mutants(_)
    ) {
        setup::ensure_kerberos()?;
    }
    match task {
        Task::Setup => Ok(()),
        Task::Demo => config.run(&mut cargo("run --package zk-recipes --example demo")),
        Task::Test { filters } => config.run_test_suite(&filters),
        Task::Smoke => config.run_smoke(),
        Task::Matrix => test_runner::run_matrix(one_shot),
        Task::Interop { frameworks: true } => config.run_framework_tests(),
        Task::Interop { frameworks: false } => config.run_interop(),
        Task::Chaos(ForwardedArguments { arguments }) => config.run_chaos(&arguments),
        Task::Simulate(ForwardedArguments { arguments }) => {
            run(cargo("run --profile simulate --package zk-recipes-fault-tests --bin simulate --")
                .args(arguments))
        }
        Task::Bench { against, forwarded: ForwardedArguments { arguments } } => {
            let mut bench = cargo("run --release --package zk-recipes-bench --");
            if let Some(revision) = against {
                bench.env("EARLIER_BENCH", setup::build_earlier_bench(&revision)?);
            }
            bench.args(arguments).env("CURATOR_CLASSPATH", setup::ensure_curator()?);
            TestConfig { server: server.or(Some(Server::NEWEST)), ..config }.run(&mut bench)
        }
        Task::Imports => imports::check_imports().and_then(|()| boundaries::check_boundaries()),
        Task::Mutants(ForwardedArguments { arguments }) => mutants::run_mutants(&arguments),
        Task::Features => package::check_features(),
        Task::PackageCheck => package::check_packages(&setup::ensure_server(server)?),
        Task::Semver { revision } => package::check_semver(&revision),
    }
}
