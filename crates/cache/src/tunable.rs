//! Thresholds that have a lower value in unit tests.
//!
//! The trees of the unit tests have a few dozen nodes, so they would never reach the code behind a
//! production threshold. A test selects the production values with `with_production_values`.

/// A constant with one value for production and one for unit tests.
#[derive(Clone, Copy)]
pub(crate) struct Tunable<T> {
    pub(crate) production: T,
    pub(crate) test: T,
}

impl<T: Copy> Tunable<T> {
    /// Outside unit tests this compiles to the constant `production`.
    #[inline(always)]
    pub(crate) fn get(self) -> T {
        if uses_test_values() { self.test } else { self.production }
    }
}

#[cfg(not(test))]
#[inline(always)]
const fn uses_test_values() -> bool {
    false
}

#[cfg(test)]
thread_local! {
    static USES_TEST_VALUES: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

#[cfg(test)]
fn uses_test_values() -> bool {
    USES_TEST_VALUES.get()
}

/// Runs `test` with the production value of every [`Tunable`], on this thread.
#[cfg(test)]
pub(crate) fn with_production_values(test: impl FnOnce()) {
    USES_TEST_VALUES.set(false);
    test();
    USES_TEST_VALUES.set(true);
}
