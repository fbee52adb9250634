import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryOneTime;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.details.JsonInstanceSerializer;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.zookeeper.config.*;
import org.springframework.cloud.zookeeper.discovery.ZookeeperDiscoveryClient;
import org.springframework.cloud.zookeeper.discovery.ZookeeperInstance;
import org.springframework.core.env.MutablePropertySources;

/** Spring Cloud's discovery client and config reader. It answers each line of its input with one line. */
public class SpringPeer {
    public record Db(String url, int maxSize) {}

    public record Settings(String name, boolean on, Db db, List<String> hosts, List<Integer> ports, Map<String, String> levels) {}

    public static void main(String[] arguments) throws Exception {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        try (CuratorFramework curator = CuratorFrameworkFactory.newClient(arguments[0], new RetryOneTime(100))) {
            curator.start();
            BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = orders.readLine()) != null; ) {
                String[] words = line.split(" ");
                answers.println(words[0].equals("call") ? call(curator, words[1]) : config(curator, words[1], words[2]));
            }
        }
    }

    /** What the service's first instance answers, and its metadata. */
    static String call(CuratorFramework curator, String service) throws Exception {
        ServiceDiscovery<ZookeeperInstance> discovery = ServiceDiscoveryBuilder.builder(ZookeeperInstance.class)
                .client(curator).basePath("/services").serializer(new JsonInstanceSerializer<>(ZookeeperInstance.class)).build();
        ServiceInstance instance = new ZookeeperDiscoveryClient(discovery, null, null).getInstances(service).get(0);
        return new String(instance.getUri().toURL().openStream().readAllBytes()) + " " + instance.getMetadata();
    }

    static String config(CuratorFramework curator, String application, String profile) throws Exception {
        ZookeeperConfigProperties properties = new ZookeeperConfigProperties();
        properties.setName(application);
        ZookeeperPropertySources layers = new ZookeeperPropertySources(properties, null);
        MutablePropertySources sources = new MutablePropertySources();
        for (String context : layers.getAutomaticContexts(List.of(profile))) {
            sources.addLast(layers.createPropertySource(context, false, curator));
        }
        Settings settings = new Binder(ConfigurationPropertySources.from(sources)).bind("", Settings.class).get();
        return new ObjectMapper().writeValueAsString(settings);
    }
}
