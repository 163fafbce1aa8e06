import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";
import { EventBridgeClient, PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { PublishBatchCommand, SNSClient } from "@aws-sdk/client-sns";
import { SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import { mockClient } from "aws-sdk-client-mock";
import { outboxPublisher, outboxSweeper } from "lambda-idempotency-kit/outbox";
import { beforeEach, expect, test } from "vitest";
import stored from "../fixtures/forwarded-sends.json" with { type: "json" };
import { DUMMY_AWS, failedIds, setUpOutbox, streamOf } from "../support/events.ts";
import { never } from "../support/faults.ts";

const NOWHERE = { ...DUMMY_AWS, endpoint: "http://127.0.0.1:9" };
const forwardClients = {
  sqs: new SQSClient(NOWHERE),
  sns: new SNSClient(NOWHERE),
  eventBridge: new EventBridgeClient(NOWHERE),
};
const [sqs, sns, bus] = Object.values(forwardClients).map((client) => mockClient(client));
const inputs = (mock, command) => mock.commandCalls(command).map(({ args }) => args[0].input);
const named = (name) => Object.assign(new Error(name), { name });

let kit: Awaited<ReturnType<typeof setUpOutbox>>;
let events: unknown[];
let options: object;
beforeEach(async () => {
  kit = await setUpOutbox();
  events = [];
  options = { ...kit.outbox, forwardClients, sink: (event) => events.push(event) };
  sqs.reset().callsFake(({ Entries }) => ({ Successful: Entries }));
  sns.reset().callsFake(({ PublishBatchRequestEntries }) => ({ Successful: PublishBatchRequestEntries }));
  bus.reset().callsFake(({ Entries = [] }) => ({ Entries: Entries.map(() => ({ EventId: "id" })) }));
});

async function load(items) {
  const client = new DynamoDBClient(kit.local.clientConfig);
  for (const Item of items) await client.send(new PutItemCommand({ TableName: kit.local.outboxTable, Item }));
  return items.map(({ pk }) => pk.S);
}
const copies = (item, count) =>
  Array.from({ length: count }, (_, at) =>
    JSON.parse(JSON.stringify(item).replaceAll(item.pk.S, `${item.pk.S}-${at}`)),
  );
const sweep = (more = {}) => outboxSweeper({ ...options, minAgeSeconds: 0, ...more })();
const statuses = async (ids) => (await kit.items(ids)).map(({ status }) => status);

test("stored sends go to their own destinations as they were given, and never to the sink of events", async () => {
  const ids = await load(Object.values(stored));
  expect(failedIds(await outboxPublisher(options)(streamOf(ids)))).toEqual([]);
  const MessageAttributes = {
    kind: { DataType: "String", StringValue: "née" },
    raw: { DataType: "Binary", BinaryValue: Buffer.of(0, 255) },
  };
  expect(inputs(sqs, SendMessageBatchCommand)).toEqual([
    {
      QueueUrl: "https://sqs.us-east-1.amazonaws.com/123456789012/emails",
      Entries: [{ Id: "0", MessageBody: '{ "to": "Zoë" }', DelaySeconds: 30, MessageAttributes }],
    },
  ]);
  expect(inputs(sns, PublishBatchCommand)).toEqual([
    {
      TopicArn: "arn:aws:sns:us-east-1:123456789012:news",
      PublishBatchRequestEntries: [{ Id: "0", Message: "Shipped 😀", Subject: "Your order", MessageAttributes }],
    },
  ]);
  const event = { Source: "shop", DetailType: "paid", Detail: '{"n": 9007199254740993}', Resources: ["order-1"] };
  expect(inputs(bus, PutEventsCommand)).toEqual([
    { Entries: [{ ...event, EventBusName: "audit", Time: new Date(1e12) }] },
  ]);
  expect(events).toEqual([]);
  expect(await statuses(ids)).toEqual(["sent", "sent", "sent"]);
  expect(kit.seen).toContainEqual(expect.objectContaining({ eventType: "sns:Publish", tenant: "acme" }));
});

test("a send that an older publisher parked for its format goes out with a sweep", async () => {
  const parked = { status: { S: "parked" }, backlog: { S: "parked#0" }, reason: { S: "unsupported_event_format" } };
  await load([{ ...stored.queue, ...parked, failures: { N: "1" }, retryAtMs: { N: "1" } }]);
  expect(await sweep()).toEqual({ sent: 1, failed: 0, parked: 0 });
  expect(inputs(sqs, SendMessageBatchCommand)).toHaveLength(1);
});

test("a send to a service that this release does not know is parked, and goes nowhere", async () => {
  const event = { S: stored.queue.event.S.replace("sqs:SendMessage", "kinesis:PutRecord") };
  const ids = await load([{ ...stored.queue, event }]);
  await sweep();
  expect(await kit.items(ids)).toMatchObject([{ status: "parked", reason: "unsupported_event_format" }]);
  expect([...sqs.calls(), ...events]).toEqual([]);
});

test.each([
  ["is gone", () => Promise.reject(named("QueueDoesNotExist"))],
  ["hangs", never],
])("a queue that %s parks nothing, and holds up no other destination", async (_name, fault) => {
  const stuck = await load(copies(stored.queue, 12));
  const others = [...(await load([stored.topic])), ...(await kit.emit([1]))];
  sqs.callsFake(fault);
  expect(await sweep({ maxFailures: 1, timeoutMs: 50 })).toEqual({ sent: 2, failed: 12, parked: 0 });
  expect(await statuses(others)).toEqual(["sent", "sent"]);
  expect(await statuses(stuck)).toEqual(Array(12).fill("pending"));
});

test("a bus that does not exist keeps its sends, although PutEvents would answer 200", async () => {
  const ids = await load([stored.bus]);
  bus.callsFake(({ Name }) => (Name ? Promise.reject(named("ResourceNotFoundException")) : {}));
  await sweep();
  expect(await kit.items(ids)).toMatchObject([{ status: "pending", reason: "ResourceNotFoundException" }]);
});

test("a message that SNS refuses is parked alone", async () => {
  const [fine, refused] = copies(stored.topic, 2);
  const ids = await load([fine, { ...refused, body: { S: "refused" } }]);
  sns.callsFake(({ PublishBatchRequestEntries: entries }) => {
    if (entries.some(({ Message }) => Message === "refused")) throw named("InvalidParameterException");
    return { Successful: entries };
  });
  await sweep({ maxFailures: 1 });
  expect(await statuses(ids)).toEqual(["sent", "parked"]);
});
