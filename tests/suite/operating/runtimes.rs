//! Programs with no runtime, and runtimes that are not being run: line 7 of the load contract.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use zk_recipes::discovery::{Discovery, Instance, Provider, Registration};
use zk_recipes::toolkit::BackgroundTask;
use zk_recipes::*;
use zk_recipes_tests::*;

fn context() -> (Runtime, TestContext) {
    let runtime = Runtime::new().unwrap();
    let context = runtime.block_on(TestContext::new());
    runtime.block_on(context.put("/config=1 /tree/x=1"));
    (runtime, context)
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Every recipe that has a status.
struct Recipes {
    caches: [Cache; 3],
    config: LiveConfig<u32>,
    provider: Provider,
    registration: Registration,
    node: PersistentNode,
    member: GroupMember,
    guards: [LockGuard; 2],
    latch: LeaderLatch,
    observer: LeaderObserver,
    permit: Permit,
    both: MultiLockGuard,
    count: SharedCount,
}

impl Recipes {
    async fn start(client: &Client) -> Result<Self> {
        let discovery = Discovery::new(client, "/services")?;
        let recipes = Self {
            caches: [
                NodeCache::builder(client, "/tree/x").json::<u32>().start().await?.into(),
                PathChildrenCache::builder(client, "/tree").start().await?.into(),
                TreeCache::builder(client, "/tree").start().await?.into(),
            ],
            config: LiveConfig::builder(client, "/config").start().await?,
            registration: discovery.register(&Instance::new("api", "h", 1)).await?,
            provider: discovery.provider("api").start().await?,
            node: PersistentNode::builder(client, "/node", "").start().await?,
            member: GroupMember::join(client, "/group", "me", "").await?,
            guards: [
                Lock::new(client, "/lock")?.acquire().await?,
                ReadWriteLock::new(client, "/rw")?.read().acquire().await?,
            ],
            latch: LeaderLatch::builder(client, "/latch").start().await?,
            observer: LeaderObserver::start(client, "/latch")?,
            permit: Semaphore::new(client, "/more/semaphore", 2)?.acquire().await?,
            both: MultiLock::new(client, ["/more/a", "/more/b"])?.acquire().await?,
            count: SharedCount::start(client, "/more/count", 1).await?,
        };
        for cache in &recipes.caches {
            cache.ready().await?;
        }
        recipes.member.ready().await?;
        recipes.latch.elected().await?;
        let queue = Queue::new(client, "/queue")?;
        queue.put_many(["a", "b"]).await?;
        assert_eq!(queue.take().await?, b"a");
        queue.receive().await?.ack().await?;
        recipes.observer.ready().await?;
        assert_eq!(Counter::new(client, "/counter")?.add(1).await?, 1);
        Barrier::new(client, "/barrier")?.lowered().await?;
        DoubleBarrier::new(client, "/double", 1)?.enter().await?.leave().await?;
        let owned = tokio::sync::Notify::new();
        Shards::builder(client, "/job", 1)
            .run(async |_| owned.notify_one())
            .until(owned.notified())
            .await?;
        Ok(recipes)
    }

    /// Whether each claims to be right.
    fn claims(&self) -> Vec<bool> {
        let caches = self.caches.iter().chain([&**self.member.members()]);
        let caches =
            caches.flat_map(|cache| [cache.snapshot(), cache.consistent_snapshot().unwrap()]);
        let nodes = [self.node.status(), self.member.node().status(), self.registration.status()];
        (caches.map(|snapshot| snapshot.status() == CacheStatus::Live))
            .chain(nodes.map(|status| matches!(status, NodeStatus::InPlace { .. })))
            .chain([
                self.config.status().is_current(),
                self.provider.listing().status() == CacheStatus::Live,
            ])
            .chain([self.latch.is_leader(), self.observer.is_current(), self.count.is_current()])
            .chain([self.permit.is_held(), self.both.is_held()])
            .chain(self.guards.iter().map(LockGuard::is_held))
            .collect()
    }
}

#[test]
fn every_recipe_works_from_a_plain_thread() {
    let (_server_side, context) = context();
    let client = context.direct_builder().connect().wait().unwrap();
    let mut recipes = Recipes::start(&client).wait().unwrap();
    assert!(!recipes.claims().contains(&false));
    let (sender, events) = mpsc::channel();
    recipes.caches[0].add_listener(listener_fn(move |event| drop(sender.send(describe(&event)))));
    assert_eq!(events.recv().unwrap(), "+/tree/x=1");

    client.set("/config", "2").wait().unwrap();
    assert_eq!(*recipes.config.changed().wait().unwrap(), 2);
    assert_eq!(recipes.caches[1].subscribe().next().wait().unwrap().unwrap().name(), "CHILD_ADDED");
    assert!(LiveConfig::<u32>::builder(&client, "/missing").start().wait().is_err());
    recipes.caches[2].close().wait().unwrap();
    drop(recipes);
    client.close().wait().unwrap();
    assert_eq!(context.admin.exists("/node").wait().unwrap(), None);
}

#[test]
fn line_7_on_an_idle_runtime_no_status_outlasts_a_change() {
    let (outside, context) = context();
    let idle = one_thread();
    let recipes = idle.block_on(Recipes::start(&context.client)).unwrap();
    idle.block_on(wait_until(async || !recipes.claims().contains(&false)));
    outside.block_on(async {
        for path in
            ["/tree", "/config", "/services", "/node", "/group", "/lock", "/rw", "/latch", "/more"]
        {
            context.admin.delete(path).recursive().await.unwrap();
        }
        wait_until(async || !recipes.claims().contains(&true)).await;
        with_timeout(recipes.caches[0].wait_until(|now| now.status() == CacheStatus::Stale))
            .await
            .unwrap();
        assert!(recipes.caches[0].stats().behind() > Duration::from_secs(1));
    });
    idle.block_on(async {
        with_timeout(recipes.node.ready()).await.unwrap();
        with_timeout(
            recipes.caches[2].wait_until(|now| now.status() == CacheStatus::Live && now.is_empty()),
        )
        .await
        .unwrap();
        with_timeout(recipes.provider.wait_until(|now| now.status() == CacheStatus::Live))
            .await
            .unwrap();
    });
}

#[test]
fn line_7_on_an_idle_runtime_no_status_outlasts_the_connection() {
    let (outside, context) = context();
    let idle = one_thread();
    let recipes = idle.block_on(Recipes::start(&context.client)).unwrap();
    outside.block_on(context.expire());
    assert!(!recipes.claims().contains(&true), "{:?}", recipes.claims());
    outside.block_on(context.heal());
    assert!(!recipes.claims().contains(&true), "{:?}", recipes.claims());
}

#[test]
fn line_7_a_decoder_that_blocks_makes_its_cache_stale() {
    let (runtime, context) = context();
    let (resume, blocked) = mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    let cache = NodeCache::builder(&context.client, "/config").decode(move |node| {
        Ok::<_, Error>((node.version() > 0).then(|| blocked.lock().unwrap().recv().ok()))
    });
    let cache = cache.start().wait().unwrap();
    cache.ready().wait().unwrap();
    runtime.block_on(async {
        context.put("/config=2").await;
        with_timeout(cache.wait_until(|now| now.status() == CacheStatus::Stale)).await.unwrap();
        drop(resume);
        with_timeout(cache.wait_until(|now| now.status() == CacheStatus::Live && now.len() == 1))
            .await
            .unwrap();
    });
}

#[test]
fn a_chosen_runtime_keeps_recipes_going_while_the_callers_is_idle() {
    let (outside, context) = context();
    let (client, _proxy) = outside
        .block_on(context.connect_another(|client| client.runtime(outside.handle().clone())));
    let recipes = one_thread().block_on(Recipes::start(&client)).unwrap();
    outside.block_on(async {
        context.put("/config=2").await;
        wait_until(async || *recipes.config.get() == 2 && !recipes.claims().contains(&false)).await;
    });
}

#[test]
fn wait_is_refused_in_async_code_and_nowhere_else() {
    let (threads, context) = context();
    let client = context.client.clone();
    let load = move || {
        NodeCache::builder(&client, "/config")
            .start_mode(StartMode::BuildInitialCache)
            .start()
            .wait()
            .map(drop)
    };
    for runtime in [&threads, &one_thread()] {
        let in_task = load.clone();
        let on_blocking_thread = load.clone();
        runtime.block_on(async {
            for refused in [load(), tokio::spawn(async move { in_task() }).await.unwrap()] {
                assert!(refused.unwrap_err().to_string().contains("use `.await`"));
            }
            tokio::task::spawn_blocking(on_blocking_thread).await.unwrap().unwrap();
        });
        let _entered = runtime.enter();
        load().unwrap();
    }
    threads.block_on(async { tokio::task::block_in_place(&load) }).unwrap();
}

/// An executor that runs this in place of waking a task. It is how user code can reach our threads.
struct OnWake<F>(F);

impl<F: Fn()> std::task::Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

/// Polls `work` once. The caller keeps it, so that its wake runs `on_wake`.
fn wait_with<'a>(
    work: impl Future + 'a,
    on_wake: impl Fn() + Send + Sync + 'static,
) -> Pin<Box<dyn Future<Output = ()> + 'a>> {
    let mut work = Box::pin(work.map(drop));
    let waker = Waker::from(Arc::new(OnWake(on_wake)));
    assert!(work.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    work
}

