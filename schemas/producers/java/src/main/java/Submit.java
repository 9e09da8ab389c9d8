import com.fasterxml.jackson.databind.ObjectMapper;
import io.cloudevents.core.builder.CloudEventBuilder;
import io.cloudevents.kafka.CloudEventSerializer;
import java.net.URI;
import java.time.OffsetDateTime;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Submits a task as a CloudEvent in binary mode: mvn -q compile exec:java -Dexec.args="BROKERS TENANT TASK" */
public class Submit {
  public static void main(String[] args) throws Exception {
    if (args.length != 3) {
      System.err.println("Usage: Submit BROKERS TENANT TASK");
      System.exit(2);
    }
    String brokers = args[0], tenant = args[1], task = args[2];
    var name = "true".equals(System.getenv("SUBLET_OWN_TOPIC")) ? "tenant." + tenant : "task-submitted";
    var topic = System.getenv().getOrDefault("SUBLET_TOPIC_PREFIX", "sublet") + "." + name;

    var data = new ObjectMapper().writeValueAsBytes(Map.of("tenant", tenant, "task", task));
    var event =
        CloudEventBuilder.v1()
            .withType("dev.sublet.task-submitted.v1")
            .withSource(URI.create("/producers/java"))
            .withId(UUID.randomUUID().toString())
            .withTime(OffsetDateTime.now())
            .withData("application/json", data)
            .build();

    Map<String, Object> settings = Map.of("bootstrap.servers", brokers);
    try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new CloudEventSerializer())) {
      producer.send(new ProducerRecord<>(topic, tenant, event)).get();
    }
  }
}
