//! A sharded job. Each shard has a delay queue of reminders, and a semaphore limits how many are sent at
//! once, among all members.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::watch;
use zk_recipes::{Client, Lock, Op, Queue, QueueLayout, Semaphore, Shard, Shards};

use super::{Outcome, run};

const SHARDS: usize = 4;
const PERMITS: usize = 2;
const DELAY: Duration = Duration::from_millis(50);

/// Stands for a mail server that takes few connections.
#[derive(Default)]
struct Mailer {
    sending: AtomicUsize,
    sent: watch::Sender<BTreeSet<Vec<u8>>>,
}

impl Mailer {
    async fn send(&self, reminder: &[u8]) {
        assert!(self.sending.fetch_add(1, SeqCst) < PERMITS);
        tokio::time::sleep(DELAY).await;
        self.sending.fetch_sub(1, SeqCst);
        self.sent.send_modify(|sent| _ = sent.insert(reminder.to_vec()));
    }

    async fn wait_for(&self, count: usize) -> Outcome {
        Ok(self.sent.subscribe().wait_for(|sent| sent.len() == count).await.map(drop)?)
    }
}

fn reminders(client: &Client, shard: usize) -> zk_recipes::Result<Queue> {
    Queue::builder(client, format!("/reminders/{shard}")).layout(QueueLayout::Delay).build()
}

/// Sends reminders until the shard is revoked.
async fn work(client: &Client, shard: &Shard, mailer: &Mailer) -> Outcome {
    let queue = reminders(client, shard.index())?;
    let (connections, last) =
        (Semaphore::new(client, "/connections", PERMITS)?, format!("/last/{}", shard.index()));
    client.ensure_path(&last).await?;
    loop {
        let reminder = tokio::select! {
            biased;
            () = shard.revoked() => return Ok(()),
            reminder = queue.receive() => reminder?,
        };
        let permit = connections.acquire().await?;
        mailer.send(reminder.data()).await;
        permit.release().await?;
        shard.transaction([Op::set(&last, reminder.data())]).await?;
        reminder.ack().await?;
    }
}

async fn member(
    client: &Client,
    id: &str,
    mailer: &Mailer,
    stop: impl Future<Output = ()>,
) -> Outcome {
    let member = Shards::builder(client, "/job", SHARDS).id(id).grace_period(super::MINUTE);
    let task = async |shard: Shard| {
        while let Err(error) = work(client, &shard, mailer).await {
            eprintln!("shard {} starts again: {error}", shard.index());
            tokio::time::sleep(DELAY).await;
        }
    };
    Ok(member.run(task).until(stop).await?)
}

#[tokio::test]
async fn every_reminder_is_sent_although_a_member_leaves() -> Outcome {
    run("sharded-job", async |client| {
        let mailer = Mailer::default();
        let schedule = async |day: &str| {
            for shard in 0..SHARDS {
                reminders(&client, shard)?.put_after(format!("{day} {shard}"), DELAY).await?;
            }
            Outcome::Ok(())
        };
        let first_then_more = async {
            schedule("monday").await?;
            member(&client, "first", &mailer, async { drop(mailer.wait_for(SHARDS).await) })
                .await?;
            schedule("tuesday").await?;
            mailer.wait_for(2 * SHARDS).await
        };
        let owners = async {
            first_then_more.await?;
            Outcome::Ok(Lock::new(&client, "/job/shards/0")?.holders().await?)
        };
        tokio::select! {
            owners = owners => assert_eq!(owners?[0].id(), "second"),
            ended = member(&client, "second", &mailer, std::future::pending()) => {
                return ended.and(Err("the second member has stopped".into()));
            }
        }
        Ok(())
    })
    .await
}
