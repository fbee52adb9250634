//! Weighted consistent hashing. All processes must map a key to the same instance, so the hashes
//! here never change.
//!
//! Each instance and each key has several points on a ring. An instance's score is the smallest
//! distance from one of the key's points to one of its own, divided by its weight, and the lowest
//! score wins. No score depends on another instance, so adding, removing or reweighting an instance
//! moves only its own keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use twox_hash::XxHash64;

use super::listing::Entry;

/// The number of points of each instance and of each key. It balances the shares to within about
/// 5%.
const POINT_COUNT: u64 = 16;

fn hash_points(name: &[u8]) -> impl Iterator<Item = u64> {
    let hash = XxHash64::oneshot(0, name).to_le_bytes();
    (0..POINT_COUNT).map(move |seed| XxHash64::oneshot(seed, &hash))
}

/// The instances whose weights are within a factor of two. A search among them ends after a step or
/// two.
#[derive(Default)]
struct WeightClass {
    max_weight: u32,
    /// Sorted by hash.
    points: Vec<Point>,
}

/// One point of an instance on the ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Point {
    hash: u64,
    /// The instance's index among the candidates.
    index: u32,
    weight: u32,
}

pub(crate) struct Ring(Vec<WeightClass>);

impl Ring {
    pub(crate) fn new<P>(entries: &[Arc<Entry<P>>], weights: &[u32]) -> Self {
        let mut classes = BTreeMap::<u32, WeightClass>::new();
        for ((entry, &weight), index) in entries.iter().zip(weights).zip(0..) {
            let instance = &entry.instance;
            let class = classes.entry(weight.ilog2()).or_default();
            let name = format!(
                "{} {} {}",
                instance.id(),
                instance.address().unwrap_or_default(),
                instance.port().unwrap_or(0)
            );
            class.max_weight = class.max_weight.max(weight);
            class.points.extend(hash_points(name.as_bytes()).map(|hash| Point {
                hash,
                index,
                weight,
            }));
        }
        for class in classes.values_mut() {
            class.points.sort_unstable();
        }
        Self(classes.into_values().rev().collect())
    }

    /// Returns the index of the key's instance, among those for which `accepts` returns
    /// `Some(true)`. If it returns `None`, the search is aborted.
    pub(crate) fn find(
        &self,
        key: &[u8],
        accepts: impl Fn(usize) -> Option<bool>,
    ) -> Option<usize> {
        let mut best_score = f64::INFINITY;
        let mut best_index = None;
        for start in hash_points(key) {
            for WeightClass { max_weight, points } in &self.0 {
                let (before, after) =
                    points.split_at(points.partition_point(|point| point.hash < start));
                for &Point { hash, index, weight } in after.iter().chain(before) {
                    let distance = hash.wrapping_sub(start) as f64;
                    if distance / f64::from(*max_weight) >= best_score {
                        break;
                    } else if distance / f64::from(weight) < best_score && accepts(index as usize)?
                    {
                        best_score = distance / f64::from(weight);
                        best_index = Some(index as usize);
                    }
                }
            }
        }
        best_index
    }
}
