use zk_recipes_cache::{Problem, Znode};
use zk_recipes_core::{Error, ErrorKind};
use zk_recipes_toolkit::__private::time;

use super::*;

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(3);
const SECOND: Duration = Duration::from_secs(1);

fn create_schedule() -> Schedule {
    Schedule::new(BackoffBounds { min: MIN_BACKOFF, max: MAX_BACKOFF })
}

fn parse_path(path: &str) -> ZPath {
    ZPath::new(path).unwrap()
}

fn present_state(path: &ZPath, data: &str) -> NodeState {
    NodeState::Present(Znode::new(path.clone(), data))
}

fn left_out_state(path: &ZPath) -> NodeState {
    let error = Error::new(ErrorKind::NoAuth, "read", "permission denied");
    NodeState::LeftOut(Problem::new(path.clone(), error))
}

/// Returns a schedule in which a run for `path` has started with `state`.
fn start_one_run(path: &ZPath, state: &NodeState, now: Instant) -> Schedule {
    let mut schedule = create_schedule();
    schedule.request_run(path, now);
    assert_eq!(schedule.start_next_run(|_| state.clone()), Some((path.clone(), state.clone())));
    schedule
}

/// Starts a run for each waiting path, and returns the paths in that order.
fn start_all_runs(schedule: &mut Schedule) -> Vec<String> {
    let runs = std::iter::from_fn(|| schedule.start_next_run(|path| present_state(path, "")));
    runs.map(|(path, _)| path.to_string()).collect()
}

#[test]
fn paths_run_by_due_time_and_then_in_enqueue_order() {
    /// Each path, with the seconds until it is due.
    type Requests = &'static [(&'static str, u32)];
    let cases: [(Requests, &[&str]); 5] = [
        (&[("/b", 0), ("/a", 0), ("/c", 0)], &["/b", "/a", "/c"]),
        (&[("/a", 2), ("/b", 1)], &["/b", "/a"]),
        // A duplicate keeps its position, unless it is due earlier.
        (&[("/a", 0), ("/b", 0), ("/a", 0)], &["/a", "/b"]),
        (&[("/a", 0), ("/b", 1), ("/a", 2)], &["/a", "/b"]),
        (&[("/a", 2), ("/b", 1), ("/a", 0)], &["/a", "/b"]),
    ];
    let now = time::now();
    for (requests, expected) in cases {
        let mut schedule = create_schedule();
        for (path, seconds) in requests {
            schedule.request_run(&parse_path(path), now + SECOND * *seconds);
        }
        assert_eq!(schedule.new_path_count(), expected.len(), "{requests:?}");
        assert_eq!(start_all_runs(&mut schedule), expected, "{requests:?}");
        assert_eq!(schedule.new_path_count(), 0, "{requests:?}");
    }
}

#[test]
fn action_and_concurrent_changes_determine_the_next_due_time() {
    // (action, changes during the run, expected delay)
    let cases = [
        (Some(Action::Wait), 0, None),
        (Some(Action::RunAfter(SECOND)), 0, Some(SECOND)),
        (Some(Action::RunAfter(Duration::MAX)), 0, None),
        (Some(Action::Wait), 1, Some(Duration::ZERO)),
        (Some(Action::Wait), 5, Some(Duration::ZERO)),
        (Some(Action::RunAfter(SECOND)), 1, Some(Duration::ZERO)),
        (None, 1, Some(Duration::ZERO)),
    ];
    let now = time::now();
    let path = parse_path("/a");
    for case @ (action, change_count, expected_delay) in cases {
        let mut schedule = start_one_run(&path, &present_state(&path, "initial"), now);
        for change in 0..change_count {
            schedule.observe_state(&path, &present_state(&path, &format!("{change}")), now);
        }
        assert_eq!(schedule.next_due_time(), None, "a running path is not queued: {case:?}");
        schedule.finish_run(&path, action, now);
        assert_eq!(schedule.next_due_time(), expected_delay.map(|delay| now + delay), "{case:?}");
        assert_eq!(
            schedule.path_counts().waiting,
            usize::from(expected_delay.is_some()),
            "{case:?}"
        );
    }
}

#[test]
fn only_a_state_that_differs_from_the_last_run_makes_a_path_due() {
    let now = time::now();
    let path = parse_path("/a");
    let cases = [
        (present_state(&path, "1"), present_state(&path, "1"), false),
        (present_state(&path, "1"), present_state(&path, "2"), true),
        (present_state(&path, "1"), NodeState::Gone, true),
        (present_state(&path, "1"), NodeState::Unknown, true),
        (NodeState::NoValue, NodeState::NoValue, false),
        (NodeState::NoValue, present_state(&path, "1"), true),
        (NodeState::Gone, NodeState::Gone, false),
    ];
    for (last_state, new_state, is_due) in cases {
        let mut schedule = start_one_run(&path, &last_state, now);
        schedule.finish_run(&path, Some(Action::Wait), now);
        schedule.observe_state(&path, &new_state, now);
        assert_eq!(schedule.next_due_time().is_some(), is_due, "{last_state:?} to {new_state:?}");
    }
}

