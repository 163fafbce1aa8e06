import { randomUUID } from "node:crypto";
import {
  CreateQueueCommand,
  DeleteMessageBatchCommand,
  DeleteMessageCommand,
  GetQueueAttributesCommand,
  ReceiveMessageCommand,
  SendMessageCommand,
  SQSClient,
} from "@aws-sdk/client-sqs";
import { buildApp } from "fauxqs";
import { idempotent } from "lambda-idempotency-kit";
import { vi } from "vitest";
import { post, scan, setUpKit } from "./kit.ts";

export const eventually = (check) => vi.waitFor(check, { timeout: 60_000, interval: 50 });

export const failedIds = ({ batchItemFailures }) => batchItemFailures.map(({ itemIdentifier }) => itemIdentifier);

export function cloudEvent(members = {}) {
  const common = { specversion: "1.0", source: "/operations/test", type: "thing.happened", data: { n: 1 } };
  return { ...common, id: randomUUID(), idempotencykey: "a request", time: new Date().toISOString(), ...members };
}

export function onBus(detail, type = detail.type) {
  return { version: "0", id: randomUUID(), source: "test", "detail-type": type, time: `${Math.random()}`, detail };
}

export function sqsRecord(body, { queue = "queue", ...attributes } = {}) {
  return {
    messageId: randomUUID(),
    receiptHandle: randomUUID(),
    body: typeof body === "string" ? body : JSON.stringify(body),
    attributes: { ApproximateReceiveCount: "1", ...attributes },
    messageAttributes: {},
    eventSource: "aws:sqs",
    eventSourceARN: `arn:aws:sqs:us-east-1:123456789012:${queue}`,
  };
}

/** A stream's batch, whose sequence numbers are the events' ids. */
export function streamOf(ids, eventName = "INSERT") {
  return { Records: ids.map((id) => ({ eventName, dynamodb: { Keys: { pk: { S: id } }, SequenceNumber: id } })) };
}

/** Fresh tables. `emit` commits one request with an event for each of `data`, and returns the events' ids in order. */
export async function setUpOutbox() {
  const kit = await setUpKit();
  const seen = [];
  return {
    ...kit,
    seen,
    outbox: { client: kit.local.client, outboxTable: kit.local.outboxTable, observe: (one) => seen.push(one) },
    /** For `listBacklog` and `redriveEvent`. */
    backlog: { client: kit.local.client, outboxTable: kit.local.outboxTable },
    async emit(data, emitOptions = {}, request = {}) {
      const key = randomUUID();
      const handler = idempotent(async (_event, { idempotency: once }) => {
        for (const one of data) once.emit("thing.happened", one, emitOptions);
        return { statusCode: 201 };
      }, kit.options);
      await post(handler, { key, ...request });
      const events = await kit.eventsFor(key);
      return events.sort((one, other) => one.sequence.localeCompare(other.sequence)).map(({ id }) => id);
    },
    async items(ids) {
      const all = await scan(kit.local, kit.local.outboxTable);
      return ids.map((id) => all.find(({ pk }) => pk === id));
    },
  };
}

export const DUMMY_AWS = { region: "us-east-1", credentials: { accessKeyId: "local", secretAccessKey: "local" } };

export async function startSqs() {
  const server = buildApp({ logger: false });
  const endpoint = await server.listen({ host: "127.0.0.1", port: 0 });
  const client = new SQSClient({ ...DUMMY_AWS, endpoint, useQueueUrlAsEndpoint: false });
  return {
    client,
    stop: () => server.close(),
    async createQueue(suffix = "") {
      const Attributes = suffix === ".fifo" ? { FifoQueue: "true" } : undefined;
      return (await client.send(new CreateQueueCommand({ QueueName: randomUUID() + suffix, Attributes }))).QueueUrl;
    },
    /** A queue with a dead-letter queue. `consume` does what Lambda's mapping does, for one batch. */
    async createMappedQueue({ visibilityTimeoutSeconds, maxReceiveCount }, handler) {
      const create = async (Attributes?) =>
        (await client.send(new CreateQueueCommand({ QueueName: randomUUID(), Attributes }))).QueueUrl;
      const deadLetterUrl = await create();
      const found = await client.send(
        new GetQueueAttributesCommand({ QueueUrl: deadLetterUrl, AttributeNames: ["QueueArn"] }),
      );
      const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: found.Attributes.QueueArn, maxReceiveCount });
      const QueueUrl = await create({ VisibilityTimeout: `${visibilityTimeoutSeconds}`, RedrivePolicy });
      return {
        deadLetterUrl,
        send: (body) => client.send(new SendMessageCommand({ QueueUrl, MessageBody: JSON.stringify(body) })),
        async consume() {
          const { Messages = [] } = await client.send(
            new ReceiveMessageCommand({ QueueUrl, MaxNumberOfMessages: 10, MessageSystemAttributeNames: ["All"] }),
          );
          const Records = Messages.map((one) => ({
            ...sqsRecord(one.Body, { ...one.Attributes, queue: QueueUrl.split("/").at(-1) }),
            receiptHandle: one.ReceiptHandle,
          }));
          const failed = failedIds(await handler({ Records }, QueueUrl));
          for (const { messageId, receiptHandle: ReceiptHandle } of Records) {
            if (!failed.includes(messageId)) await client.send(new DeleteMessageCommand({ QueueUrl, ReceiptHandle }));
          }
          return Records.length > 0;
        },
      };
    },
    /** Receives and deletes every message. */
    async drain(QueueUrl) {
      const all = [];
      for (;;) {
        const { Messages = [] } = await client.send(
          new ReceiveMessageCommand({
            QueueUrl,
            MaxNumberOfMessages: 10,
            MessageSystemAttributeNames: ["All"],
            MessageAttributeNames: ["All"],
          }),
        );
        if (!Messages.length) return all;
        all.push(...Messages);
        const Entries = Messages.map(({ ReceiptHandle }, at) => ({ Id: `${at}`, ReceiptHandle }));
        await client.send(new DeleteMessageBatchCommand({ QueueUrl, Entries }));
      }
    },
  };
}
