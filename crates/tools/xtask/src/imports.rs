//! Checking that the top-level modules of each crate import each other in one direction only.
//!
//! A top-level module is a file or a directory directly below `src/`. Imports inside one directory
//! are unrestricted. A module imports another if its code names a path into it, directly or through
//! a re-export. Declaring a module, re-exporting from one, comments and unit tests do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::workspace_root;
use crate::source::{list_source_files, strip_comments_and_tests};

/// The path segments of a module or an item, from its crate's root.
type ItemPath = Vec<String>;
type Modules = BTreeMap<ItemPath, Module>;

#[derive(Default)]
struct Module {
    imports: Vec<ItemPath>,
    re_exports: Vec<ItemPath>,
}

/// An import between two top-level modules.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge<'a> {
    from: &'a str,
    to: &'a str,
}

pub(crate) fn check_imports() -> Result<()> {
    let mut cycles = Vec::new();
    for parent in ["crates", "crates/recipes", "crates/tools"] {
        for package in fs::read_dir(workspace_root().join(parent))? {
            let source_directory = package?.path().join("src");
            if source_directory.exists()
                && let Some(edges) = describe_cycles(&read_modules(&source_directory)?)
            {
                cycles.push(format!("{}: {edges}", source_directory.display()));
            }
        }
    }
    ensure!(cycles.is_empty(), "top-level modules form an import cycle:\n{}", cycles.join("\n"));
    println!("No crate has an import cycle between its top-level modules.");
    Ok(())
}

fn read_modules(source_directory: &Path) -> Result<Modules> {
    let mut modules = Modules::new();
    for file in list_source_files(source_directory)? {
        let module_path = get_module_path(file.strip_prefix(source_directory)?);
        let module = parse_module(&module_path, &fs::read_to_string(&file)?);
        modules.insert(module_path, module);
    }
    Ok(modules)
}

/// Returns the path of the module in `file`, which is relative to `src/`.
fn get_module_path(file: &Path) -> ItemPath {
    let without_extension = file.with_extension("");
    let segments = without_extension.iter().map(|segment| segment.to_string_lossy().into_owned());
    let mut path: ItemPath = segments.collect();
    path.pop_if(|name| ["lib", "main", "mod"].contains(&name.as_str()));
    path
}

fn parse_module(module_path: &[String], source: &str) -> Module {
    let code = strip_comments_and_tests(source);
    let parent_path = &module_path[..module_path.len().saturating_sub(1)];
    let mut module = Module::default();
    for (keyword, base) in [("crate::", &[][..]), ("self::", module_path), ("super::", parent_path)]
    {
        for (offset, _) in code.match_indices(keyword) {
            let preceding = &code[..offset];
            // `expand_use_tree` resolves the further `super` of `super::super::a`.
            if preceding.ends_with("super::") {
                continue;
            }
            let is_re_export = preceding.ends_with("pub use ") || preceding.ends_with(") use ");
            let paths = if is_re_export { &mut module.re_exports } else { &mut module.imports };
            expand_use_tree(&code[offset + keyword.len()..], base.to_vec(), paths);
        }
    }
    module
}

/// Adds the paths at the start of `text`, such as `a::{b, c::d}`, to `paths`, each behind `prefix`.
/// Returns the rest of `text`.
fn expand_use_tree<'a>(text: &'a str, mut prefix: ItemPath, paths: &mut Vec<ItemPath>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = expand_use_tree(rest, prefix.clone(), paths);
            rest = rest.trim_start_matches(|c| !",}".contains(c));
            match rest.strip_prefix(',') {
                Some(next_item) => rest = next_item,
                None => return rest.get(1..).unwrap_or_default(),
            }
        }
    }
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let segment = &text[..text.len() - rest.len()];
    if segment == "super" {
        prefix.pop();
    } else {
        prefix.push(segment.to_owned());
    }
    match rest.strip_prefix("::") {
        Some(rest) => return expand_use_tree(rest, prefix, paths),
        None if !segment.is_empty() => paths.push(prefix),
        None => {}
    }
    rest
}

