import java.io.BufferedReader;
import java.io.Closeable;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.cache.TreeCache;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.queue.SimpleDistributedQueue;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's side of the benchmark. src/subjects/mod.rs lists the orders. */
@SuppressWarnings("deprecation")
public final class CuratorContender {
    private static final int LOOKUPS = 2_000_000;

    private final boolean isTreeCache;
    private final List<Long> delays = new ArrayList<>();
    private String hosts;
    private CuratorFramework client;
    private Closeable cache;
    private Function<String, ChildData> lookup;
    private volatile CountDownLatch expected = new CountDownLatch(0);
    private volatile long finished;
    private volatile long reconnected;

    private CuratorContender(String kind) {
        isTreeCache = kind.equals("tree-cache");
    }

    public static void main(String[] arguments) {
        CuratorContender contender = new CuratorContender(arguments[0]);
        try (BufferedReader orders = new BufferedReader(new InputStreamReader(System.in))) {
            for (String order = orders.readLine(); order != null; order = orders.readLine()) {
                System.out.println(contender.obey(order.split(" ")));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        System.exit(0);
    }

    private String obey(String[] order) throws Exception {
        switch (order[0]) {
            case "connect" -> client = connect(hosts = order[1]);
            case "close" -> close();
            case "expect" -> expected = new CountDownLatch(Integer.parseInt(order[1]));
            case "load" -> { return "" + load(order[1], Integer.parseInt(order[2])); }
            case "await" -> { return awaitUpdates(); }
            case "lookup" -> { return "" + timeLookups(Integer.parseInt(order[1]), standardLeaves(Integer.parseInt(order[2])), lookup); }
            case "lookup-small" -> { return "" + timeLookups(Integer.parseInt(order[1]), smallLeaves(100), lookup); }
            case "lookup-node" -> { return "" + timeNodeLookups(Integer.parseInt(order[1])); }
            case "start-nodes" -> { return "" + startNodes(order[1], Integer.parseInt(order[2])); }
            case "stop-nodes" -> { close(); return "" + reconnected; }
            case "lock", "semaphore", "counter" -> { return "" + contend(order[0], Integer.parseInt(order[1]), Integer.parseInt(order[2])); }
            case "queue" -> { return "" + passItems(Integer.parseInt(order[1]), Integer.parseInt(order[2])); }
            case "heap" -> { return "" + heap(); }
            default -> throw new IllegalArgumentException("cannot obey " + order[0]);
        }
        return "";
    }

    private static CuratorFramework connect(String hosts) throws InterruptedException {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, new ExponentialBackoffRetry(100, 3));
        client.start();
        client.blockUntilConnected();
        return client;
    }

    /** Ends the session too: that is the quickest way to take its watches off the server. */
    private void close() throws Exception {
        if (cache != null) {
            client.close();
            cache.close();
            cache = null;
            lookup = null;
            client = connect(hosts);
        }
    }

    private double load(String path, int nodes) throws Exception {
        AtomicInteger added = new AtomicInteger();
        CountDownLatch initialized = new CountDownLatch(1);
        long began = System.nanoTime();
        if (isTreeCache) {
            TreeCache tree = new TreeCache(client, path);
            tree.getListenable().addListener((ignored, event) -> {
                switch (event.getType()) {
                    case NODE_ADDED -> added.incrementAndGet();
                    case NODE_UPDATED -> hear(event.getData());
                    case INITIALIZED -> initialized.countDown();
                    default -> { }
                }
            });
            cache = tree.start();
            lookup = tree::getCurrentData;
        } else {
            CuratorCache curator = CuratorCache.build(client, path);
            curator.listenable().addListener(CuratorCacheListener.builder()
                    .forCreates(node -> added.incrementAndGet())
                    .forChanges((old, node) -> hear(node))
                    .forInitialized(initialized::countDown)
                    .build());
            curator.start();
            cache = curator;
            lookup = leaf -> curator.get(leaf).orElse(null);
        }
        initialized.await();
        if (added.get() != nodes) {
            throw new IllegalStateException("the listener heard of " + added + " nodes");
        }
        return (System.nanoTime() - began) / 1e9;
    }

    private double startNodes(String parent, int count) throws Exception {
        client.getConnectionStateListenable().addListener((ignored, state) -> {
            if (state == ConnectionState.RECONNECTED) {
                reconnected = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
            }
        });
        CountDownLatch added = new CountDownLatch(count);
        long began = System.nanoTime();
        for (int n = 0; n < count; n++) {
            CuratorCache one = CuratorCache.build(client, parent + "/n" + n, CuratorCache.Options.SINGLE_NODE_CACHE);
            one.listenable().addListener(CuratorCacheListener.builder()
                    .forCreates(node -> added.countDown())
                    .forChanges((old, node) -> hear(node))
                    .build());
            one.start();
        }
        added.await();
        // They end with their client.
        cache = () -> { };
        return (System.nanoTime() - began) / 1e9;
    }

    private void hear(ChildData node) {
        long written = ByteBuffer.wrap(node.getData()).getLong();
        if (written > 0 || expected.getCount() == 1) {
            finished = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        }
        if (written > 0) {
            delays.add(finished - written);
        }
        expected.countDown();
    }

    private String awaitUpdates() throws InterruptedException {
        expected.await();
        Collections.sort(delays);
        int count = delays.size();
        String percentiles = count == 0 ? "0 0" : delays.get(count / 2) + " " + delays.get(count * 99 / 100);
        delays.clear();
        return finished + " " + percentiles;
    }

    private static String[] standardLeaves(int parents) {
        return IntStream.range(0, parents * 1000)
                .mapToObj(n -> "/bench/n" + n / 1000 + "/n" + n % 1000)
                .toArray(String[]::new);
    }

    private static String[] smallLeaves(int count) {
        return IntStream.range(0, count).mapToObj(n -> "/small/n" + n).toArray(String[]::new);
    }

    private double timeNodeLookups(int threads) throws InterruptedException {
        String[] leaves = smallLeaves(1);
        try (CuratorCache one = CuratorCache.build(client, leaves[0], CuratorCache.Options.SINGLE_NODE_CACHE)) {
            CountDownLatch initialized = new CountDownLatch(1);
            one.listenable().addListener(CuratorCacheListener.builder().forInitialized(initialized::countDown).build());
            one.start();
            initialized.await();
            return timeLookups(threads, leaves, leaf -> one.get(leaf).orElse(null));
        }
    }

    private static double timeLookups(int threads, String[] leaves, Function<String, ChildData> lookup) {
        long began = System.nanoTime();
        IntStream.range(0, threads).parallel().forEach(thread -> {
            ThreadLocalRandom random = ThreadLocalRandom.current();
            long bytes = 0;
            for (int n = 0; n < LOOKUPS; n++) {
                bytes += lookup.apply(leaves[random.nextInt(leaves.length)]).getData().length;
            }
            if (bytes != 100L * LOOKUPS) {
                throw new IllegalStateException("a lookup has failed");
            }
        });
        return (System.nanoTime() - began) / 1e9 / LOOKUPS;
    }

    private double contend(String recipe, int sessions, int turns) throws Exception {
        List<CuratorFramework> clients = new ArrayList<>();
        List<Callable<Void>> contenders = new ArrayList<>();
        for (int n = 0; n < sessions; n++) {
            clients.add(connect(hosts));
            InterProcessMutex mutex = new InterProcessMutex(clients.get(n), "/lock");
            InterProcessSemaphoreV2 semaphore = new InterProcessSemaphoreV2(clients.get(n), "/semaphore", 3);
            DistributedAtomicLong counter =
                    new DistributedAtomicLong(clients.get(n), "/counter", new ExponentialBackoffRetry(1, 29, 20));
            contenders.add(() -> {
                for (int turn = 0; turn < turns; turn++) {
                    switch (recipe) {
                        case "lock" -> { mutex.acquire(); mutex.release(); }
                        case "semaphore" -> semaphore.acquire().close();
                        default -> { while (!counter.increment().succeeded()) { Thread.onSpinWait(); } }
                    }
                }
                return null;
            });
        }
        long began = System.nanoTime();
        for (Future<Void> contender : Executors.newCachedThreadPool().invokeAll(contenders)) {
            contender.get();
        }
        double seconds = (System.nanoTime() - began) / 1e9;
        clients.forEach(CuratorFramework::close);
        return sessions * turns / seconds;
    }

    private double passItems(int items, int rounds) throws Exception {
        SimpleDistributedQueue queue = new SimpleDistributedQueue(client, "/queue");
        long began = System.nanoTime();
        for (int round = 0; round < rounds; round++) {
            for (int n = 0; n < items; n++) {
                queue.offer(new byte[100]);
            }
            for (int n = 0; n < items; n++) {
                queue.take();
            }
        }
        return items * rounds / ((System.nanoTime() - began) / 1e9);
    }

    private static long heap() {
        System.gc();
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }
}
