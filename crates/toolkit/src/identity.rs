//! The default id of this process in a lock or an election.

use std::sync::LazyLock;

/// Returns `PID@HOST`, the format of a JVM's runtime name.
pub fn process_identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(|| {
        format!("{}@{}", std::process::id(), gethostname::gethostname().to_string_lossy())
    });
    &IDENTITY
}
