import { createHash, randomUUID } from "node:crypto";
import { idempotentBatch } from "lambda-idempotency-kit";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import { beforeEach } from "vitest";
import { sqsRecord } from "./events.ts";
import { setUpKit } from "./kit.ts";

const base64 = (text) => Buffer.from(text).toString("base64");

export const sqsText = (text) => ({ ...sqsRecord(text), md5OfBody: createHash("md5").update(text).digest("hex") });

export const kinesisText = (text, stream = "stream", sequenceNumber = randomUUID()) => ({
  eventSource: "aws:kinesis",
  eventSourceARN: `arn:aws:kinesis:us-east-1:123456789012:stream/${stream}`,
  eventID: `shardId-0:${sequenceNumber}`,
  kinesis: { sequenceNumber, data: base64(text) },
});

/** `partitions` has each partition's values, as text. */
export function kafkaEvent(partitions, cluster = { eventSource: "aws:kafka", eventSourceArn: "arn:cluster" }) {
  const topic = randomUUID();
  const records = partitions.map((values, partition) => [
    `${topic}-${partition}`,
    values.map((text, offset) => ({
      topic,
      partition,
      offset,
      timestamp: 1,
      value: text && base64(text),
      headers: [],
    })),
  ]);
  return { ...cluster, records: Object.fromEntries(records) };
}

export const s3Record = (object = {}, members = {}) => ({
  eventSource: "aws:s3",
  eventName: "ObjectCreated:Put",
  eventTime: "2026-01-01T00:00:00.000Z",
  responseElements: { "x-amz-request-id": "request" },
  s3: { bucket: { name: "bucket" }, object: { key: randomUUID(), size: 1, eTag: "tag", sequencer: "0A", ...object } },
  ...members,
});

/** A consumer that notes each input, throws on one that is in `seen.failing`, and notes errors. */
export async function setUpConsumer() {
  const kit = await setUpKit();
  const seen = { inputs: [], errors: [], failing: [] };
  beforeEach(() => {
    for (const list of Object.values(seen)) list.length = 0;
  });
  async function apply(record, context) {
    const { input } = context.idempotency;
    if (seen.failing.includes(input)) throw new Error(`${input} fails`);
    seen.inputs.push(input);
    await kit.createOrder(record, context);
  }
  const consumer = (options = {}, handler = apply) =>
    idempotentBatch(handler, {
      ...kit.options,
      onError: (error) => seen.errors.push(error),
      operation: "consume",
      ...options,
    });
  const consume = (event, options = {}) => consumer(options)(event, lambdaContext());
  return { kit, seen, apply, consumer, consume };
}
