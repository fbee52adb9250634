//! Reading Rust source for the checks of imports and boundaries.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// Returns the `.rs` files below `directory`, without unit-test files.
pub(crate) fn list_source_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.ends_with("tests") || path.ends_with("tests.rs") {
            continue;
        } else if path.is_dir() {
            files.extend(list_source_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

/// Returns `source` on one line, without comments and without its inline module of unit tests.
///
/// It relies on the layout of `rustfmt`, and on that module being the last item.
pub(crate) fn strip_comments_and_tests(source: &str) -> String {
    let lines = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().lines();
    lines.flat_map(|line| [line.split("//").next().unwrap_or(""), " "]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unit_test_files_are_not_listed() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["a/b.rs", "a/notes.md", "a/tests.rs", "a/tests/model.rs", "tests.rs"] {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let files = list_source_files(directory.path()).unwrap();
        assert_eq!(files, [directory.path().join("a/b.rs")]);
    }

    #[test]
    fn inline_tests_are_stripped() {
        assert_eq!(strip_comments_and_tests("a // b\n#[cfg(test)]\nmod tests {\nc\n}").trim(), "a");
    }

    #[test]
    fn code_after_the_declaration_of_a_test_file_is_kept() {
        let code = strip_comments_and_tests("#[cfg(test)]\nmod tests;\nuse crate::a;");
        assert!(code.contains("use crate::a;"), "{code}");
    }
}