#[tokio::test]
async fn line_7_no_status_outlasts_a_stall_of_the_connections_thread() {
    let context =
        TestContext::on_real_server(|client| client.session_timeout(Duration::from_secs(10))).await;
    context.put("/config=1 /tree/x=1").await;
    let recipes = Recipes::start(&context.client).await.unwrap();
    let task = BackgroundTask::spawn(&context.client, |_| std::future::pending()).unwrap();
    wait_until(async || !recipes.claims().contains(&false)).await;

    let (resume, stalled) = mpsc::channel::<()>();
    let stalled = std::sync::Mutex::new(stalled);
    context.proxy.hold_replies();
    let _request = wait_with(context.client.exists("/").into_future(), move || {
        _ = stalled.lock().unwrap().recv()
    });
    context.proxy.release();
    wait_until(async || !recipes.claims().contains(&true)).await;
    assert!(task.stalled_since().is_some());

    drop(resume);
    wait_until(async || recipes.config.status().is_current() && recipes.observer.is_current())
        .await;
    with_timeout(recipes.node.ready()).await.unwrap();
    assert_eq!(task.stalled_since(), None);
}

#[tokio::test]
async fn line_7_no_status_outlasts_a_panic_of_its_task() {
    let context = TestContext::new().await;
    context.put("/config=1 /tree/x=1").await;
    let recipes = Recipes::start(&context.client).await.unwrap();
    wait_until(async || !recipes.claims().contains(&false)).await;

    // Each task wakes one of these waits at its next change, on this thread.
    let own = std::thread::current().id();
    let panic = move || assert_ne!(std::thread::current().id(), own, "this panic is intended");
    let Recipes { caches, provider, node, latch, .. } = &recipes;
    let mut config = recipes.config.clone();
    let mut observer = recipes.observer.clone();
    let mut terms = latch.changes();
    observer.changed().await.unwrap();
    terms.next().await;
    node.set_data("new");
    let mut waits = vec![
        wait_with(node.ready(), panic),
        wait_with(config.changed(), panic),
        wait_with(provider.wait_until(|_| false), panic),
        wait_with(observer.changed(), panic),
        wait_with(terms.next(), panic),
    ];
    waits.extend(caches.iter().map(|cache| wait_with(cache.wait_until(|_| false), panic)));
    context.put("/config=2 /tree/x=2 /services/api/other").await;
    latch.resign().await;

    wait_until(async || {
        caches.iter().all(|cache| cache.snapshot().status() == CacheStatus::Closed)
            && !recipes.config.status().is_current()
            && provider.listing().status() != CacheStatus::Live
            && !recipes.observer.is_current()
            && matches!(node.status(), NodeStatus::Closed)
    })
    .await;
    assert!(latch.elected().await.is_err() && !latch.is_leader());
}

#[tokio::test]
async fn line_7_a_task_that_has_panicked_or_returned_counts_as_stalled() {
    let context = TestContext::new().await;
    for panics in [true, false] {
        let (end, ended) = tokio::sync::oneshot::channel::<()>();
        let work = async move |_| {
            assert!(ended.await.is_err() && !panics, "this panic is intended");
            Ok(())
        };
        let task = BackgroundTask::spawn(&context.client, work).unwrap();
        assert_eq!(task.stalled_since(), None);
        drop(end);
        assert_eq!(task.close().await.is_err(), panics);
        assert!(task.stalled_since().is_some());
    }
}

#[test]
fn line_7_no_status_outlasts_its_runtime() {
    let (_outside, context) = context();
    let own = one_thread();
    let recipes = own.block_on(Recipes::start(&context.client)).unwrap();
    own.block_on(wait_until(async || !recipes.claims().contains(&false)));
    drop(own);
    // Only the permit and the locks, which need no task, are still held.
    assert_eq!(recipes.claims().iter().filter(|claim| **claim).count(), 4);
}
