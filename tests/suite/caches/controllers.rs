//! The controller.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use zk_recipes::*;
use zk_recipes_tests::*;

type SpecController = Controller<TypedNode<u32>>;

async fn start_spec_cache(client: &Client) -> TypedCache<u32> {
    PathChildrenCache::builder(client, "/s").json().start().await.unwrap()
}

/// A running controller that records each run, and finishes it when `gate` has a permit.
struct RunRecorder {
    runs: mpsc::UnboundedReceiver<String>,
    gate: Arc<Semaphore>,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<()>>,
}

impl RunRecorder {
    fn start(controller: &SpecController, permits: usize) -> Self {
        let (run_sender, runs) = mpsc::unbounded_channel();
        let (stop, stopped) = oneshot::channel();
        let gate = Arc::new(Semaphore::new(permits));
        let controller = controller.clone();
        let task_gate = gate.clone();
        // The closure borrows, within `spawn`.
        let task = tokio::spawn(async move {
            let run = controller.run(async |path, state| {
                let state = match state {
                    NodeState::Present(node) if node.is_outdated() => {
                        format!("kept{}", node.value())
                    }
                    NodeState::Present(node) => node.value().to_string(),
                    NodeState::Invalid(_) => "Invalid".to_owned(),
                    NodeState::LeftOut(problem) => format!("{:?}", problem.error().kind()),
                    other => format!("{other:?}"),
                };
                let _ = run_sender.send(format!("{}={state}", path.name()));
                task_gate.acquire().await.map(|permit| permit.forget()).map(|()| Action::Wait)
            });
            run.until(stopped).await
        });
        Self { runs, gate, stop: Some(stop), task }
    }

    /// Asserts that the next runs are the space-separated `expected` ones, in any order.
    async fn expect(&mut self, expected: &str) {
        let mut runs = Vec::new();
        for _ in expected.split(' ') {
            runs.push(with_timeout(self.runs.recv()).await.unwrap());
        }
        runs.sort();
        assert_eq!(runs.join(" "), expected);
    }
}

