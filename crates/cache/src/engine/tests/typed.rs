//! The decoder of a typed cache, and the checks of its snapshots and events.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};

use zk_recipes_core::{ErrorKind, ZPath};

use crate::{CacheEvent, Index, Problem, Snapshot, TypedEvent, TypedSnapshot, Znode};

/// A node's `mtime` never repeats, so it serves as its value. Some versions have none, and some fail.
fn decode(node: &Znode) -> Result<Option<i64>, &'static str> {
    match node.mtime() % 5 {
        0 => Err("this version is bad"),
        1 => Ok(None),
        _ => Ok(Some(node.mtime())),
    }
}

const DIVISORS: [i64; 3] = [2, 3, 7];

pub(super) static BY_DIVISOR: LazyLock<Index<i64, i64>> = LazyLock::new(|| {
    Index::new(|&value: &i64| DIVISORS.into_iter().filter(move |by| value % by == 0))
});

pub(super) fn is_exclusion(problem: &&Problem) -> bool {
    problem.error().kind() != ErrorKind::InvalidData
}

/// How often each version has been decoded.
#[derive(Clone, Default)]
pub(super) struct DecodedVersions(Arc<Mutex<BTreeMap<(ZPath, i64), usize>>>);

impl DecodedVersions {
    pub(super) fn decoder(&self) -> impl Fn(&Znode) -> Result<Option<i64>, &'static str> + use<> {
        let counts = self.0.clone();
        move |node| {
            *counts.lock().unwrap().entry((node.path().clone(), node.mtime())).or_default() += 1;
            decode(node)
        }
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.0.lock().unwrap().values().any(|&count| count > 1)
    }
}

fn collect_values(snapshot: &Snapshot) -> BTreeMap<ZPath, i64> {
    let typed = TypedSnapshot::<i64>::from_raw(snapshot.clone());
    let values: BTreeMap<_, _> =
        typed.iter().map(|(node, value)| (node.path().clone(), *value)).collect();
    assert_eq!(values.len(), typed.len());
    values
}

pub(super) fn check_typed_snapshot(snapshot: &Snapshot) {
    let typed = TypedSnapshot::<i64>::from_raw(snapshot.clone());
    let values = collect_values(snapshot);
    for node in snapshot {
        match (decode(node), typed.node(node.path())) {
            (Ok(value), found) => assert_eq!(found.map(|found| *found.value()), value),
            (Err(_), Some(kept)) => {
                assert!(
                    kept.is_outdated()
                        && kept.mtime() < node.mtime()
                        && kept.ctime() == node.ctime()
                );
                assert_eq!(decode(&kept), Ok(Some(*kept.value())), "a kept value has its own stat");
            }
            (Err(_), None) => {}
        }
    }
    for divisor in DIVISORS {
        let found = typed.lookup(&BY_DIVISOR, &divisor).map(|(node, value)| (node.path(), value));
        assert!(
            found.eq(values.iter().filter(|(_, value)| *value % divisor == 0)),
            "the index is wrong"
        );
    }
    let mut bad: Vec<_> = snapshot
        .iter()
        .filter(|node| decode(node).is_err() || node.is_outdated())
        .map(Znode::path)
        .collect();
    let mut listed: Vec<_> =
        snapshot.problems().filter(|p| !is_exclusion(p)).map(Problem::path).collect();
    bad.sort();
    listed.sort();
    assert_eq!(listed, bad, "line 10: the nodes that cannot be decoded are listed");
}

/// The result of applying a typed subscriber's events.
pub(super) struct TypedSubscriber(BTreeMap<ZPath, i64>);

impl TypedSubscriber {
    pub(super) fn new(now: &Snapshot, replays: bool) -> Self {
        Self(if replays { BTreeMap::new() } else { collect_values(now) })
    }

    pub(super) fn apply(&mut self, event: CacheEvent) {
        let is_bad_update =
            matches!(&event, CacheEvent::ChildUpdated { new, .. } if decode(new).is_err());
        let [change, invalid] = TypedEvent::<i64>::from_raw(event);
        assert!(invalid.is_some() || !is_bad_update, "a bad value is not reported");
        match change {
            Some(TypedEvent::ChildAdded { node }) => {
                assert_eq!(self.0.insert(node.path().clone(), *node.value()), None);
            }
            Some(TypedEvent::ChildUpdated { old, new }) => {
                assert_eq!(self.0.insert(new.path().clone(), *new.value()), Some(*old.value()));
            }
            Some(TypedEvent::ChildRemoved { node, .. }) => {
                assert_eq!(self.0.remove(node.path()), Some(*node.value()));
            }
            _ => {}
        }
    }

    pub(super) fn check_up_to_date(&self, snapshot: &Snapshot) {
        assert_eq!(
            self.0,
            collect_values(snapshot),
            "line 1: the typed events add up to the values"
        );
    }
}
