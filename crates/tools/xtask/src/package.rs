//! Checking that the project works as users receive it: from its packages, and from git.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::setup::ensure_cargo_subcommand;
use crate::shell::{capture_output, cargo, run, workspace_root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNPUBLISHED: &str = "--exclude zk-recipes-bench --exclude zk-recipes-fault-tests \
    --exclude zk-recipes-tests --exclude zk-recipes-xtask";
/// Parts of the names of crates that an application with one cache must not pull in.
const FORBIDDEN_DEPENDENCIES: [&str; 5] = ["serde", "tls", "clap", "testkit", "tree-cache"];

/// A user's program. It runs a cache beside the latest `zookeeper-client`, the README's example, and
/// optionally an installed binary.
const PROGRAM: &str = include_str!("../outside.rs");
const PROGRAM_DEPENDENCIES: &str = r#"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
zk-recipes = { git = "URL" }
zk-recipes-testkit = { git = "URL" }
zookeeper-client = { version = "*", features = ["tokio"] }
"#;
/// Makes Cargo run a test with an empty `PATH`, so that it cannot find Java.
const WITHOUT_JAVA: &str = r#"target."cfg(all())".runner = ["env", "-i", "PATH=/nonexistent"]"#;

/// Checks that each feature builds alone, and that one cache has few dependencies.
pub(crate) fn check_features() -> Result<()> {
    let manifest = fs::read_to_string(workspace_root().join("crates/zk-recipes/Cargo.toml"))?;
    let lines = manifest.lines().skip_while(|line| *line != "[features]").skip(1);
    let features = lines.map_while(|line| Some(line.split_once(" = ")?.0));
    let feature_arguments = "--package zk-recipes --no-default-features --features";
    for feature in [""].into_iter().chain(features) {
        eprintln!("Checking the feature `{feature}` alone.");
        run(cargo(&format!("clippy --quiet {feature_arguments}"))
            .args([feature, "--", "-D", "warnings"]))?;
    }
    let tree = capture_output(&mut cargo(&format!(
        "tree --edges normal --prefix none {feature_arguments} node-cache"
    )))?;
    let mut names = tree.lines().filter_map(|line| line.split(' ').next());
    let forbidden =
        names.find(|name| FORBIDDEN_DEPENDENCIES.iter().any(|part| name.contains(part)));
    ensure!(forbidden.is_none(), "the feature `node-cache` alone depends on {forbidden:?}");
    Ok(())
}

/// Checks the last commit, so the checkout must have no uncommitted changes.
pub(crate) fn check_packages(classpath: &str) -> Result<()> {
    let temp_directory = tempfile::tempdir()?;
    let target = workspace_root().join("target/package-check");
    let external_cargo = |arguments: &str| {
        let mut command = cargo(arguments);
        command.current_dir(temp_directory.path()).env("CARGO_TARGET_DIR", &target);
        command.env("ZOOKEEPER_CLASSPATH", classpath);
        command
    };
    // Cargo verifies the packages through a registry in the target directory, and caches its crates by
    // version. In a reused directory it would build against the packages of an earlier run.
    let package_target = temp_directory.path().join("package-target");
    let mut package = external_cargo(&format!("package --workspace {UNPUBLISHED}"));
    run(package.current_dir(workspace_root()).env("CARGO_TARGET_DIR", &package_target))?;

    let use_as_documented = |source: &str, patch: &str, binary: &[&str]| {
        write_crates(temp_directory.path(), source, patch)?;
        run(external_cargo("test --quiet --package workers --config").arg(WITHOUT_JAVA))?;
        run(&mut external_cargo("build --quiet --package readme"))?;
        run(external_cargo("run --quiet --package outside --")
            .arg(target.join("debug/readme"))
            .args(binary))
    };

    eprintln!("Running programs that depend on the packages.");
    let patch = unpack_packages(&package_target.join("package"), temp_directory.path())?;
    use_as_documented(&format!("version = {VERSION:?}"), &patch, &[])?;

    let url = format!("file://{}", workspace_root().display());
    eprintln!("Installing the binaries from {url}.");
    run(external_cargo("install --quiet --locked zk-recipes-examples --root . --git").arg(&url))?;

    eprintln!("Running programs that depend on {url}, and an installed binary.");
    use_as_documented(&format!("git = {url:?}"), "", &["bin/tree-cache"])?;
    println!("The packages, the git dependency and the installed binaries all work.");
    Ok(())
}

/// Unpacks the packages, and returns the manifest's lines that substitute them for the registry's.
fn unpack_packages(packages: &Path, directory: &Path) -> Result<String> {
    let mut patch = String::from("[patch.crates-io]\n");
    for file in fs::read_dir(packages)? {
        let file = file?.path();
        let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let Some(name) = name.strip_suffix(&format!("-{VERSION}.crate")) else { continue };
        run(Command::new("tar").arg("-xmzf").arg(&file).arg("-C").arg(directory))?;
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let text = fs::read(directory.join(format!("{name}-{VERSION}/{licence}")));
            text.with_context(|| format!("{name} lacks {licence}"))?;
        }
        patch += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
    }
    Ok(patch)
}