#[test]
fn state_at_the_due_time_determines_whether_a_run_starts() {
    let now = time::now();
    let path = parse_path("/a");
    // (state, whether a run starts, whether the path is unresolved, tracked paths)
    let cases = [
        (present_state(&path, "2"), true, false, 1),
        (NodeState::NoValue, true, false, 1),
        (left_out_state(&path), true, true, 1),
        (NodeState::Unknown, false, true, 1),
        (NodeState::Gone, false, false, 0),
    ];
    for (state, starts_run, is_unresolved, path_count) in cases {
        let mut schedule = create_schedule();
        schedule.observe_state(&path, &present_state(&path, "1"), now);
        let expected = starts_run.then(|| (path.clone(), state.clone()));
        assert_eq!(schedule.start_next_run(|_| state.clone()), expected);
        assert_eq!(schedule.unresolved_paths().contains(&path), is_unresolved, "{state:?}");
        assert_eq!(schedule.path_counts().total, path_count, "{state:?}");
        assert_eq!(schedule.path_counts().running, usize::from(starts_run), "{state:?}");
    }
}

#[test]
fn node_deleted_before_its_first_run_causes_no_run() {
    let now = time::now();
    let path = parse_path("/a");
    let mut schedule = create_schedule();
    schedule.observe_state(&path, &present_state(&path, ""), now);
    schedule.observe_state(&path, &NodeState::Gone, now);
    assert_eq!(schedule.next_due_time(), None);
    assert_eq!(schedule.path_counts().total, 0);
    assert_eq!(schedule.new_path_count(), 0);
}

#[test]
fn deleted_path_is_tracked_until_its_run_succeeds_without_a_requeue() {
    let now = time::now();
    let path = parse_path("/a");
    for (action, path_count) in
        [(Some(Action::Wait), 0), (Some(Action::RunAfter(SECOND)), 1), (None, 1)]
    {
        let mut schedule = start_one_run(&path, &NodeState::Gone, now);
        schedule.finish_run(&path, action, now);
        assert_eq!(schedule.path_counts().total, path_count, "{action:?}");
    }
}

#[test]
fn backoff_grows_with_consecutive_failures_and_resets_on_success() {
    let now = time::now();
    let path = parse_path("/a");
    let state = present_state(&path, "");
    let mut schedule = start_one_run(&path, &state, now);
    for _ in 0..2 {
        let mut longest_delay = Duration::ZERO;
        for failure_count in 1..=30 {
            schedule.finish_run(&path, None, now);
            let delay = schedule.next_due_time().unwrap() - now;
            let upper_bound = MAX_BACKOFF.min(MIN_BACKOFF * 2u32.pow(failure_count));
            assert!((MIN_BACKOFF..=upper_bound).contains(&delay), "{failure_count}: {delay:?}");
            assert_eq!(schedule.path_counts().failing, 1);
            longest_delay = longest_delay.max(delay);
            schedule.start_next_run(|_| state.clone()).unwrap();
        }
        assert!(longest_delay > MIN_BACKOFF * 2, "{longest_delay:?}");
        schedule.finish_run(&path, Some(Action::RunAfter(SECOND)), now);
        assert_eq!(schedule.path_counts().failing, 0);
        schedule.start_next_run(|_| state.clone()).unwrap();
    }
}

#[test]
fn change_ends_a_backoff_or_a_requeue_delay() {
    let now = time::now();
    let path = parse_path("/a");
    for action in [None, Some(Action::RunAfter(SECOND))] {
        let mut schedule = start_one_run(&path, &present_state(&path, "1"), now);
        schedule.finish_run(&path, action, now);
        schedule.observe_state(&path, &present_state(&path, "2"), now);
        assert_eq!(schedule.next_due_time(), Some(now), "{action:?}");
        assert_eq!(schedule.path_counts().waiting, 1, "{action:?}");
    }
}

#[test]
fn new_term_enqueues_the_paths_that_have_run_in_sorted_order() {
    let now = time::now();
    let mut schedule = create_schedule();
    for path in ["/running", "/idle", "/failed"] {
        schedule.request_run(&parse_path(path), now);
    }
    start_all_runs(&mut schedule);
    schedule.finish_run(&parse_path("/idle"), Some(Action::Wait), now);
    schedule.finish_run(&parse_path("/failed"), None, now);
    let new_path = parse_path("/new");
    schedule.observe_state(&new_path, &present_state(&new_path, ""), now);

    schedule.start_term(now);

    assert_eq!(schedule.path_counts().running, 0);
    assert_eq!(schedule.path_counts().failing, 0);
    assert_eq!(start_all_runs(&mut schedule), ["/failed", "/idle", "/running"]);
}

