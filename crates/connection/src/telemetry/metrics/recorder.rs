//! The calls of the `metrics` crate.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables, dead_code))]

use std::sync::Arc;
use std::time::Duration;

/// A label's key and value. Both are fixed text, which bounds the number of series.
pub type Label = (&'static str, &'static str);

/// Reports under one client's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reporter(pub Arc<str>);

impl Reporter {
    /// Whether anything is reported.
    pub const IS_ENABLED: bool = cfg!(feature = "metrics");

    /// Adds a sample to a histogram.
    #[inline]
    pub fn record(&self, name: &'static str, labels: &[Label], time: Duration) {
        #[cfg(feature = "metrics")]
        metrics::histogram!(name, self.with_own(labels)).record(time);
    }

    /// Adds to a counter.
    #[inline]
    pub fn count(&self, name: &'static str, labels: &[Label], count: u64) {
        #[cfg(feature = "metrics")]
        metrics::counter!(name, self.with_own(labels)).increment(count);
    }

    pub(super) fn set(&self, name: &'static str, labels: &[Label], value: f64) {
        #[cfg(feature = "metrics")]
        metrics::gauge!(name, self.with_own(labels)).set(value);
    }

    #[cfg(feature = "metrics")]
    fn with_own(&self, labels: &[Label]) -> Vec<metrics::Label> {
        let own = metrics::Label::new("client", self.0.clone());
        [own]
            .into_iter()
            .chain(labels.iter().map(|(key, value)| metrics::Label::from_static_parts(key, value)))
            .collect()
    }
}
