import { randomUUID } from "node:crypto";
import { PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { PublishBatchCommand, PublishCommand } from "@aws-sdk/client-sns";
import { SendMessageBatchCommand, SendMessageCommand } from "@aws-sdk/client-sqs";
import { PutCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { outboxSweeper } from "lambda-idempotency-kit/outbox";
import { crashAtEveryStep, httpApiEvent } from "lambda-idempotency-kit/testing";
import { afterAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { startDestinations } from "../support/destinations.ts";
import { passTime, post } from "../support/kit.ts";
import { setUpOperator } from "../support/operator.ts";

const kit = await setUpOperator();
const outside = await startDestinations();
afterAll(outside.stop);
const { sqs, sns, eventBridge } = outside.clients;
const QueueUrl = await outside.createQueue();
const { TopicArn, drain: drainTopic } = await outside.createTopic();

let seen: { type: string; reason?: string }[];
beforeEach(() => {
  vi.stubEnv("OUTBOX_FORWARD", `${QueueUrl},${TopicArn},audit,default`);
  seen = [];
});

const captured = (handler) =>
  idempotent(handler, { ...kit.options, capture: awsSdk(), observe: (one) => seen.push(one) });
const sweep = outboxSweeper({
  client: kit.local.client,
  outboxTable: kit.local.outboxTable,
  forwardClients: outside.clients,
  sink: expect.unreachable,
  minAgeSeconds: 0,
});
const sorted = (messages) => messages.sort((one, other) => JSON.stringify(one).localeCompare(JSON.stringify(other)));

const unstamped = ({ "idempotency-kit-id": _stamp, ...attributes } = {}) => ({ attributes });

/** All that has reached a consumer since the last call, without what the services and the kit make up. */
async function arrivals() {
  const [inQueue, inTopic] = [await outside.drain(QueueUrl), await drainTopic()];
  return {
    queue: sorted(inQueue.map(({ Body, MessageAttributes }) => ({ Body, ...unstamped(MessageAttributes) }))),
    topic: sorted(
      inTopic.map(({ Message, Subject, MessageAttributes }) => ({ Message, Subject, ...unstamped(MessageAttributes) })),
    ),
    bus: sorted(outside.onBus.splice(0)),
  };
}
const NOTHING = { queue: [], topic: [], bus: [] };

const TEXT = '{ "name": "Zoë €",\t"n": 9007199254740993, "html": "<a>&amp;</a>" }\r\n';
const MessageAttributes = {
  kind: { DataType: "String", StringValue: "née" },
  Total: { DataType: "Number", StringValue: "1.50" },
  raw: { DataType: "Binary", BinaryValue: Uint8Array.of(0, 255, 10) },
};
const EVENT = { EventBusName: "audit", Source: "shop", DetailType: "paid", Detail: TEXT };

test.each([
  ["SendMessage", 1, () => sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: TEXT, MessageAttributes }))],
  [
    "SendMessageBatch",
    2,
    () => {
      const Entries = [
        { Id: "a", MessageBody: TEXT, MessageAttributes },
        { Id: "b", MessageBody: '"'.repeat(260_000) },
      ];
      return sqs.send(new SendMessageBatchCommand({ QueueUrl, Entries }));
    },
  ],
  ["Publish", 1, () => sns.send(new PublishCommand({ TopicArn, Message: TEXT, Subject: "A & B", MessageAttributes }))],
  [
    "PublishBatch",
    2,
    () => {
      const PublishBatchRequestEntries = [
        { Id: "a", Message: TEXT, MessageAttributes },
        { Id: "b", Message: "second", Subject: "Hello" },
      ];
      return sns.send(new PublishBatchCommand({ TopicArn, PublishBatchRequestEntries }));
    },
  ],
  [
    "PutEvents",
    2,
    () => {
      const Entries = [
        { ...EVENT, EventBusName: "arn:aws:events:us-east-1:123456789012:event-bus/audit" },
        { ...EVENT, EventBusName: "default", Resources: ["order-1"], Time: new Date(1e12) },
      ];
      return eventBridge.send(new PutEventsCommand({ Entries }));
    },
  ],
])(
  "%s gets the service's reply, and arrives as it does without capture, after the commit",
  async (_name, count, send) => {
    const comparable = ({ $metadata, ...reply }) =>
      JSON.parse(JSON.stringify(reply).replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, "an id"));
    const direct = { reply: await send(), arrivals: await arrivals() };
    expect(Object.values(direct.arrivals).flat()).toHaveLength(count);
    if (!direct.arrivals.bus.length) expect(JSON.stringify(direct.arrivals)).toContain("née");

    let reply: object;
    const handler = captured(async () => {
      reply = await send();
      return { statusCode: 201 };
    });
    const key = randomUUID();
    for (const _ of ["first", "duplicate"]) await post(handler, { key });
    expect({ Failed: [], ...comparable(reply) }).toEqual({ Failed: [], ...comparable(direct.reply) });
    expect(await arrivals()).toEqual(NOTHING);
    expect(await sweep()).toEqual({ sent: count, failed: 0, parked: 0 });
    expect(await arrivals()).toEqual(direct.arrivals);
  },
);

