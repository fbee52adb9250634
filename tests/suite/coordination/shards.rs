//! Shard assignment.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zk_recipes::*;
use zk_recipes_tests::*;

use crate::client::operations::expect_error;
use crate::coordination::locks::wait_for_contender_count;

/// The member and the token of each shard's running task, and the shards that have had two owners
/// at once.
#[derive(Clone, Default)]
struct Owners(Arc<Mutex<BTreeMap<usize, (usize, i64)>>>, Arc<Mutex<Vec<usize>>>);

struct OwnershipGuard(Owners, usize);

impl Drop for OwnershipGuard {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().remove(&self.1);
    }
}

impl Owners {
    fn join(&self, client: &Client, count: usize, member: usize) -> JoinHandle<Result<()>> {
        let owners = self.clone();
        tokio::spawn(Shards::builder(client, "/job", count).run(async move |shard| {
            if owners.0.lock().unwrap().insert(shard.index(), (member, shard.token())).is_some() {
                owners.1.lock().unwrap().push(shard.index());
            }
            let _ownership_guard = OwnershipGuard(owners.clone(), shard.index());
            pending().await
        }))
    }

    /// Waits until `count` shards are evenly distributed over `members` members.
    async fn wait_until_balanced(
        &self,
        count: usize,
        members: usize,
    ) -> BTreeMap<usize, (usize, i64)> {
        let mut now = BTreeMap::new();
        wait_until(async || {
            assert_eq!(*self.1.lock().unwrap(), [0; 0], "these had two owners");
            now = self.0.lock().unwrap().clone();
            let mut shares = BTreeMap::<usize, usize>::new();
            now.values().for_each(|(member, _)| *shares.entry(*member).or_default() += 1);
            let is_even = shares
                .values()
                .all(|share| (count / members..=count.div_ceil(members)).contains(share));
            now.len() == count && shares.len() == members.min(count) && is_even
        })
        .await;
        now
    }
}

#[tokio::test]
async fn join_or_leave_moves_only_that_members_shards_despite_foreign_children() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    context.put("/job/junk /job/members/junk /job/members/_c_é-shards- /job/shards/junk /job/shards/3/junk").await;
    let (mut members, mut before) = (Vec::new(), BTreeMap::<usize, (usize, i64)>::new());
    for member in 0..5 {
        members.push(owners.join(&context.client, 17, member));
        let after = owners.wait_until_balanced(17, member + 1).await;
        assert!(
            before
                .iter()
                .all(|(n, old)| after[n] == *old || (after[n].0 == member && after[n].1 > old.1))
        );
        before = after;
    }
    for (member, task) in members.iter().enumerate().take(4) {
        task.abort();
        let after = owners.wait_until_balanced(17, 4 - member).await;
        assert!(before.iter().all(|(n, old)| after[n] == *old || old.0 == member));
        before = after;
    }
}

#[tokio::test]
async fn hundred_members_that_join_concurrently_converge() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    let clients = context.connect_clients(10).await;
    context.proxy.delay(Duration::from_millis(20));
    let members: Vec<_> = (0..100).map(|n| owners.join(&clients[n % 10], 250, n)).collect();
    owners.wait_until_balanced(250, 100).await;
    members[..50].iter().for_each(JoinHandle::abort);
    owners.wait_until_balanced(250, 50).await;
}

#[tokio::test]
async fn shards_are_reassigned_after_an_outage_an_expiry_and_a_deletion() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    let _members = [owners.join(&context.client, 6, 0), owners.join(&context.admin, 6, 1)];
    owners.wait_until_balanced(6, 2).await;
    context.cut().await;
    wait_until(async || owners.0.lock().unwrap().len() == 3).await;
    context.heal().await;
    owners.wait_until_balanced(6, 2).await;
    context.expire().await;
    owners.wait_until_balanced(6, 1).await;
    context.heal().await;
    let before = owners.wait_until_balanced(6, 2).await;

    let member = context.admin.children("/job/members").await.unwrap().remove(0);
    context.admin.delete(format!("/job/members/{member}")).await.unwrap();
    wait_for_contender_count(&context.admin, "/job/members", 2).await;
    wait_until(async || *owners.0.lock().unwrap() != before).await;
    owners.wait_until_balanced(6, 2).await;
}

#[tokio::test]
async fn revoked_task_keeps_its_shard_for_the_grace_period() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    let (stop, stopped) = oneshot::channel::<()>();
    let started = tokio::sync::Notify::new();
    let old = Shards::builder(&context.client, "/job", 1).grace_period(Duration::from_secs(60));
    let old = old.run(async |shard| {
        started.notify_one();
        shard.revoked().await;
        tokio::time::sleep(Duration::from_millis(300)).await;
        assert!(owners.0.lock().unwrap().is_empty());
        shard.transaction([Op::set("/", "saved")]).await.unwrap();
    });
    let old = old.until(stopped);
    let new = async {
        started.notified().await;
        owners.join(&context.admin, 1, 1);
        wait_for_contender_count(&context.admin, "/job/members", 2).await;
        drop(stop);
        owners.wait_until_balanced(1, 1).await;
        assert_eq!(context.admin.get("/").await.unwrap().0, b"saved");
    };
    tokio::join!(with_timeout(old), new).0.unwrap();
}

