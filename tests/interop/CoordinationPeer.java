import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicInteger;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.locks.InterProcessMultiLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.locks.Lease;
import org.apache.curator.framework.recipes.locks.Revoker;
import org.apache.curator.framework.recipes.nodes.PersistentTtlNode;
import org.apache.curator.framework.recipes.queue.DistributedDelayQueue;
import org.apache.curator.framework.recipes.queue.DistributedIdQueue;
import org.apache.curator.framework.recipes.queue.DistributedPriorityQueue;
import org.apache.curator.framework.recipes.queue.DistributedQueue;
import org.apache.curator.framework.recipes.queue.QueueBase;
import org.apache.curator.framework.recipes.queue.QueueBuilder;
import org.apache.curator.framework.recipes.queue.QueueConsumer;
import org.apache.curator.framework.recipes.queue.QueueSerializer;
import org.apache.curator.framework.recipes.shared.SharedCount;
import org.apache.curator.framework.recipes.shared.SharedValue;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryNTimes;

/** Curator's semaphore, barriers, counters and framed queues. It answers each line of input with one line. */
public final class CoordinationPeer {
    private final CuratorFramework client;
    private final InterProcessSemaphoreV2 semaphore;
    private final List<Lease> leases = new ArrayList<>();
    private final InterProcessMultiLock both;
    private final InterProcessMutex mutex;
    private final DistributedBarrier barrier;
    private final DistributedAtomicLong counter;
    private final SharedCount count;
    private final SharedValue value;
    private final BlockingQueue<String> consumed = new LinkedBlockingQueue<>();
    private volatile boolean isRevoked;
    private DistributedDoubleBarrier round;
    private LeaderSelector selector;
    private PersistentTtlNode ttlNode;
    private QueueBase<String> queue;

    private CoordinationPeer(CuratorFramework client) {
        this.client = client;
        semaphore = new InterProcessSemaphoreV2(client, "/semaphore", 3);
        both = new InterProcessMultiLock(client, List.of("/a", "/b"));
        mutex = new InterProcessMutex(client, "/mutex");
        barrier = new DistributedBarrier(client, "/barrier");
        counter = new DistributedAtomicLong(client, "/counter", new RetryNTimes(1000, 1));
        count = new SharedCount(client, "/count", 258);
        value = new SharedValue(client, "/value", "java".getBytes(UTF_8));
    }

