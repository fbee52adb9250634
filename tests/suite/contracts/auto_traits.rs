//! What may cross threads. These are checked by the compiler.

use std::time::Duration;

use zk_recipes::*;

const fn shareable<T: Send + Sync + 'static>() {}

const fn sendable_future<T: Future + Send + Unpin + 'static>() {}

const _: () = {
    shareable::<(Client, ClientBuilder, Session, Lease, Error, ZPath, Stat, Acl, Op, Tls)>();
    shareable::<(StateChanges, Watcher, WatchStream, request::Create, request::Transaction)>();
    shareable::<(NodeCache, PathChildrenCache, TreeCache, Snapshot, Znode, CacheEvent, Subscription)>(
    );
    shareable::<(
        TypedCache<u8>,
        TypedSnapshot<u8>,
        TypedNode<u8>,
        TypedEvent<u8>,
        TypedSubscription<u8>,
    )>();
    shareable::<(PersistentNode, GroupMember, LiveConfig<u8>, ConfigStartError<u8>)>();
    shareable::<(
        discovery::Provider,
        discovery::Registration,
        discovery::Changes,
        discovery::Discover<u8>,
    )>();
    shareable::<(toolkit::BackgroundTask, toolkit::CloseSignal, toolkit::DeleteGuard)>();
    shareable::<(toolkit::WaitingLine, toolkit::Place, toolkit::Hold, toolkit::Contender)>();
    shareable::<(Semaphore, Permit, MultiLock, MultiLockGuard, LeaderObserver, Shard, ShardsBuilder)>(
    );
    shareable::<(Barrier, DoubleBarrier, Round, Counter, SharedCount, SharedValue)>();
    shareable::<(toolkit::ExactlyOnce, toolkit::CompareAndSet)>();
    shareable::<(Lock, ReadWriteLock, LockGuard, LeaderLatch, LeaderChanges, Term, Queue, Delivery)>(
    );
    shareable::<(ClientStats, EnsembleConfig, EnsembleServer, SnapshotFileStats, Participant)>();
    shareable::<(request::GetDecoded<u8>, request::ChildrenWithStat)>();
    shareable::<(request::GetConfig, request::Reconfig, QueueBuilder, QueueLayout)>();
    shareable::<(TypedListenerContext<u8>, iter::Values<'static, u8>, iter::Problems<'static>)>();
    shareable::<(Index<u8, u8>, NodeState, RemovalCause, CacheEventKind, iter::Lookup<'static, u8>)>(
    );
    shareable::<(Controller<TypedNode<u8>>, ControllerStats, Action, DeadLetter, QueueStats)>();
    sendable_future::<request::Reply<()>>();
    sendable_future::<GuardedTransaction>();
};

#[allow(dead_code)]
fn a_controller_can_be_spawned_whatever_its_closure_and_its_error(cache: TypedCache<&'static str>) {
    let controller = Controller::new(&cache);
    let shared = std::sync::Arc::new(String::new());
    let own = shared.clone();
    tokio::spawn(controller.run(async move |path, _| {
        if path.as_str() == *own { Err("text") } else { Ok(Action::Wait) }
    }));
    tokio::spawn(async move {
        let run = controller.run(async |_, _| {
            cache.sync().await?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Action::RunAfter(
                std::time::Duration::from_secs(shared.parse()?),
            ))
        });
        run.until(cache.ready()).await
    });
}

#[allow(dead_code)]
fn a_pool_can_be_spawned_whatever_its_closure_and_its_error(queue: Queue, client: Client) {
    let own = client.clone();
    tokio::spawn(queue.consume(1, async move |job| {
        if own.set("/a", job.data()).await.is_ok() { Ok(()) } else { Err("text") }
    }));
    tokio::spawn(async move {
        let pool = queue.consume(1, async |job: &Delivery| {
            client.set(str::from_utf8(job.data())?, "").await?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
        });
        pool.until(client.sync()).await?;
        queue.put_back(&queue.dead_letters().await?[0]).await?;
        queue.receive().await?.give_back().await
    });
}

#[allow(dead_code)]
fn futures_of_the_toolkit_can_be_spawned(client: Client) {
    tokio::spawn(async move {
        let line = toolkit::WaitingLine::new(&client, "/l", "n-")?;
        let mut place = line.place();
        place.join().await?;
        place.try_turn().await?;
        place.wait_for_turn().await?.lost().await;
        line.participants(&line.contenders().await?).await?;
        place.leave().await?;
        let session = toolkit::retrying_session(&client).await?;
        toolkit::ExactlyOnce::new(ZPath::root()).commit(&session, [Op::check("/")]).await?;
        toolkit::CompareAndSet::new(&client, "/c")?.update(|old| Ok(old.to_vec())).await?;
        toolkit::DeleteGuard::new(session.delete("/d")).delete().await?;
        toolkit::timeout(Duration::ZERO, toolkit::sleep(Duration::ZERO)).await;
        toolkit::retry_until_connected(&client, |session| session.sync().into_future()).await?;
        toolkit::BackgroundTask::spawn(&client, async |_| Ok(()))?.close().await
    });
}

#[allow(dead_code)]
fn futures_can_be_spawned(client: Client) {
    tokio::spawn(client.get("/").into_future());
    tokio::spawn(async move {
        let cache = TreeCache::builder(&client, "/").start().await?;
        cache.subscribe().next().await;
        cache.wait_until(Snapshot::is_empty).await?;
        cache.sync().await?;
        let typed =
            TreeCache::builder(&client, "/").json::<u8>().snapshot_file("f").start().await?;
        typed.subscribe().next().await;
        typed.wait_until(TypedSnapshot::is_empty).await?;
        client.update_json("/", |n: u8| n).await?;
        let member = GroupMember::join(&client, "/g", "a", "").await?;
        member.ready().await?;
        member.close().await?;
        let services = discovery::Discovery::new(&client, "/s")?;
        services.register(&discovery::Instance::new("a", "h", 1)).await?.close().await?;
        services.provider("a").start().await?.ready().await?;
        let mut config = LiveConfig::<u8>::builder(&client, "/c").start().await?;
        config.update(|n| n).await?;
        config.changed().await?;
        let guard = Lock::new(&client, "/l")?.acquire().await?;
        guard.transaction([Op::check("/")]).await?;
        guard.release().await?;
        let latch = LeaderLatch::builder(&client, "/e").start().await?;
        latch.elected().await?.lost().await;
        latch.participants().await?;
        let queue = Queue::new(&client, "/q")?;
        queue.put(queue.take().await?).await?;
        queue.put_many(queue.take_many(2).await?).await?;
        queue.receive().await?.retry_after(Duration::ZERO).await?;
        queue.receive().await?.ack().await?;
        client.close().await
    });
}
