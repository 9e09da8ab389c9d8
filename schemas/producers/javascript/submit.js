// Submits a task as a structured CloudEvent: node submit.js BROKERS TENANT TASK
import { CloudEvent } from "cloudevents";
import { Kafka, Partitioners } from "kafkajs";

if (process.argv.length !== 5) {
  console.error("Usage: node submit.js BROKERS TENANT TASK");
  process.exit(2);
}
const [brokers, tenant, task] = process.argv.slice(2);
const name = process.env.SUBLET_OWN_TOPIC === "true" ? `tenant.${tenant}` : "task-submitted";
const topic = `${process.env.SUBLET_TOPIC_PREFIX ?? "sublet"}.${name}`;

const event = new CloudEvent({
  type: "dev.sublet.task-submitted.v1",
  source: "/producers/javascript",
  data: { tenant, task },
});
const headers = { "content-type": "application/cloudevents+json" };

const kafka = new Kafka({ brokers: brokers.split(",") });
const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
await producer.connect();
try {
  await producer.send({ topic, messages: [{ key: tenant, value: event.toString(), headers }] });
} finally {
  await producer.disconnect();
}
