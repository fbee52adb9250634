//! Which tests apply to a server, and which ones a name filter selects.
//!
//! The suffix of a test's name states what it requires. A renamed test that loses its suffix
//! runs on every server and fails there, so no rename can disable a test silently.

use anyhow::{Result, ensure};

/// The server and the kind of watch that tests run against.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Environment {
    /// 10 for ZooKeeper 3.10.
    pub(crate) minor_version: u8,
    pub(crate) forces_one_shot_watches: bool,
}

/// A released program, which must keep its name. It needs persistent watches.
const COMPAT_STREAMS_TEST: &str = "v0_1::client::transactions_and_streams_on_new_servers";

impl Environment {
    /// Returns what the test named `test_name` requires and this environment lacks.
    pub(crate) fn find_unmet_requirement(self, test_name: &str) -> Option<String> {
        let needs_persistent_watches = test_name.ends_with("_with_persistent_watches");
        let min_minor_version = if needs_persistent_watches || test_name == COMPAT_STREAMS_TEST {
            6
        } else if test_name.ends_with("_on_new_servers") {
            5
        } else {
            test_name.rsplit_once("_from_3_")?.1.parse().ok()?
        };
        if self.minor_version < min_minor_version {
            Some(format!("ZooKeeper 3.{min_minor_version}"))
        } else {
            (needs_persistent_watches && self.forces_one_shot_watches)
                .then(|| "persistent watches".to_owned())
        }
    }
}

/// Returns the test names in the output of libtest's `--list`.
pub(crate) fn parse_test_list(output: &str) -> impl Iterator<Item = String> {
    output.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned)
}

/// Returns the `test_names` that contain one of the `filters`, or all of them if there is no filter.
///
/// # Errors
/// If a filter matches no test.
pub(crate) fn select_tests<'a>(test_names: &'a [String], filters: &[&str]) -> Result<Vec<&'a str>> {
    for filter in filters {
        let has_match = test_names.iter().any(|name| name.contains(filter));
        ensure!(has_match, "the filter {filter:?} matches none of the {} tests", test_names.len());
    }
    let is_selected = |name: &&str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    Ok(test_names.iter().map(String::as_str).filter(is_selected).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_suffix_states_the_requirement() {
        for (test_name, minor_version, forces_one_shot_watches, expected) in [
            ("reads", 4, true, None),
            ("tls_on_new_servers", 4, false, Some("ZooKeeper 3.5")),
            ("tls_on_new_servers", 5, false, None),
            ("limits_from_3_10", 9, false, Some("ZooKeeper 3.10")),
            ("limits_from_3_10", 10, true, None),
            ("streams_with_persistent_watches", 5, false, Some("ZooKeeper 3.6")),
            ("streams_with_persistent_watches", 6, true, Some("persistent watches")),
            ("streams_with_persistent_watches", 6, false, None),
            (COMPAT_STREAMS_TEST, 5, false, Some("ZooKeeper 3.6")),
        ] {
            let environment = Environment { minor_version, forces_one_shot_watches };
            let requirement = environment.find_unmet_requirement(test_name);
            assert_eq!(requirement.as_deref(), expected, "{test_name} on {environment:?}");
        }
    }

    #[test]
    fn each_filter_must_match_a_test() {
        let names = Vec::from_iter(parse_test_list("locks::a: test\nqueues::b: test\n\n2 tests\n"));
        assert_eq!(select_tests(&names, &[]).unwrap(), ["locks::a", "queues::b"]);
        assert_eq!(select_tests(&names, &["locks"]).unwrap(), ["locks::a"]);
        let error = select_tests(&names, &["locks", "leaders"]).unwrap_err();
        assert_eq!(error.to_string(), r#"the filter "leaders" matches none of the 2 tests"#);
    }
}
