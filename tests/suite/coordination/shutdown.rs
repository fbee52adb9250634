//! Graceful shutdown, which is the same for all recipes: accept no new work, signal the running
//! tasks, wait for them while still holding the lock, and release it.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::coordination::locks::wait_for_contender_count;

const GRACE_PERIOD: Duration = Duration::from_millis(700);

/// A task that waits for its revocation, saves its progress while it still holds the lock, and then
/// finishes or hangs.
struct TestTask {
    started: Notify,
    has_saved: AtomicBool,
    hangs: bool,
}

impl TestTask {
    async fn run(&self, revoked: impl Future, is_held: impl Fn() -> bool) {
        self.started.notify_one();
        revoked.await;
        sleep(GRACE_PERIOD / 7).await;
        self.has_saved.store(is_held(), SeqCst);
        if self.hangs {
            pending().await
        }
    }
}

#[tokio::test]
async fn each_recipe_signals_its_task_and_waits_at_most_the_grace_period() {
    let context = TestContext::new().await;
    let client = &context.client;
    for (recipe, hangs) in (0..5).flat_map(|recipe| [(recipe, false), (recipe, true)]) {
        let task = &TestTask { started: Notify::new(), has_saved: false.into(), hangs };
        let started_at = Instant::now();
        let signal = task.started.notified();
        let period = if hangs { GRACE_PERIOD } else { Duration::from_secs(3600) };
        let stopped = async {
            match recipe {
                0 => {
                    let election = LeaderLatch::builder(client, "/held").grace_period(period);
                    let run = election
                        .run(async |term| task.run(term.revoked(), || term.is_held()).await);
                    assert_eq!(run.until(signal).await?.is_none(), hangs);
                }
                1 => {
                    let lock = Lock::new(client, "/held")?.grace_period(period);
                    let run = lock.run(async |lock_context| {
                        task.run(lock_context.revoked(), || lock_context.is_held()).await
                    });
                    assert_eq!(run.until(signal).await?.is_none(), hangs);
                }
                2 => {
                    let member = Shards::builder(client, "/job", 1).grace_period(period);
                    member
                        .run(async |shard| task.run(shard.revoked(), || shard.is_held()).await)
                        .until(signal)
                        .await?;
                }
                3 => {
                    let queue = Queue::builder(client, "/q").grace_period(period).build()?;
                    queue.put("job").await?;
                    let pool = queue.consume(1, async |job: &Delivery| {
                        task.run(job.revoked(), || job.is_held()).await;
                        Ok::<_, Error>(())
                    });
                    pool.until(signal).await?;
                }
                _ => {
                    let controller =
                        Controller::new(&NodeCache::builder(client, "/").start().await?)
                            .grace_period(period);
                    let run = controller.run(async |_, _| {
                        task.run(controller.revoked(), || true).await;
                        Ok::<_, Error>(Action::Wait)
                    });
                    run.until(signal).await?;
                }
            }
            Ok::<_, Error>(())
        };
        with_timeout(stopped).await.unwrap();
        assert!(
            task.has_saved.load(SeqCst) && (!hangs || started_at.elapsed() >= GRACE_PERIOD),
            "recipe {recipe}"
        );
        for queue_path in ["/held", "/job/shards/0", "/job/members"] {
            wait_for_contender_count(&context.admin, queue_path, 0).await;
        }
    }
}

#[tokio::test]
async fn lock_run_leaves_the_queue_on_shutdown_and_fails_if_the_lock_is_lost() {
    let context = TestContext::new().await;
    let guard = Lock::new(&context.admin, "/l").unwrap().acquire().await.unwrap();
    let lock = Lock::new(&context.client, "/l").unwrap();
    let waiting =
        lock.run(async |_| unreachable!()).until(wait_for_contender_count(&context.admin, "/l", 2));
    assert_eq!(with_timeout(waiting).await.unwrap(), None::<()>);
    drop(guard);
    assert_eq!(
        with_timeout(lock.run(async |lock_context| lock_context.is_held())).await.ok(),
        Some(true)
    );
    let lost = lock.run(async |_| {
        context.proxy.cut();
        pending::<()>().await
    });
    assert_eq!(with_timeout(lost).await.unwrap_err().kind(), ErrorKind::NotHeld);
}
