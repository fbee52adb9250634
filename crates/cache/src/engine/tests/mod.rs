//! Property tests: the engine and the publisher run against the simulator's server model, in random
//! interleavings.
//!
//! A failure prints its seed. `MODEL_SEEDS=7..8` runs that seed again, and a wider range tests more
//! seeds.

mod server;
mod simulation;
mod subscriber;
mod typed;
mod watches;

use zk_recipes_types::__private::catch_panic;

use self::simulation::{CaseCounts, Setup, Simulation};
use self::watches::WatchKind::{self, EachNode, OneShot, Recursive};
use crate::tunable::{Tunable, with_production_values};

/// Runs with the production thresholds use a fifth of the seeds, to keep the tests quick.
const SEED_DIVISOR: Tunable<u64> = Tunable { production: 5, test: 1 };

const ANY_WATCH: Setup = setup_with(&[Recursive, EachNode, OneShot]);

const fn setup_with(kinds: &'static [WatchKind]) -> Setup {
    Setup { kinds, is_limited: false, is_typed: false, restarts: false }
}

/// Runs `test` for each seed, and returns the total counts of the cases that the runs reached.
fn for_each_seed(seed_count: u64, setup: Setup, test: impl Fn(&mut Simulation)) -> CaseCounts {
    let seeds = std::env::var("MODEL_SEEDS").map_or(0..seed_count / SEED_DIVISOR.get(), |range| {
        let (start, end) = range.split_once("..").expect("MODEL_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let mut counts = CaseCounts::default();
    for seed in seeds {
        let mut simulation = Simulation::new(seed, setup, counts);
        let run = catch_panic("test", "simulation", || test(&mut simulation));
        assert!(
            run.is_ok(),
            "the simulation failed with seed {seed} and the {} thresholds",
            Tunable { production: "production", test: "test" }.get()
        );
        counts = simulation.counts;
    }
    counts
}

#[test]
fn the_contract_holds_with_persistent_watches() {
    check_any_interleaving(setup_with(&[Recursive]));
}

#[test]
fn the_contract_holds_with_a_watch_on_each_node() {
    check_any_interleaving(setup_with(&[EachNode]));
}

#[test]
fn the_contract_holds_with_one_shot_watches() {
    check_any_interleaving(setup_with(&[OneShot]));
}

#[test]
fn the_contract_holds_when_reconnects_change_the_kind_of_watch() {
    check_any_interleaving(ANY_WATCH);
}

#[test]
fn the_contract_holds_for_a_typed_cache() {
    check_any_interleaving(Setup { is_typed: true, ..ANY_WATCH });
}

#[test]
fn the_contract_holds_for_a_cache_that_starts_from_a_file() {
    check_any_interleaving(Setup { restarts: true, ..ANY_WATCH });
    check_any_interleaving(Setup { restarts: true, is_typed: true, ..ANY_WATCH });
}

#[test]
fn the_contract_holds_with_the_production_thresholds() {
    with_production_values(|| {
        check_any_interleaving(ANY_WATCH);
        check_any_interleaving(Setup { restarts: true, is_typed: true, ..ANY_WATCH });
    });
}

fn check_any_interleaving(setup: Setup) {
    let counts = for_each_seed(1500, setup, |simulation| {
        for _ in 0..3 {
            (0..120).for_each(|_| simulation.step());
            simulation.check_convergence();
        }
        simulation.close();
    });
    let CaseCounts { lags, syncs, trailing, resyncs, stats, interruptions, restores } = counts;
    let restores = if setup.restarts { restores } else { usize::MAX };
    let uses_default_seeds = std::env::var("MODEL_SEEDS").is_err();
    let min_count = 500 / SEED_DIVISOR.get() as usize;
    assert!(
        !uses_default_seeds
            || [lags, syncs, trailing, resyncs, stats, interruptions, restores]
                .iter()
                .all(|&count| count > min_count),
        "{counts:?}"
    );
}

/// Runs `test` with the lowered thresholds, and then with the production ones.
fn with_both_thresholds(test: impl Fn()) {
    test();
    with_production_values(test);
}

#[test]
fn sync_returns_while_the_whole_tree_is_recreated_continuously() {
    with_both_thresholds(|| {
        for_each_seed(400, ANY_WATCH, |simulation| {
            simulation.check_convergence();
            simulation.check_sync_under_churn();
        });
    });
}

#[test]
fn consistent_snapshots_advance_while_a_few_nodes_are_written_continuously() {
    with_both_thresholds(|| {
        for_each_seed(300, ANY_WATCH, |simulation| {
            simulation.check_convergence();
            simulation.check_hot_nodes();
        });
    });
}

#[test]
fn a_full_cache_has_correct_nodes_and_readmits_the_others_when_all_fit() {
    with_both_thresholds(|| {
        for is_typed in [false, true] {
            let setup = Setup { is_limited: true, is_typed, restarts: is_typed, ..ANY_WATCH };
            for_each_seed(1500, setup, |simulation| {
                for _ in 0..3 {
                    (0..120).for_each(|_| simulation.step());
                    simulation.check_convergence();
                }
            });
        }
    });
}