/// Returns the path of the module that defines the item at `path`. It follows re-exports.
fn find_defining_module<'a>(path: &[String], modules: &'a Modules) -> Option<&'a ItemPath> {
    let (module_path, module) =
        (0..=path.len()).rev().find_map(|length| modules.get_key_value(&path[..length]))?;
    let item = path.get(module_path.len());
    match module.re_exports.iter().find(|export| item.is_some() && export.last() == item) {
        Some(export) if export != path => find_defining_module(export, modules),
        _ => Some(module_path),
    }
}

/// The crate's root counts as one more top-level module, named `crate`.
fn get_top_level_name(module_path: &[String]) -> &str {
    module_path.first().map_or("crate", String::as_str)
}

/// Lists each import between top-level modules that is part of a cycle, if there is any.
fn describe_cycles(modules: &Modules) -> Option<String> {
    let mut edges = BTreeSet::new();
    for (module_path, module) in modules {
        let from = get_top_level_name(module_path);
        let targets = module.imports.iter().filter_map(|path| find_defining_module(path, modules));
        let target_names = targets.map(|target| get_top_level_name(target));
        edges.extend(target_names.filter(|to| *to != from).map(|to| Edge { from, to }));
    }
    let cyclic_edges = edges.iter().filter(|edge| is_reachable(&edges, edge.to, edge.from));
    let descriptions: Vec<_> =
        cyclic_edges.map(|Edge { from, to }| format!("{from} -> {to}")).collect();
    (!descriptions.is_empty()).then(|| descriptions.join(", "))
}

fn is_reachable(edges: &BTreeSet<Edge<'_>>, start: &str, target: &str) -> bool {
    let mut visited = BTreeSet::from([start]);
    while let Some(edge) =
        edges.iter().find(|edge| visited.contains(edge.from) && !visited.contains(edge.to))
    {
        visited.insert(edge.to);
    }
    visited.contains(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a crate of `files`, each with its path below `src/` and its source.
    fn check_crate(files: &[(&str, &str)]) -> Option<String> {
        let directory = tempfile::tempdir().unwrap();
        for (name, source) in files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, source).unwrap();
        }
        describe_cycles(&read_modules(directory.path()).unwrap())
    }

    #[test]
    fn cycle_is_found_through_a_re_export_but_not_through_a_comment() {
        for (source, expected) in [
            ("use crate::{Other, B};", Some("a -> b, b -> a")),
            ("fn f() { super::a::g() }", Some("a -> b, b -> a")),
            ("/// [`A`](crate::A)", None),
        ] {
            let files = [
                ("lib.rs", "pub use crate::a::{A, B};"),
                ("a.rs", "use crate::b::{self, C};"),
                ("b.rs", source),
            ];
            assert_eq!(check_crate(&files).as_deref(), expected, "{source}");
        }
    }

    #[test]
    fn cycle_inside_one_directory_is_allowed() {
        let files = [
            ("a/mod.rs", "use self::x::X;"),
            ("a/x.rs", "use super::{A, y::Y};"),
            ("a/y/mod.rs", "use crate::a::x::X;"),
        ];
        assert_eq!(check_crate(&files), None);
    }

    #[test]
    fn cycle_between_directories_is_found_even_if_no_file_is_in_one() {
        for source in ["use crate::a::y::Y;", "use super::super::a::y::Y;"] {
            let files = [
                ("a/x.rs", "use crate::b::z::Z;"),
                ("a/y.rs", ""),
                ("b/w.rs", source),
                ("b/z.rs", ""),
            ];
            assert_eq!(check_crate(&files).as_deref(), Some("a -> b, b -> a"), "{source}");
        }
    }

    #[test]
    fn only_the_edges_of_a_longer_cycle_are_listed() {
        let files = [
            ("a.rs", "use crate::b::B;"),
            ("b.rs", "use crate::c::C;"),
            ("c.rs", "use crate::{a::A, d::D};"),
            ("d.rs", ""),
        ];
        assert_eq!(check_crate(&files).as_deref(), Some("a -> b, b -> c, c -> a"));
    }

    #[test]
    fn unit_test_files_do_not_count() {
        for test_file in ["a/tests.rs", "a/tests/model.rs"] {
            let files =
                [("a/mod.rs", ""), (test_file, "use crate::b::B;"), ("b.rs", "use crate::a::A;")];
            assert_eq!(check_crate(&files), None, "{test_file}");
        }
    }
}
