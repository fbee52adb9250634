//! Medians, tables, and comparisons with their targets.

pub mod chart;

use std::collections::BTreeMap;

use crate::subjects::Kind;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    PerSecond,
}

impl Unit {
    pub fn format_value(self, value: f64) -> String {
        let (value, unit) = match self {
            Self::Seconds if value < 1e-6 => (value * 1e9, "ns"),
            Self::Seconds if value < 1e-4 => (value * 1e6, "µs"),
            Self::Seconds if value < 0.1 => (value * 1e3, "ms"),
            Self::Seconds => (value, "s"),
            Self::Bytes if value < 1e6 => (value, "B"),
            Self::Bytes => (value / 1e6, "MB"),
            Self::PerSecond => (value, "/s"),
        };
        let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
        format!("{value:.decimals$} {unit}")
    }
}

/// The samples of each row, for each subject.
#[derive(Default)]
pub struct Table {
    rows: Vec<(&'static str, Unit)>,
    samples: BTreeMap<(Kind, &'static str), Vec<f64>>,
}

impl Table {
    pub fn add(&mut self, row: &'static str, unit: Unit, kind: Kind, value: f64) {
        if !self.rows.iter().any(|(known, _)| *known == row) {
            self.rows.push((row, unit));
        }
        eprintln!("  {row}, {}: {}", kind.name(), unit.format_value(value));
        self.samples.entry((kind, row)).or_default().push(value);
    }

    fn samples(&self, row: &'static str, kind: Kind) -> Vec<f64> {
        self.samples.get(&(kind, row)).cloned().unwrap_or_default()
    }

    /// Returns NaN if there is no sample.
    pub fn median(&self, row: &'static str, kind: Kind) -> f64 {
        Ratio::of(self.samples(row, kind)).median
    }

    /// The ratio of two series with interleaved measurements, taken round by round.
    pub fn paired_ratio(
        &self,
        (row, kind): (&'static str, Kind),
        (base_row, base_kind): (&'static str, Kind),
    ) -> Ratio {
        let pairs = self.samples(row, kind).into_iter().zip(self.samples(base_row, base_kind));
        Ratio::of(pairs.map(|(value, base)| value / base).collect())
    }

    /// The ratio of zk-recipes to the subject `other`, round by round.
    pub fn paired_ratio_to(&self, row: &'static str, other: Kind) -> Ratio {
        self.paired_ratio((row, Kind::ZkRecipes), (row, other))
    }

    pub fn own_median(&self, row: &'static str) -> f64 {
        self.median(row, Kind::ZkRecipes)
    }

    /// The ratio of the median of zk-recipes to that of the subject `other`.
    pub fn median_ratio_to(&self, row: &'static str, other: Kind) -> f64 {
        self.own_median(row) / self.median(row, other)
    }

    pub fn min_peer_median(&self, row: &'static str) -> f64 {
        Kind::PEERS.iter().map(|&kind| self.median(row, kind)).fold(f64::NAN, f64::min)
    }

    /// Prints the medians, as Markdown.
    pub fn print(&self, title: &str) {
        let mut kinds: Vec<Kind> = self.samples.keys().map(|(kind, _)| *kind).collect();
        kinds.dedup();
        let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        println!("\n| {title} | {} |\n|---|{}", names.join(" | "), "---|".repeat(kinds.len()));
        for &(row, unit) in &self.rows {
            let medians = kinds.iter().map(|&kind| self.median(row, kind));
            let cells = medians.map(|median| {
                if median.is_nan() { String::new() } else { unit.format_value(median) }
            });
            println!("| {row} | {} |", cells.collect::<Vec<_>>().join(" | "));
        }
        println!();
        for &(kind, row) in self.samples.keys().filter(|(kind, _)| *kind != kind.role()) {
            let label = format!("{row}, {}, over the earlier build's", kind.role().name());
            report_ratio(&label, self.paired_ratio((row, kind.role()), (row, kind)));
        }
    }
}

/// A median, and with six or more samples its confidence interval of about 95%.
#[derive(Clone, Copy)]
pub struct Ratio {
    median: f64,
    interval: Option<ConfidenceInterval>,
}

#[derive(Clone, Copy)]
struct ConfidenceInterval {
    low: f64,
    high: f64,
    sample_count: usize,
}

impl Ratio {
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let count = samples.len();
        // The number of samples below the true median is binomial, with a deviation of half the root.
        let tail_count =
            (count as f64 / 2.0 - (count as f64).sqrt() - 0.5).max(0.0).round() as usize;
        let interval = (count >= 6).then(|| ConfidenceInterval {
            low: samples[tail_count],
            high: samples[count - 1 - tail_count],
            sample_count: count,
        });
        Self { median: samples.get(count / 2).copied().unwrap_or(f64::NAN), interval }
    }
}

impl std::fmt::Display for Ratio {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2}", self.median)?;
        let Some(ConfidenceInterval { low, high, sample_count }) = self.interval else {
            return Ok(());
        };
        write!(f, ", {low:.2} to {high:.2} in {sample_count} rounds")
    }
}

impl From<f64> for Ratio {
    fn from(median: f64) -> Self {
        Self { median, interval: None }
    }
}

pub fn report_at_most(label: &str, value: impl Into<Ratio>, target: f64) {
    let value = value.into();
    print_target_result(label, value, value.median <= target, &format!("at most {target}"));
}

pub fn report_at_least(label: &str, value: impl Into<Ratio>, target: f64) {
    let value = value.into();
    print_target_result(label, value, value.median >= target, &format!("at least {target}"));
}

/// Prints a ratio that has no target.
pub fn report_ratio(label: &str, value: Ratio) {
    println!("       {label}: {value}");
}

fn print_target_result(label: &str, value: Ratio, is_met: bool, target: &str) {
    let status = if is_met { "met   " } else { "MISSED" };
    if !value.median.is_nan() {
        println!("{status} {label}: {value} (target: {target})");
    }
}
