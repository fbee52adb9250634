//! Dividing picks among instances by their weights.

/// An instance's weight, which may rise from 1 while it warms up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Weight {
    pub(crate) full: u32,
    pub(crate) warm_up: Option<WarmUp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WarmUp {
    /// When the instance started, in milliseconds since the Unix epoch.
    pub(crate) start_millis: u64,
    pub(crate) duration_millis: u64,
}

impl Weight {
    pub(crate) const EQUAL: Self = Self { full: 1, warm_up: None };

    /// Returns the weight at `wall_time`. It is at least 1: instances of weight 0 are candidates
    /// only among themselves, and are then picked evenly.
    pub(crate) fn value_at(self, wall_time: u64) -> u32 {
        let scale = |WarmUp { start_millis, duration_millis }| {
            (u128::from(wall_time.saturating_sub(start_millis).min(duration_millis))
                * u128::from(self.full))
            .checked_div(duration_millis.into())
        };
        self.warm_up.and_then(scale).map_or(self.full, |weight| weight as u32).max(1)
    }
}

/// A weighted round-robin sequence, for weights that are not all equal.
pub(crate) struct WeightedSequence {
    cumulative_weights: Vec<u64>,
    total: u64,
    /// Coprime with `total`, so that `total` steps visit each offset once. It is close to `total`
    /// divided by the golden ratio, which interleaves the instances evenly.
    step: u64,
}

impl WeightedSequence {
    pub(crate) fn new(weights: &[u32]) -> Option<Self> {
        if weights.iter().all(|weight| *weight == weights[0]) {
            return None;
        }
        let divisor = weights.iter().map(|weight| u64::from(*weight)).fold(0, gcd);
        let mut total = 0;
        let cumulative_weights = Vec::from_iter(weights.iter().map(|weight| {
            total += u64::from(*weight) / divisor;
            total
        }));
        let step = ((total as f64 * 0.618_034) as u64..total).find(|step| gcd(*step, total) == 1);
        Some(Self { cumulative_weights, total, step: step.unwrap_or(1) })
    }

    /// Returns the index of the instance for this value of the round-robin counter.
    pub(crate) fn index_for(&self, counter: usize) -> usize {
        let offset = (counter as u128 * u128::from(self.step) % u128::from(self.total)) as u64;
        self.cumulative_weights.partition_point(|end| *end <= offset)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
