//! Installing ZooKeeper, the peer clients and the tools that the commands need.

use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use zk_recipes_testkit::find_classpath;

use crate::shell::{capture_output, cargo, is_installed, run, run_with_progress, workspace_root};

const KAZOO_VERSION: &str = "2.11.0";

/// A ZooKeeper version. `pom.xml` pins the release of each.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Server {
    #[value(name = "3.4")]
    V3_4 = 4,
    #[value(name = "3.5")]
    V3_5 = 5,
    #[value(name = "3.6")]
    V3_6 = 6,
    #[value(name = "3.7")]
    V3_7 = 7,
    #[value(name = "3.8")]
    V3_8 = 8,
    #[value(name = "3.9")]
    V3_9 = 9,
    #[value(name = "3.10")]
    V3_10 = 10,
}

impl Server {
    pub(crate) const NEWEST: Self = Self::V3_10;
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}", *self as u8)
    }
}

/// The class path of a server of this version, or else of the machine's own, which needs no Maven.
pub(crate) fn ensure_server(version: Option<Server>) -> Result<String> {
    if !is_installed("java", "-version") {
        install_system_package("Java", &["default-jre-headless"], "openjdk")?;
    }
    if let Some(version) = version {
        return fetch_maven_jars(&format!("zookeeper-{version}"));
    }
    let has_zookeeper_home =
        std::env::var_os("ZOOKEEPER_HOME").is_some_and(|home| !home.is_empty());
    if find_classpath().is_err() && !has_zookeeper_home {
        install_system_package("ZooKeeper", &["zookeeper"], "zookeeper")?;
    }
    Ok(find_classpath()?)
}

/// Returns the minor version of this server, or else of the machine's own: 10 for 3.10.
pub(crate) fn find_minor_version(version: Option<Server>) -> Result<u8> {
    if let Some(version) = version {
        return Ok(version as u8);
    }
    let arguments = ["-cp", &ensure_server(None)?, "org.apache.zookeeper.Version", "--short"];
    let text = capture_output(Command::new("java").args(arguments))?;
    let minor_version = text.split('.').nth(1).and_then(|minor| minor.parse().ok());
    minor_version.with_context(|| format!("expected a ZooKeeper version, found {text:?}"))
}

/// One test runs a client under Valgrind, on Linux.
pub(crate) fn ensure_valgrind() -> Result<()> {
    if cfg!(target_os = "linux") && !is_installed("valgrind", "--version") {
        install_system_package("Valgrind", &["valgrind"], "valgrind")?;
    }
    Ok(())
}

/// What the `kerberos` feature needs to build, and a KDC for its test.
pub(crate) fn ensure_kerberos() -> Result<()> {
    let has_programs =
        ["krb5-config", "kinit", "krb5kdc", "kadmin.local"].into_iter().all(|name| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            std::env::split_paths(&path)
                .chain(["/usr/sbin".into()])
                .any(|directory| directory.join(name).exists())
        });
    let lacks_libclang = is_installed("apt-get", "--version")
        && capture_output(Command::new("dpkg").args(["--status", "libclang-dev"])).is_err();
    if !has_programs || lacks_libclang {
        let debian_packages = [
            "libkrb5-dev",
            "libclang-dev",
            "pkg-config",
            "krb5-user",
            "krb5-kdc",
            "krb5-admin-server",
        ];
        install_system_package("Kerberos", &debian_packages, "krb5")?;
    }
    Ok(())
}

/// The tests of TLS make their keys with it.
pub(crate) fn ensure_openssl() -> Result<()> {
    if is_installed("openssl", "version") {
        Ok(())
    } else {
        install_system_package("OpenSSL", &["openssl"], "openssl")
    }
}

/// The tests of the binaries use Python to run them on a terminal.
pub(crate) fn ensure_python() -> Result<()> {
    if capture_output(Command::new("python3").args(["-c", "import pty"])).is_err() {
        install_system_package("Python", &["python3"], "python")?;
    }
    let check = "import sys; assert sys.version_info >= (3, 15), f'found Python {sys.version}'";
    capture_output(Command::new("python3").args(["-c", check]))
        .context("the tests need Python 3.15")?;
    Ok(())
}

/// The class path of Curator.
pub(crate) fn ensure_curator() -> Result<String> {
    ensure_java_peer("curator")
}

/// The class path of a peer that is run from its source, by its profile in `pom.xml`.
pub(crate) fn ensure_java_peer(profile: &str) -> Result<String> {
    if !is_installed("javac", "-version") {
        install_system_package("The JDK", &["default-jdk-headless"], "openjdk")?;
    }
    fetch_maven_jars(profile)
}