/// A schedule with a simulated cache and a simulated reconcile function.
struct Simulation {
    seed: u64,
    schedule: Schedule,
    now: Instant,
    cached_states: BTreeMap<ZPath, NodeState>,
    /// The state that the latest run of each path received.
    reconciled_states: BTreeMap<ZPath, NodeState>,
    running_paths: Vec<ZPath>,
}

impl Simulation {
    fn set_state(&mut self, path: &ZPath, state: NodeState) {
        self.schedule.observe_state(path, &state, self.now);
        self.cached_states.insert(path.clone(), state);
    }

    fn start_run(&mut self) {
        let run = self.schedule.start_next_run(|path| self.cached_states[path].clone());
        let Some((path, state)) = run else { return };
        assert!(!self.running_paths.contains(&path), "seed {}: two runs for {path}", self.seed);
        assert_ne!(state, NodeState::Unknown, "seed {}", self.seed);
        self.running_paths.push(path.clone());
        self.reconciled_states.insert(path, state);
    }

    fn finish_run(&mut self, index: usize, action: Option<Action>) {
        let path = self.running_paths.swap_remove(index);
        self.schedule.finish_run(&path, action, self.now);
    }

    /// Compares the incrementally maintained counters with the entries.
    fn check_counters(&self) {
        let count_entries = |predicate: fn(&Entry) -> bool| {
            self.schedule.entries.values().filter(|entry| predicate(entry)).count()
        };
        let counts = self.schedule.path_counts();
        let actual =
            [counts.waiting, counts.running, counts.failing, self.schedule.new_path_count()];
        let expected = [
            count_entries(|entry| matches!(entry.phase, Phase::Waiting(_))),
            self.running_paths.len(),
            count_entries(|entry| entry.consecutive_failures > 0),
            count_entries(|entry| entry.last_state.is_none()),
        ];
        assert_eq!(actual, expected, "seed {}", self.seed);
    }
}

#[test]
fn random_histories_end_with_a_run_for_the_latest_state_of_each_path() {
    let paths = ["/a", "/b", "/c", "/d"].map(parse_path);
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut simulation = Simulation {
            seed,
            schedule: create_schedule(),
            now: time::now(),
            cached_states: paths.iter().map(|path| (path.clone(), NodeState::Gone)).collect(),
            reconciled_states: BTreeMap::new(),
            running_paths: Vec::new(),
        };
        for _ in 0..100 {
            let path = &paths[rng.usize(..paths.len())];
            simulation.now += MIN_BACKOFF * rng.u32(..3);
            match rng.u8(..12) {
                0 | 1 => simulation.set_state(path, present_state(path, &rng.u8(..3).to_string())),
                2 => simulation.set_state(path, NodeState::Gone),
                3 => simulation.set_state(path, NodeState::Unknown),
                4 => simulation.schedule.request_run(path, simulation.now),
                5..=7 => simulation.start_run(),
                8..=10 if !simulation.running_paths.is_empty() => {
                    let actions = [None, Some(Action::Wait), Some(Action::RunAfter(SECOND))];
                    let index = rng.usize(..simulation.running_paths.len());
                    simulation.finish_run(index, actions[rng.usize(..actions.len())]);
                }
                11 if rng.u8(..4) == 0 => {
                    // As at the start of a term: the runs are dropped, and all nodes are enqueued.
                    simulation.running_paths.clear();
                    simulation.schedule.start_term(simulation.now);
                    for (path, state) in &simulation.cached_states {
                        if matches!(state, NodeState::Present(_)) {
                            simulation.schedule.request_run(path, simulation.now);
                        }
                    }
                }
                _ => {}
            }
            simulation.check_counters();
        }

        for path in &paths {
            if simulation.cached_states[path] == NodeState::Unknown {
                simulation.set_state(path, NodeState::Gone);
            }
        }
        while simulation.schedule.next_due_time().is_some() || !simulation.running_paths.is_empty()
        {
            simulation.start_run();
            if !simulation.running_paths.is_empty() {
                simulation.finish_run(0, Some(Action::Wait));
            }
            simulation.check_counters();
        }
        let mut existing_paths = BTreeSet::new();
        for (path, state) in &simulation.cached_states {
            let reconciled = simulation.reconciled_states.get(path).unwrap_or(&NodeState::Gone);
            assert_eq!(reconciled, state, "seed {seed}: {path}");
            if *state != NodeState::Gone {
                existing_paths.insert(path.clone());
            }
        }
        assert_eq!(simulation.schedule.tracked_paths(), existing_paths, "seed {seed}");
        assert!(simulation.schedule.unresolved_paths().is_empty(), "seed {seed}");
    }
}