/// Writes a workspace of three crates, two of them from the manual, which get zk-recipes from `source`.
fn write_crates(directory: &Path, source: &str, patch: &str) -> Result<()> {
    let read_code_blocks = |page: &str, language: &str| -> Result<String> {
        let page = fs::read_to_string(workspace_root().join(page))?;
        let blocks = page.split("```").filter(|block| block.starts_with(language));
        Ok(blocks.filter_map(|block| Some(block.split_once('\n')?.1)).collect())
    };
    let readme = "README.md";
    let guide = "docs/getting-started.md";
    let example = read_code_blocks(readme, "rust")?;
    let crates = [
        ("outside", PROGRAM_DEPENDENCIES.to_owned(), PROGRAM.to_owned()),
        (
            "readme",
            read_code_blocks(readme, "toml")?,
            example.replace(r#""localhost:2181""#, r#"std::env::var("HOSTS").unwrap()"#),
        ),
        (
            "workers",
            read_code_blocks(guide, "toml")?.replace("[dependencies]", ""),
            read_code_blocks(guide, "rust")?,
        ),
    ];
    for (name, dependencies, code) in &crates {
        let dependencies = dependencies.replace(r#"git = "URL""#, source);
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n\n[dependencies]\n{dependencies}"
        );
        fs::create_dir_all(directory.join(name).join("src"))?;
        fs::write(directory.join(name).join("src/main.rs"), code)?;
        fs::write(directory.join(name).join("Cargo.toml"), manifest)?;
    }
    let members = crates.map(|(name, ..)| name);
    let manifest = format!("[workspace]\nresolver = \"3\"\nmembers = {members:?}\n\n{patch}");
    Ok(fs::write(directory.join("Cargo.toml"), manifest)?)
}

/// Compares the API of the published libraries with that of a revision.
pub(crate) fn check_semver(revision: &str) -> Result<()> {
    ensure_cargo_subcommand("semver-checks")?;
    // No release may break, whatever the version numbers would allow. The examples' library serves
    // only their binaries.
    let check = "semver-checks --workspace --exclude zk-recipes-examples --all-features \
                 --release-type minor --baseline-rev";
    // Without a shared build directory, the dependencies are built again for each crate.
    let build_directory = workspace_root().join("target/semver-build");
    let mut check = cargo(check);
    check.arg(revision).env("CARGO_BUILD_BUILD_DIR", build_directory);
    // A crate that the revision lacks has nothing to break, and the tool would fail on it.
    let baseline_crates = list_crates_at(revision)?;
    for name in list_crates_at("HEAD")?.difference(&baseline_crates) {
        check.args(["--exclude", name]);
    }
    run(&mut check)
}

/// The names of the workspace's crates at a revision.
fn list_crates_at(revision: &str) -> Result<BTreeSet<String>> {
    let lock = format!("{revision}:Cargo.lock");
    let lock =
        capture_output(Command::new("git").current_dir(workspace_root()).args(["show", &lock]))?;
    let names = lock.lines().filter_map(|line| line.strip_prefix("name = \"")?.strip_suffix('"'));
    Ok(names.filter(|name| name.starts_with("zk-recipes")).map(str::to_owned).collect())
}