#[tokio::test]
async fn task_that_returns_or_panics_is_restarted_after_a_backoff() {
    let context = TestContext::new().await;
    let starts = Mutex::new(Vec::new());
    let member = Shards::builder(&context.client, "/job", 1);
    let stats = member.stats();
    let run = member.run(async |shard| {
        starts.lock().unwrap().push((tokio::time::Instant::now(), shard.token()));
        let count = starts.lock().unwrap().len();
        assert_ne!(count, 2, "this task panics on purpose");
        if count == 3 {
            pending().await
        }
    });
    run.until(wait_until(async || starts.lock().unwrap().len() == 3 && stats.held() == 1))
        .await
        .unwrap();
    assert!(
        starts
            .lock()
            .unwrap()
            .windows(2)
            .all(|pair| pair[1].0 - pair[0].0 >= Duration::from_millis(100)
                && pair[0].1 == pair[1].1)
    );
    assert_eq!((stats.restarts(), stats.held()), (2, 0));
}

#[tokio::test]
async fn on_shutdown_each_shard_moves_when_its_own_task_ends() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    let member =
        Shards::builder(&context.client, "/job", 32).grace_period(Duration::from_secs(3600));
    let drained = tokio::sync::Notify::new();
    let stats = member.stats();
    let old = member.run(async |shard| {
        shard.revoked().await;
        if shard.index() == 0 {
            drained.notified().await
        }
    });
    let stop = async {
        wait_until(async || stats.held() == 32).await;
        owners.join(&context.admin, 32, 1);
        wait_until(async || stats.held() == 16).await;
    };
    let watch = async {
        wait_until(async || owners.0.lock().unwrap().len() == 31).await;
        drained.notify_one();
    };
    tokio::join!(with_timeout(old.until(stop)), watch).0.unwrap();
    owners.wait_until_balanced(32, 1).await;
}

/// ElasticJob 2017, 365
#[tokio::test]
async fn many_small_jobs_are_distributed_over_members_that_start_sequentially() {
    let context = TestContext::simulated(|client| client).await;
    let mut members = Vec::new();
    for _ in 0..3 {
        let join = |job: usize| {
            let member = Shards::builder(&context.client, format!("/job{job}"), 1);
            let stats = member.stats();
            tokio::spawn(member.run(async |_| pending().await));
            stats
        };
        members.push(Vec::from_iter((0..240).map(join)));
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let owned =
        Vec::from_iter(members.iter().map(|jobs| jobs.iter().map(ShardStats::held).sum::<usize>()));
    assert!(
        owned.iter().all(|jobs| (55..=105).contains(jobs)) && owned.iter().sum::<usize>() == 240,
        "{owned:?}"
    );
}

#[tokio::test]
async fn different_shard_count_is_an_error_until_the_current_members_have_left() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    let first = owners.join(&context.admin, 4, 0);
    let before = owners.wait_until_balanced(4, 1).await;
    let error = with_timeout(owners.join(&context.client, 5, 1)).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("have 4 shards, and this one 5"), "{error}");
    assert_eq!(owners.wait_until_balanced(4, 1).await, before);
    first.abort();
    wait_for_contender_count(&context.admin, "/job/members", 0).await;
    owners.join(&context.client, 5, 1);
    owners.wait_until_balanced(5, 1).await;
}

#[tokio::test]
async fn new_member_continues_from_a_stored_plan() {
    let context = TestContext::new().await;
    let owners = Owners::default();
    let plan = include_str!("../../fixtures/shard-plan.txt");
    let member = plan.lines().nth(1).unwrap().split(' ').next().unwrap();
    context.put(&format!("/job/members/{member}")).await;
    context.admin.set("/job/members", plan).await.unwrap();
    owners.join(&context.client, 5, 0);
    wait_until(async || {
        [&[3, 4][..], &[2, 3, 4]].iter().any(|share| owners.0.lock().unwrap().keys().eq(*share))
    })
    .await;
}

#[tokio::test]
async fn invalid_count_foreign_data_and_missing_permission_are_errors() {
    let context = TestContext::new().await;
    let run = |path: &str, count| {
        expect_error(Shards::builder(&context.client, path, count).run(async |_| {}))
    };
    for count in [0, 10_001] {
        assert_eq!(run("/job", count).await.0, ErrorKind::InvalidArgument);
    }
    context.put("/foreign/members=theirs").await;
    assert_eq!(run("/foreign", 2).await.0, ErrorKind::InvalidData);
    assert_eq!(context.admin.get("/foreign/members").await.unwrap().0, b"theirs");
    context.restrict("/job/shards", Permissions::READ).await;
    assert_eq!(run("/job", 2).await.0, ErrorKind::NoAuth);
    wait_for_contender_count(&context.admin, "/job/members", 0).await;
}

#[tokio::test]
async fn default_grace_period_applies_only_to_a_task_that_awaits_revoked() {
    let context = TestContext::new().await;
    let member = Shards::builder(&context.client, "/job", 2);
    let task_started = tokio::sync::Notify::new();
    let stats = member.stats();
    let run = member.run(async |shard| {
        if shard.index() == 0 {
            return std::future::pending().await;
        }
        task_started.notify_one();
        shard.revoked().await;
        wait_for_contender_count(&context.admin, "/job/shards/0", 0).await;
        shard.transaction([Op::set("/job", "saved")]).await.unwrap();
    });
    let stop = async {
        task_started.notified().await;
        wait_until(async || stats.held() == 2).await;
    };
    with_timeout(run.until(stop)).await.unwrap();
    assert_eq!(context.client.get("/job").await.unwrap().0, b"saved");
}