#[tokio::test]
async fn only_a_deleted_node_is_gone() {
    let context = TestContext::new().await;
    context.put("/s/a=1 /s/bad=typo /s/empty /s/large=1 /s/secret=1").await;
    context.restrict("/s/hidden", Permissions::ADMIN).await;
    let cache = PathChildrenCache::builder(&context.client, "/s")
        .json()
        .max_bytes(200)
        .start()
        .await
        .unwrap();
    let mut runs = RunRecorder::start(&Controller::new(&cache), 1000);
    runs.expect("a=1 bad=Invalid empty=NoValue hidden=NoAuth large=1 secret=1").await;
    context.put(&format!("/s/a=typo /s/large={}", "1".repeat(300))).await;
    context.restrict("/s/secret", Permissions::ADMIN).await;
    cache.refresh().await.unwrap();
    runs.expect("a=kept1 large=TooLarge secret=NoAuth").await;
    context.commit("-/s/a -/s/large -/s/secret").await;
    cache.refresh().await.unwrap();
    runs.expect("a=Gone large=Gone secret=Gone").await;
    cache.close().await;
    assert_eq!(with_timeout(runs.task).await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn burst_causes_one_more_run_and_short_lived_nodes_are_not_tracked() {
    let context = TestContext::new().await;
    context.put("/s/a=0").await;
    let cache = start_spec_cache(&context.client).await;
    let controller = Controller::new(&cache);
    let mut runs = RunRecorder::start(&controller, 0);
    runs.expect("a=0").await;
    for n in 1..=50 {
        context.put(&format!("/s/a={n} /s/brief{n}=1")).await;
        cache.sync().await.unwrap();
        context.admin.delete(format!("/s/brief{n}")).await.unwrap();
    }
    cache.sync().await.unwrap();
    wait_until(async || controller.stats().paths() == 1).await;
    runs.gate.add_permits(1000);
    runs.expect("a=50").await;
    context.put("/s/marker=1").await;
    runs.expect("marker=1").await;
}

#[tokio::test]
async fn nothing_is_gone_while_the_cache_is_stale() {
    let context = TestContext::new().await;
    context.put("/s/a=1 /s/b=1").await;
    let cache = start_spec_cache(&context.client).await;
    let mut runs = RunRecorder::start(&Controller::new(&cache).concurrency(2), 0);
    runs.expect("a=1 b=1").await;
    context.commit("-/s/a ~/s/b=2").await;
    cache.sync().await.unwrap();
    context.cut().await;
    runs.gate.add_permits(1000);
    runs.expect("b=2").await;
    assert_pending(&mut Box::pin(runs.runs.recv())).await;
    context.heal().await;
    runs.expect("a=Gone").await;
}

#[tokio::test]
async fn thousand_paths_respect_the_concurrency_limit_and_converge_to_their_last_state() {
    let context = TestContext::new().await;
    context.proxy.delay(Duration::from_millis(10));
    context.put("/s").await;
    populate(&context.admin, (0..1000).map(|n| format!("/s/{n}")), b"0").await;
    let cache = TreeCache::builder(&context.client, "/s").matching("*").start().await.unwrap();
    let running = Mutex::new(BTreeSet::new());
    let max_concurrency = Mutex::new(0);
    let last = Mutex::new(BTreeMap::new());
    let controller = Controller::new(&cache).concurrency(100);
    let run = controller.run(async |path, state| {
        assert!(running.lock().unwrap().insert(path.clone()));
        let now = running.lock().unwrap().len();
        max_concurrency
            .lock()
            .map(|mut max_concurrency| *max_concurrency = now.max(*max_concurrency))
            .unwrap();
        context.client.exists(&path).await?;
        let NodeState::Present(node) = state else { unreachable!() };
        running.lock().unwrap().remove(&path);
        last.lock().unwrap().insert(path, node.version());
        Ok::<_, Error>(Action::Wait)
    });
    let write = async {
        for _ in 0..5 {
            context
                .admin
                .transaction((0..1000).map(|n| Op::set(format!("/s/{n}"), "")))
                .await
                .unwrap();
        }
        wait_until(async || {
            last.lock().unwrap().values().filter(|version| **version == 5).count() == 1000
        })
        .await;
    };
    with_timeout(run.until(write)).await.unwrap();
    assert_eq!((*max_concurrency.lock().unwrap(), controller.stats().failures()), (100, 0));
}

#[tokio::test]
async fn last_error_has_the_error_of_the_function_only_as_its_source() {
    let context = TestContext::simulated(|client| client).await;
    context.put("/s/failing=1").await;
    let cache = start_spec_cache(&context.client).await;
    let controller = Controller::new(&cache);
    let run = controller.run(async |_, _| Err::<Action, _>("the database is down"));
    with_timeout(run.until(wait_until(async || controller.stats().failures() > 0))).await.unwrap();
    let stats = controller.stats();
    let error = stats.last_error().unwrap();
    assert_eq!(std::error::Error::source(error).unwrap().to_string(), "the database is down");
    assert!(!error.to_string().contains("database"), "{error}");
}

#[tokio::test]
async fn each_path_has_its_own_backoff_and_requeue_delay() {
    let context = TestContext::simulated(|client| client).await;
    context.put("/s/error=1 /s/panic=2 /s/timer=3 /s/fine=4").await;
    let cache = start_spec_cache(&context.client).await;
    let times = Mutex::new(BTreeMap::<u32, Vec<Instant>>::new());
    let controller =
        Controller::new(&cache).backoff(Duration::from_secs(1), Duration::from_secs(100));
    let run = controller.run(async |_, state| {
        let NodeState::Present(node) = state else { unreachable!() };
        times.lock().unwrap().entry(*node.value()).or_default().push(Instant::now());
        match node.value() {
            1 => Err("the database is down"),
            2 => panic!("this function panics on purpose"),
            3 => Ok(Action::RunAfter(Duration::from_secs(30))),
            _ => Ok(Action::RunAfter(Duration::MAX)),
        }
    });
    let watch = async {
        sleep(Duration::from_secs(590)).await;
        let stats = controller.stats();
        assert_eq!(
            (stats.paths(), stats.waiting(), stats.failing(), stats.running()),
            (4, 3, 2, 0)
        );
        assert_eq!(stats.runs() - stats.failures(), 21);
        assert!(["/s/error", "/s/panic"].contains(&stats.last_error().unwrap().path().unwrap()));
        context.put("/s/error=5").await;
        sleep(Duration::from_millis(50)).await;
        assert_eq!(controller.stats().failing(), 1);
        let second_run = controller.run(async |_, _| Ok::<_, Error>(Action::Wait)).await;
        assert!(second_run.unwrap_err().to_string().contains("running already"));
    };
    run.until(watch).await.unwrap();
    let times = times.into_inner().unwrap();
    for failing in [&times[&1], &times[&2]] {
        assert!((8..30).contains(&failing.len()), "{}", failing.len());
        assert!(failing.windows(2).all(|pair| (1..=100).contains(&(pair[1] - pair[0]).as_secs())));
    }
    assert_eq!([3, 4, 5].map(|value| times[&value].len()), [20, 1, 1]);
}

#[tokio::test]
async fn change_in_a_secondary_cache_runs_the_mapped_paths() {
    let context = TestContext::new().await;
    context.put("/s/a=1 /s/b=2 /pods/1=a /pods/2=orphan").await;
    let pods = PathChildrenCache::builder(&context.client, "/pods").start().await.unwrap();
    let controller =
        Controller::new(&start_spec_cache(&context.client).await).also_on(&pods, |pod| {
            assert_ne!(pod.data(), Some(&b"panic"[..]), "this mapping panics on purpose");
            pod.data().map(|owner| format!("/s/{}", String::from_utf8_lossy(owner)))
        });
    let mut runs = RunRecorder::start(&controller, 1000);
    runs.expect("a=1 b=2 orphan=Gone").await;
    context.put("/pods/1=b").await;
    runs.expect("a=1 b=2").await;
    context.put("/pods/3=a/too-deep").await;
    context.admin.delete("/pods/1").await.unwrap();
    runs.expect("b=2").await;
    context.put("/pods/4=panic").await;
    runs.expect("a=1 b=2").await;
}

#[tokio::test]
async fn shutdown_finishes_the_started_runs_and_starts_no_other() {
    let context = TestContext::new().await;
    context.put("/s/a=1 /s/b=1").await;
    let mut runs =
        RunRecorder::start(&Controller::new(&start_spec_cache(&context.client).await), 0);
    with_timeout(runs.runs.recv()).await.unwrap();
    runs.stop.take().unwrap().send(()).unwrap();
    assert_pending(&mut runs.task).await;
    runs.gate.add_permits(1000);
    with_timeout(runs.task).await.unwrap().unwrap();
    assert_eq!(runs.runs.recv().await, None);

    let node = NodeCache::builder(&context.client, "/s").start().await.unwrap();
    let invalid_run =
        Controller::new(&node).concurrency(0).run(async |_, _| pending::<Result<Action>>().await);
    assert_eq!(invalid_run.await.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[tokio::test]
async fn only_the_leader_runs_and_its_runs_end_with_its_term() {
    let context = TestContext::new().await;
    context.put("/s/a=1").await;
    let mut participants = Vec::new();
    for client in [&context.client, &context.admin] {
        let latch = LeaderLatch::builder(client, "/leader").start().await.unwrap();
        let controller = Controller::new(&start_spec_cache(client).await).while_leader(&latch);
        participants.push((RunRecorder::start(&controller, 0), controller));
    }
    let [(first, deposed), (second, _)] = &mut participants[..] else { unreachable!() };
    first.expect("a=1").await;
    assert_pending(&mut Box::pin(second.runs.recv())).await;
    context.expire().await;
    second.expect("a=1").await;
    assert_eq!(deposed.stats().running(), 0);
    first.stop.take().unwrap().send(()).unwrap();
    with_timeout(&mut first.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn mapped_path_is_not_gone_while_the_primary_cache_lags() {
    let context = TestContext::new().await;
    let cache = start_spec_cache(&context.client).await;
    let pods = PathChildrenCache::builder(&context.admin, "/pods").start().await.unwrap();
    let mut runs = RunRecorder::start(
        &Controller::new(&cache).also_on(&pods, |pod| [format!("/s/{}", pod.path().name())]),
        1000,
    );
    context.put("/s/first=1").await;
    runs.expect("first=1").await;
    context.proxy.hold_replies();
    context.put("/s/a=1 /pods/a").await;
    pods.sync().await.unwrap();
    assert_pending(&mut Box::pin(runs.runs.recv())).await;
    context.proxy.release();
    runs.expect("a=1").await;
}

#[tokio::test]
async fn interrupted_run_for_a_deletion_is_repeated_in_the_next_term() {
    let context = TestContext::new().await;
    context.put("/s/a=1").await;
    let latch = LeaderLatch::builder(&context.client, "/leader").start().await.unwrap();
    let mut runs = RunRecorder::start(
        &Controller::new(&start_spec_cache(&context.client).await).while_leader(&latch),
        1,
    );
    runs.expect("a=1").await;
    context.admin.delete("/s/a").await.unwrap();
    runs.expect("a=Gone").await;
    latch.resign().await;
    runs.expect("a=Gone").await;
}
