//! A seed fixes the whole run.

use zk_recipes_fault_tests::capture_trace;

#[test]
fn a_hundred_seeds_give_the_same_traces_twice() {
    let mut lines = 0;
    for seed in 0..100 {
        // Threads differ in their hash keys and in Tokio's random state.
        let runs = [(); 2].map(|()| std::thread::spawn(move || capture_trace(seed)));
        let [first, second] = runs.map(|run| run.join().unwrap());
        let difference = first.lines().zip(second.lines()).enumerate().find(|(_, (a, b))| a != b);
        assert_eq!(difference, None, "with seed {seed}");
        assert_eq!(first.len(), second.len(), "with seed {seed}");
        lines += first.lines().count();
    }
    assert!(lines > 100_000, "the traces have only {lines} lines");
}