/// A directory that holds kazoo, for `PYTHONPATH`.
pub(crate) fn ensure_kazoo() -> Result<PathBuf> {
    ensure_python()?;
    let directory = workspace_root().join("target/peers").join(format!("kazoo-{KAZOO_VERSION}"));
    if !directory.join("kazoo").exists() {
        let pip = || {
            let mut pip = Command::new("python3");
            pip.args(["-m", "pip"]);
            pip
        };
        if capture_output(pip().arg("--version")).is_err() {
            install_system_package("Python's pip", &["python3-pip"], "python")?;
        }
        eprintln!("Installing kazoo into {} with pip.", directory.display());
        run_with_progress(
            pip()
                .args(["install", "--quiet", &format!("kazoo=={KAZOO_VERSION}"), "--target"])
                .arg(&directory),
        )?;
    }
    Ok(directory)
}

/// The program that contends with go-zookeeper's lock.
pub(crate) fn build_go_peer() -> Result<PathBuf> {
    if !is_installed("go", "version") {
        install_system_package("Go", &["golang-go"], "go")?;
    }
    let program = workspace_root().join("target/peers/go-peer");
    let source = workspace_root().join("tests/interop/go-peer");
    run(Command::new("go")
        .current_dir(source)
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&program))?;
    Ok(program)
}

/// The class path of one profile of `pom.xml`. Maven runs again only when that file has changed.
fn fetch_maven_jars(profile: &str) -> Result<String> {
    let pom = workspace_root().join("crates/tools/xtask/pom.xml");
    let directory = workspace_root().join("target/jars").join(profile);
    let resolved_pom = directory.join("pom.xml");
    if fs::read(&resolved_pom).ok() != Some(fs::read(&pom)?) {
        if !is_installed("mvn", "--version") {
            install_system_package("Maven", &["maven"], "maven")?;
        }
        eprintln!("Copying the jars of {profile} into {} with Maven.", directory.display());
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        let mut maven = Command::new("mvn");
        maven.args(["--quiet", "--batch-mode", "--activate-profiles", profile, "--file"]).arg(&pom);
        maven.args(["enforcer:enforce", "dependency:copy-dependencies", "-DincludeScope=runtime"]);
        run_with_progress(maven.arg(format!("-DoutputDirectory={}", directory.display())))?;
        fs::copy(&pom, resolved_pom)?;
    }
    Ok(format!("{}/*", directory.display()))
}

/// Builds the benchmark of a revision, and returns its program.
pub(crate) fn build_earlier_bench(revision: &str) -> Result<PathBuf> {
    let git = |arguments: &[&str]| {
        capture_output(Command::new("git").current_dir(workspace_root()).args(arguments))
    };
    let commit =
        git(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?;
    let directory = workspace_root().join("target/earlier").join(commit.trim());
    let program = directory.join("target/release/bench");
    if !program.exists() {
        eprintln!("Building the benchmark of {revision} in {}.", directory.display());
        fs::create_dir_all(&directory)?;
        git(&[
            "archive",
            "--output",
            &directory.join("source.tar").to_string_lossy(),
            commit.trim(),
        ])?;
        run(Command::new("tar").current_dir(&directory).args(["-xf", "source.tar"]))?;
        let mut build = cargo("build --release --package zk-recipes-bench");
        run(build.current_dir(&directory).env("CARGO_TARGET_DIR", directory.join("target")))?;
    }
    Ok(program)
}

/// Installs `cargo-{name}`, unless `cargo {name}` already works.
pub(crate) fn ensure_cargo_subcommand(name: &str) -> Result<()> {
    if capture_output(&mut cargo(&format!("{name} --version"))).is_err() {
        eprintln!("cargo-{name} is missing. Installing it with `cargo install`.");
        run(&mut cargo(&format!("install --locked cargo-{name}")))?;
    }
    Ok(())
}

fn install_system_package(
    display_name: &str,
    debian_packages: &[&str],
    homebrew_formula: &str,
) -> Result<()> {
    if is_installed("apt-get", "--version") {
        eprintln!(
            "{display_name} is missing. Installing it with `apt-get install {}`.",
            debian_packages.join(" ")
        );
        let is_root = Command::new("id").arg("-u").output()?.stdout == b"0\n";
        if !is_root
            && capture_output(Command::new("sudo").args(["--non-interactive", "true"])).is_err()
        {
            // This asks for the password before the progress dots begin.
            run(Command::new("sudo").arg("--validate"))?;
        }
        let apt_get = |verb: &str| {
            let mut command = Command::new(if is_root { "env" } else { "sudo" });
            command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y", verb]);
            command
        };
        run_with_progress(&mut apt_get("update"))?;
        run_with_progress(apt_get("install").arg("--no-install-recommends").args(debian_packages))
    } else if is_installed("brew", "--version") {
        eprintln!(
            "{display_name} is missing. Installing it with `brew install {homebrew_formula}`."
        );
        run_with_progress(Command::new("brew").args(["install", homebrew_formula]))
    } else {
        bail!(
            "{display_name} is missing, and there is neither apt-get nor brew. Put `java` on the PATH, and \
             set ZOOKEEPER_HOME to an unpacked ZooKeeper release or ZOOKEEPER_CLASSPATH to its jars. \
             The tests also need Python 3.15, Valgrind, OpenSSL 3, libclang, and MIT Kerberos with its KDC and headers"
        )
    }
}
