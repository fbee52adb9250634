//! Run-time checks of the raw client's internal behaviour, which its version number does not promise.
//!
//! The assumptions that cannot be checked while connecting are checked where they apply: `task` reads
//! the state after each poll, `dial` compares the id of a resumed session, and a close succeeds only
//! in the state `Closed`.

use crate::transport::Disconnect;

/// Returns the raw client's I/O task, which must be the only one in `spawned_tasks`. Any task that
/// runs elsewhere could reconnect and take the session from the next connection.
pub(super) fn take_only_task<T>(spawned_tasks: Vec<T>) -> Result<T, Disconnect> {
    match <[T; 1]>::try_from(spawned_tasks) {
        Ok([task]) => Ok(task),
        Err(tasks) if tasks.is_empty() => {
            Err(Disconnect::Incompatible("`connect` spawned no task through `spawns-core` 1"))
        }
        Err(_) => Err(Disconnect::Incompatible("`connect` spawned more than one task")),
    }
}

/// Checks that creating a request's future has woken the I/O task. The order of all requests depends
/// on their being queued at that time, and not at their first poll.
pub(super) fn check_request_is_queued(is_task_woken: bool) -> Result<(), Disconnect> {
    is_task_woken
        .ok_or(Disconnect::Incompatible("a request is not queued when its future is created"))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn any_task_count_but_one_is_incompatible() {
        assert_eq!(take_only_task(vec!["io"]), Ok("io"));
        assert_matches!(take_only_task(vec!["io"; 0]), Err(Disconnect::Incompatible(_)));
        assert_matches!(take_only_task(vec!["io"; 2]), Err(Disconnect::Incompatible(_)));
    }

    #[test]
    fn request_that_does_not_wake_the_task_is_incompatible() {
        assert_eq!(check_request_is_queued(true), Ok(()));
        assert_matches!(check_request_is_queued(false), Err(Disconnect::Incompatible(_)));
    }
}
