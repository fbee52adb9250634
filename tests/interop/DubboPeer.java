import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.ServerSocket;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Supplier;
import org.apache.dubbo.common.utils.JsonUtils;
import org.apache.dubbo.config.*;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;
import org.apache.dubbo.rpc.model.FrameworkModel;
import org.apache.dubbo.rpc.service.GenericService;

/** Dubbo's providers and its consumer. It answers each line of its input with one line. */
public class DubboPeer {
    public record Answer(int port) implements Supplier<Object> {
        public Object get() {
            return "" + port;
        }
    }

    static String address;
    static ReferenceConfig<GenericService> reference;

    public static void main(String[] arguments) throws Exception {
        PrintStream answers = System.out;
        System.setOut(System.err);
        System.setProperty("dubbo.application.logger", "slf4j");
        address = "zookeeper://" + arguments[0].split("/")[0];
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = orders.readLine()) != null; ) {
                String[] words = line.split(" ");
                answers.println(switch (words[0]) {
                    case "provide" -> provide(words);
                    case "refer" -> refer(words[1]);
                    default -> call(Integer.parseInt(words[1]));
                });
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    static DubboBootstrap application(String name, String mode, String metadataType) {
        ApplicationConfig application = new ApplicationConfig(name);
        application.setQosEnable(false);
        application.setRegisterMode(mode);
        application.setMetadataType(metadataType);
        return DubboBootstrap.newInstance(new FrameworkModel()).application(application).registry(new RegistryConfig(address));
    }

    /** Starts an application whose service answers with its port. */
    static String provide(String[] words) throws Exception {
        int port;
        try (ServerSocket free = new ServerSocket(0)) {
            port = free.getLocalPort();
        }
        Map<String, String> parameters = new HashMap<>(Map.of("warmup", "1"));
        for (int i = 4; i < words.length; i++) {
            parameters.put(words[i].split("=")[0], words[i].split("=")[1]);
        }
        DubboBootstrap application = application(words[1], words[2], words[3]);
        ProtocolConfig protocol = new ProtocolConfig("dubbo", port);
        protocol.setHost("provider.test");
        ServiceConfig<Supplier<Object>> service = new ServiceConfig<>();
        service.setInterface(Supplier.class);
        service.setRef(new Answer(port));
        service.setVersion(parameters.remove("version"));
        service.setGroup(parameters.remove("group"));
        service.setParameters(parameters);
        application.protocol(protocol).service(service).start();
        return "" + port;
    }

    static String refer(String version) {
        reference = new ReferenceConfig<>();
        // Dubbo cannot make a proxy of an interface of the JDK.
        reference.setInterface(Supplier.class.getName());
        reference.setGeneric("true");
        reference.setVersion(version);
        reference.setScope("remote");
        reference.setTimeout(10_000);
        application("caller", "interface", "local").reference(reference).start();
        return callOnce();
    }

    static String callOnce() {
        return (String) reference.get().$invoke("get", new String[0], new Object[0]);
    }

    /** How many of so many calls each port has answered. */
    static String call(int count) {
        Map<String, Integer> calls = new TreeMap<>();
        for (int i = 0; i < count; i++) {
            calls.merge(callOnce(), 1, Integer::sum);
        }
        return JsonUtils.toJson(calls);
    }
}
