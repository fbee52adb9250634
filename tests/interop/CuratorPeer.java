import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.Participant;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.framework.recipes.queue.SimpleDistributedQueue;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceProvider;
import org.apache.curator.x.discovery.ServiceType;
import org.apache.curator.x.discovery.UriSpec;
import org.apache.curator.x.discovery.details.JsonInstanceSerializer;

/** Real Curator, which answers each line of standard input with one line. */
@SuppressWarnings("rawtypes")
public final class CuratorPeer {
    private final CuratorFramework client;
    private final ServiceDiscovery<Map> discovery;
    private final ServiceProvider<Map> provider;
    private final Map<String, InterProcessMutex> locks;
    private final SimpleDistributedQueue queue;
    private final JsonInstanceSerializer<Object> serializer = new JsonInstanceSerializer<>(Object.class);
    private final ObjectMapper json = new ObjectMapper();
    private LeaderLatch latch;
    private ServiceInstance<Map> instance;
    private GroupMember member;

    private CuratorPeer(String hosts) throws Exception {
        client = CuratorFrameworkFactory.newClient(hosts, new ExponentialBackoffRetry(100, 3));
        client.start();
        discovery = ServiceDiscoveryBuilder.builder(Map.class).client(client).basePath("/services").build();
        discovery.start();
        provider = discovery.serviceProviderBuilder().serviceName("api").build();
        provider.start();
        InterProcessReadWriteLock shared = new InterProcessReadWriteLock(client, "/rw");
        InterProcessMutex mutex = new InterProcessMutex(client, "/mutex");
        locks = Map.of("mutex", mutex, "read", shared.readLock(), "write", shared.writeLock());
        queue = new SimpleDistributedQueue(client, "/queue");
    }

    public static void main(String[] arguments) {
        PrintStream answers = new PrintStream(System.out, true, UTF_8);
        try (BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
            CuratorPeer peer = new CuratorPeer(arguments[0]);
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
            case "register" -> register(order[1], order[2]);
            case "unregister" -> discovery.unregisterService(instance);
            case "instances" -> { return instances(); }
            case "describe" -> { return describe(client.getData().forPath(order[1])); }
            case "join" -> (member = new GroupMember(client, "/group", order[1], order[2].getBytes(UTF_8))).start();
            case "leave" -> member.close();
            case "members" -> { return members(); }
            case "pack" -> client.create().compressed().forPath(order[1], order[2].getBytes(UTF_8));
            case "unpack" -> { return new String(client.getData().decompressed().forPath(order[1]), UTF_8); }
            case "acquire" -> { return locks.get(order[1]).acquire(Long.parseLong(order[2]), TimeUnit.MILLISECONDS); }
            case "release" -> locks.get(order[1]).release();
            case "latch" -> (latch = new LeaderLatch(client, "/latch", "java")).start();
            case "unlatch" -> latch.close();
            case "leadership" -> { return leadership(); }
            case "offer" -> queue.offer(order[1].getBytes(UTF_8));
            case "take" -> { return new String(queue.take(), UTF_8); }
            default -> throw new IllegalArgumentException("cannot obey " + order[0]);
        }
        return "ok";
    }

    private void register(String id, String zone) throws Exception {
        instance = ServiceInstance.<Map>builder().name("api").id(id).address("127.0.0.1").port(8080)
                .payload(new HashMap<>(Map.of("zone", zone)))
                .uriSpec(new UriSpec("{scheme}://{address}:{port}"))
                .build();
        discovery.registerService(instance);
    }

    /** Those that the live provider would pick from. */
    private String instances() throws Exception {
        return provider.getAllInstances().stream()
                .map(found -> found.getId() + " " + found.buildUriSpec() + " " + found.getPayload())
                .sorted()
                .collect(Collectors.joining(", "));
    }

    /** What Curator reads from a node, as JSON. A value that Rust's types cannot hold is mapped as the docs say. */
    private String describe(byte[] data) throws Exception {
        ServiceInstance<Object> read;
        try {
            read = serializer.deserialize(data);
        } catch (Exception refusal) {
            return "\"refused\"";
        }
        if (!read.isEnabled()) {
            return "\"disabled\"";
        }
        String uri;
        try {
            uri = read.buildUriSpec();
        } catch (NullPointerException noParts) {
            uri = "";
        }
        return json.writeValueAsString(Arrays.asList(
                Objects.toString(read.getName(), ""), Objects.toString(read.getId(), ""), read.getAddress(),
                port(read.getPort()), port(read.getSslPort()), read.getPayload(), read.getRegistrationTimeUTC(),
                Objects.requireNonNullElse(read.getServiceType(), ServiceType.DYNAMIC), uri));
    }

    private static Integer port(Integer number) {
        return number == null || number < 0 || number > 65535 ? null : number;
    }

    private String leadership() throws Exception {
        if (client.checkExists().forPath("/latch") == null) {
            return "not yet";
        }
        String ids = latch.getParticipants().stream().map(Participant::getId).collect(Collectors.joining(","));
        return latch.hasLeadership() + " " + ids;
    }

    private Map<String, String> members() {
        Map<String, String> members = new TreeMap<>();
        member.getCurrentMembers().forEach((id, data) -> members.put(id, new String(data, UTF_8)));
        return members;
    }
}