test("a delayed message stays hidden for its delay", async () => {
  const send = () =>
    sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "later", DelaySeconds: 600 })).then(() => "sent");
  await post(captured(send), { key: randomUUID() });
  expect(await sweep()).toMatchObject({ sent: 1 });
  expect(await arrivals()).toEqual(NOTHING);
  passTime(601_000);
  expect((await arrivals()).queue).toMatchObject([{ Body: "later" }]);
});

test("a handler that fails after its send sends nothing", async () => {
  const handler = captured(async () => {
    await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "never" }));
    return { statusCode: 500 };
  });
  await post(handler, { key: randomUUID() });
  await sweep();
  expect(await arrivals()).toEqual(NOTHING);
});

test("a send that the service refuses gets the service's own error, and one to another queue is made by the kit", async () => {
  const other = await outside.createQueue();
  const refused = () => sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "\u0000" })).catch(({ name }) => name);
  expect(await post(captured(refused), { key: randomUUID() })).toContain("InvalidMessageContents");
  const elsewhere = () => sqs.send(new SendMessageCommand({ QueueUrl: other, MessageBody: "now" })).then(() => "sent");
  await post(captured(elsewhere), { key: randomUUID() });
  expect(await outside.drain(other)).toMatchObject([{ Body: "now" }]);
  expect(seen.filter(({ type }) => type === "unprotected").map(({ reason }) => reason)).toEqual([
    expect.stringContaining("MessageBody"),
  ]);
});

test("the command finds a send by the id that the handler saw, shows no body, and can redrive it", async () => {
  let MessageId: string;
  async function send() {
    ({ MessageId } = await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "private text" })));
  }
  const key = randomUUID();
  await post(captured(send), { key });
  await sweep();
  const { out } = await kit.command(["inspect", MessageId]);
  for (const shown of [key, "sqs:SendMessage", QueueUrl]) expect(out).toContain(shown);
  expect(out).not.toContain("private text");
  expect(await kit.json("redrive", MessageId, "--yes")).toMatchObject({ redriven: [MessageId] });
  await sweep();
  expect((await arrivals()).queue).toMatchObject([{ Body: "private text" }, { Body: "private text" }]);
});

test("a handler that answers with its message's id gets the queue's own", async () => {
  const send = () => sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "now" }));
  const { MessageId } = await post(captured(send), { key: randomUUID() });
  await sweep();
  expect(await outside.drain(QueueUrl)).toMatchObject([{ MessageId }]);
});

test("the publisher's sends have the stamp, and the trace header of the handler's invocation", async () => {
  const header = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=0;Lineage=2:a87bd80c:0";
  vi.stubEnv("AWS_LAMBDA_FUNCTION_NAME", "orders");
  vi.stubEnv("_X_AMZN_TRACE_ID", header);
  async function send() {
    await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "a" }));
    await sns.send(new PublishCommand({ TopicArn, Message: "a" }));
    await eventBridge.send(new PutEventsCommand({ Entries: [EVENT] }));
  }
  await post(captured(send), { key: randomUUID() });
  vi.stubEnv("_X_AMZN_TRACE_ID", "Root=1-00000000-000000000000000000000000");
  const sent = [];
  for (const client of [sqs, sns]) {
    const note = (next) => (args) => sent.push(args.request) && next(args);
    client.middlewareStack.add(note, { step: "finalizeRequest", name: "note" });
    onTestFinished(() => void client.middlewareStack.remove("note"));
  }
  await sweep();
  const bodyOf = ({ body }) => `${Buffer.from(body)}`;
  const toQueue = JSON.parse(bodyOf(sent.find((request) => bodyOf(request).startsWith("{"))));
  expect(toQueue.Entries[0].MessageSystemAttributes.AWSTraceHeader.StringValue).toBe(header);
  expect(sent.find((request) => bodyOf(request).includes("PublishBatch")).headers["X-Amzn-Trace-Id"]).toBe(header);
  expect(outside.onBus.splice(0)).toEqual([{ ...EVENT, TraceHeader: header }]);
  for (const [{ MessageAttributes }] of [await outside.drain(QueueUrl), await drainTopic()]) {
    expect(Object.keys(MessageAttributes)).toEqual(["idempotency-kit-id"]);
  }
});

test("through every crash, one order is made, and a queue, a topic and a bus each hear of that order alone", async () => {
  async function unchanged({ headers }) {
    const id = randomUUID();
    await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: id }));
    const Item = { id, key: headers["idempotency-key"] };
    await kit.local.client.send(new PutCommand({ TableName: kit.ordersTable, Item }));
    await sns.send(new PublishCommand({ TopicArn, Message: id }));
    await eventBridge.send(new PutEventsCommand({ Entries: [{ ...EVENT, Detail: JSON.stringify({ id }) }] }));
    return { statusCode: 201, body: id };
  }
  const report = await crashAtEveryStep({
    handler: captured(unchanged),
    event: (key) => httpApiEvent({ path: "/orders", key, body: {} }),
    async check({ key, response: { body: id } }) {
      expect(await kit.ordersFor(key)).toEqual([{ id, key }]);
      expect(await arrivals()).toEqual(NOTHING);
      await sweep();
      expect(await arrivals()).toMatchObject({
        queue: [{ Body: id }],
        topic: [{ Message: id }],
        bus: [{ Detail: JSON.stringify({ id }) }],
      });
    },
  });
  expect(report).toMatchObject({ atomic: true });
  expect(report.runs).toBeGreaterThanOrEqual(8);
  expect(seen.map(({ type }) => type)).not.toContain("unprotected");
});