    public static void main(String[] arguments) {
        PrintStream answers = new PrintStream(System.out, true, UTF_8);
        try (BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
            CuratorFramework client = CuratorFrameworkFactory.newClient(arguments[0], new RetryNTimes(1000, 1));
            client.start();
            CoordinationPeer peer = new CoordinationPeer(client);
            for (String order = orders.readLine(); order != null; order = orders.readLine()) {
                answers.println(peer.obey(order.split(" ")));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        System.exit(0);
    }

    private Object obey(String[] order) throws Exception {
        switch (order[0]) {
            case "lease" -> { return lease(Integer.parseInt(order[1]), Long.parseLong(order[2])); }
            case "unlease" -> { semaphore.returnAll(leases); leases.clear(); }
            case "lock-both" -> { return both.acquire(Long.parseLong(order[1]), MILLISECONDS); }
            case "unlock-both" -> both.release();
            case "lock" -> { mutex.makeRevocable(lock -> isRevoked = true); mutex.acquire(); }
            case "unlock" -> mutex.release();
            case "revoked" -> { return isRevoked; }
            case "revoke" -> Revoker.attemptRevoke(client, mutex.getParticipantNodes().iterator().next());
            case "select" -> select();
            case "unselect" -> selector.close();
            case "selected" -> { return selector.hasLeadership() + " " + selector.getLeader().getId(); }
            case "raise" -> barrier.setBarrier();
            case "lower" -> barrier.removeBarrier();
            case "pass" -> { return barrier.waitOnBarrier(Long.parseLong(order[1]), MILLISECONDS); }
            case "enter" -> (round = new DistributedDoubleBarrier(client, order[1], 3)).enter();
            case "leave" -> round.leave();
            case "increment" -> { return increment(Integer.parseInt(order[1])); }
            case "add-int" -> { return addInteger(Integer.parseInt(order[1])); }
            case "share" -> { count.start(); value.start(); }
            case "shared" -> { return count.getCount() + " " + new String(value.getValue(), UTF_8); }
            case "set-shared" -> { count.setCount(Integer.parseInt(order[1])); value.setValue(order[2].getBytes(UTF_8)); }
            case "keep" -> keep();
            case "unkeep" -> ttlNode.close();
            case "open" -> open(order[1], order[2]);
            case "close" -> queue.close();
            case "put" -> put(order[1], order[2]);
            case "put-multi" -> putMulti(List.of(order).subList(1, order.length).iterator());
            case "remove" -> { return ((DistributedIdQueue<String>) queue).remove(order[1]); }
            case "consumed" -> { return consumed.take(); }
            default -> throw new IllegalArgumentException("cannot obey " + order[0]);
        }
        return "ok";
    }

    private boolean lease(int wanted, long millis) throws Exception {
        Collection<Lease> granted = semaphore.acquire(wanted, millis, MILLISECONDS);
        return granted != null && leases.addAll(granted);
    }

    private void select() {
        selector = new LeaderSelector(client, "/selector", new LeaderSelectorListenerAdapter() {
            @Override
            public void takeLeadership(CuratorFramework ignored) throws InterruptedException {
                new CountDownLatch(1).await();
            }
        });
        selector.setId("java");
        selector.start();
    }

    private boolean increment(int times) throws Exception {
        boolean succeeded = true;
        for (int n = 0; n < times; n++) {
            succeeded &= counter.increment().succeeded();
        }
        return succeeded;
    }

    private int addInteger(int amount) throws Exception {
        return new DistributedAtomicInteger(client, "/integer", new RetryNTimes(10, 1)).add(amount).postValue();
    }

    private void keep() throws InterruptedException {
        ttlNode = new PersistentTtlNode(client, "/ttl", 2000, "java".getBytes(UTF_8));
        ttlNode.start();
        ttlNode.waitForInitialCreate(30_000, MILLISECONDS);
    }

    /** The role is "producer", "consumer", or "claimer" for a consumer with a lock path. */
    private void open(String layout, String role) throws Exception {
        QueueConsumer<String> consumer = new QueueConsumer<>() {
            @Override
            public void consumeMessage(String item) {
                consumed.add(item);
            }

            @Override
            public void stateChanged(CuratorFramework ignored, ConnectionState state) { }
        };
        QueueSerializer<String> serializer = new QueueSerializer<>() {
            @Override
            public byte[] serialize(String item) {
                return item.getBytes(UTF_8);
            }

            @Override
            public String deserialize(byte[] bytes) {
                return new String(bytes, UTF_8);
            }
        };
        QueueBuilder<String> builder = QueueBuilder
                .builder(client, role.equals("producer") ? null : consumer, serializer, "/" + layout)
                .putInBackground(false);
        if (role.equals("claimer")) {
            builder.lockPath("/claims");
        }
        queue = switch (layout) {
            case "Priority" -> builder.buildPriorityQueue(0);
            case "Delay" -> builder.buildDelayQueue();
            case "Id" -> builder.buildIdQueue();
            default -> builder.buildQueue();
        };
        queue.start();
    }

    private void put(String item, String label) throws Exception {
        if (queue instanceof DistributedPriorityQueue<String> priorities) {
            priorities.put(item, Integer.parseInt(label));
        } else if (queue instanceof DistributedDelayQueue<String> delays) {
            delays.put(item, Long.parseLong(label));
        } else if (queue instanceof DistributedIdQueue<String> ids) {
            ids.put(item, label);
        } else {
            ((DistributedQueue<String>) queue).put(item);
        }
    }

    private void putMulti(Iterator<String> items) throws Exception {
        ((DistributedQueue<String>) queue).putMulti(() -> items.hasNext() ? items.next() : null);
    }
}
