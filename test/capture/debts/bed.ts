import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { EventBridgeClient, PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { PublishCommand, SNSClient } from "@aws-sdk/client-sns";
import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { PutCommand } from "@aws-sdk/lib-dynamodb";
import { idempotent, uncaptured } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { afterAll, beforeEach } from "vitest";
import { listen } from "../../../infra/local/listen.ts";
import { startDestinations } from "../../support/destinations.ts";
import { DUMMY_AWS } from "../../support/events.ts";
import { post } from "../../support/kit.ts";
import { setUpOperator } from "../../support/operator.ts";

export const STAMP = "idempotency-kit-id";
export const CREATED = { statusCode: 201, body: "created" };
export const awsError = (status, code) => ({ status, body: JSON.stringify({ __type: `com.amazonaws.sqs#${code}` }) });

/**
 * A table and no outbox. The clients reach SQS, SNS and a bus through a front on loopback, which lists its `requests`.
 * A test may set `front.answer(request)`, which gives a reply of its own or else nothing.
 */
export async function setUpSends() {
  const kit = await setUpOperator();
  const behind = await startDestinations();
  const front = { requests: [], answer: undefined };
  const server = await listen(
    createServer((incoming, response) =>
      uncaptured(async () => {
        const request = { headers: incoming.headers, body: await text(incoming) };
        front.requests.push(request);
        const { status, body } = (await front.answer?.(request)) ?? (await passOn(request));
        response.writeHead(status).end(body);
      }),
    ),
  );
  async function passOn({ headers, body }) {
    const { "content-type": type, "x-amz-target": target } = headers;
    const { hostname, port } =
      await behind.clients[target?.startsWith("AWSEvents") ? "eventBridge" : "sqs"].config.endpoint();
    const passed = { "content-type": type, ...(target && { "x-amz-target": target }) };
    const reply = await fetch(`http://${hostname}:${port}`, { method: "POST", headers: passed, body });
    return { status: reply.status, body: await reply.text() };
  }
  afterAll(() => Promise.all([server.stop(), behind.stop()]));
  beforeEach(() => {
    Object.assign(front, { requests: [], answer: undefined });
    behind.onBus.length = 0;
  });

  const config = { ...DUMMY_AWS, endpoint: server.url };
  const sqs = new SQSClient({ ...config, useQueueUrlAsEndpoint: false });
  const [sns, eventBridge] = [new SNSClient(config), new EventBridgeClient(config)];
  const options = { client: kit.local.client, table: kit.local.table, capture: awsSdk(), operation: "orders.create" };

  /** A queue and a key of its own. `work` is given the calls that an unchanged handler would make. */
  async function scene(work = saveThenSend, more = {}) {
    const [QueueUrl, key, seen] = [await behind.createQueue(), randomUUID(), []];
    const calls = {
      QueueUrl,
      save: (item = {}) =>
        kit.local.client.send(new PutCommand({ TableName: kit.ordersTable, Item: { id: randomUUID(), key, ...item } })),
      send: (MessageBody = "private text", members = {}) =>
        sqs.send(new SendMessageCommand({ QueueUrl, MessageBody, ...members })),
    };
    const count = { runs: 0 };
    const bare = async (_event, context) => {
      count.runs++;
      return (await work(calls, context?.idempotency)) ?? CREATED;
    };
    const settings = { ...options, observe: (one) => seen.push(one), ...more };
    const handler = idempotent(bare, settings);
    return {
      ...{ QueueUrl, key, handler, bare, settings, count },
      run: (request = {}) => post(handler, { key, ...request }),
      seen: (type) => seen.filter((one) => one.type === type),
      rows: () => kit.ordersFor(key),
      record: async () => (await kit.recordsFor(key))[0],
      arrived: () => behind.drain(QueueUrl),
    };
  }

  return {
    ...{ kit, behind, front, sqs, sns, eventBridge, options, scene, config },
    publish: (TopicArn, Message, members = {}) => sns.send(new PublishCommand({ TopicArn, Message, ...members })),
    putEvents: (...details) =>
      eventBridge.send(
        new PutEventsCommand({ Entries: details.map((Detail) => ({ Source: "shop", DetailType: "paid", Detail })) }),
      ),
  };
}

async function saveThenSend({ save, send }) {
  await save();
  await send();
}
