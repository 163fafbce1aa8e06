import type { DynamoDBRecord, KinesisStreamRecord, SQSRecord } from "aws-lambda";
import { IdempotencyError } from "../../base/errors.ts";
import { traceContext } from "../../base/trace.ts";
import { valuePayload } from "../../fingerprint/payload.ts";
import { type Message, messageIn } from "./envelope.ts";

export type BatchRecord = SQSRecord | KinesisStreamRecord | DynamoDBRecord;

export interface BatchItem {
  record: BatchRecord;
  /** What Lambda knows it by. */
  itemIdentifier: string;
  /** Records of one lane run in order, and none runs after one has failed. */
  lane: string | symbol;
  message: Message;
}

/** A stream's batch comes from one shard, and Lambda repeats everything after a failure. */
const SHARD = "shard";

export function batchItem(record: BatchRecord): BatchItem {
  const { body, kinesis, dynamodb } = (record ?? {}) as Partial<SQSRecord & KinesisStreamRecord & DynamoDBRecord>;
  if (typeof body === "string") return sqsItem(record as SQSRecord);
  const { eventID, eventName } = (record ?? {}) as DynamoDBRecord;
  if (kinesis) {
    const message = messageIn(Buffer.from(kinesis.data, "base64"), eventID);
    return { record, itemIdentifier: kinesis.sequenceNumber, lane: SHARD, message };
  }
  if (dynamodb) {
    const { Keys, NewImage, OldImage, SequenceNumber } = dynamodb;
    const message = { id: eventID, payload: () => valuePayload({ eventName, Keys, NewImage, OldImage }) };
    return { record, itemIdentifier: `${SequenceNumber}`, lane: SHARD, message };
  }
  throw notABatch();
}

export function notABatch(): IdempotencyError {
  return new IdempotencyError(
    "invalid_options",
    "`idempotentBatch` takes unparsed records of SQS, Kinesis or DynamoDB Streams. For other events use `idempotent`.",
  );
}

function sqsItem(record: SQSRecord): BatchItem {
  const { messageId, body, attributes, messageAttributes: sent, eventSourceARN } = record;
  // A standard queue can have groups too, for fairness, and promises no order within them.
  const isFifo = eventSourceARN?.endsWith(".fifo") || attributes?.MessageDeduplicationId;
  return {
    record,
    itemIdentifier: messageId,
    lane: isFifo ? `${attributes?.MessageGroupId}` : Symbol(),
    message: messageIn(body, messageId, traceContext(sent?.traceparent?.stringValue, sent?.tracestate?.stringValue)),
  };
}
