import type { DynamoDBRecord, KinesisStreamRecordPayload, MSKRecord, S3EventRecord, SQSRecord } from "aws-lambda";
import { sha256 } from "../../base/hash.ts";
import { traceContext } from "../../base/trace.ts";
import type { Settings } from "../../engine/options.ts";
import type { Source } from "../../engine/source.ts";
import { valuePayload } from "../../fingerprint/payload.ts";
import { attributeMarks, type Message } from "./envelope.ts";
import { bodyAsSent, messageOf } from "./rewritten.ts";
import { messageSource } from "./source.ts";

/** One record of a batch, whichever service it came from. */
export interface BatchItem {
  record: unknown;
  /** What the service knows it by. */
  itemIdentifier: string;
  /** Records of one lane run in order, and none runs after one has failed. Without a lane, a record is on its own. */
  lane?: string;
  /** The queue, stream or topic. */
  origin?: string;
  /** Its own id, where that is unique only within its origin. */
  localId?: string;
  /** Only Lambda's own two retries bring it again. */
  isAsync?: boolean;
  /** Read when its turn comes, so that a batch is never held parsed as a whole. */
  message(): Message;
  /** Where a middleware has rewritten the content: what release 0.1 hashed in its place. */
  formerContent?(): string | Buffer | undefined;
}

/** A stream's batch comes from one shard, and everything after a failure comes again. */
const SHARD = "shard";
const MOST_KEY_LENGTH = 1024;

/**
 * One key from two origins, or at two `consumer`s, may be one piece of work, as from a queue and its dead-letter queue,
 * so that only warns. Two streams' records with the same id are surely two, and the second is refused.
 */
export function recordSource(
  item: BatchItem,
  message: Message,
  { key, resource }: Settings,
  consumer?: string,
): Source {
  const { record, origin, localId, isAsync } = item;
  const source = messageSource(record, message);
  const from = resource ? undefined : origin;
  const stream = !key && localId && localId === message.id ? from : undefined;
  return {
    ...source,
    isAsync,
    transportId: (record as SQSRecord | undefined)?.messageId,
    marks: { ...source.marks, "resource stream": stream, route: from, "operation ?": consumer },
  };
}

export function sqsItem(record: SQSRecord): BatchItem {
  const { messageId, body, md5OfBody, attributes, messageAttributes: sent, eventSourceARN } = record;
  // A standard queue can have groups too, for fairness, and promises no order within them.
  const isFifo = eventSourceARN?.endsWith(".fifo") || attributes?.MessageDeduplicationId;
  const trace = traceContext(sent?.traceparent?.stringValue, sent?.tracestate?.stringValue);
  return {
    record,
    itemIdentifier: messageId,
    lane: isFifo ? `${attributes?.MessageGroupId}` : undefined,
    origin: eventSourceARN,
    message: () => ({ marks: attributeMarks(sent), ...messageOf(bodyAsSent(body, md5OfBody), messageId, trace) }),
    formerContent: () => (bodyAsSent(body, md5OfBody) === body ? undefined : body),
  };
}

export function kinesisItem(
  record: { eventID: string; eventSourceARN?: string },
  { data, sequenceNumber }: KinesisStreamRecordPayload,
  isDecoded: boolean,
): BatchItem {
  const bytes = (): Buffer => Buffer.from(data, "base64");
  return {
    record,
    itemIdentifier: sequenceNumber,
    lane: SHARD,
    // With enhanced fan-out the ARN goes on to name a consumer of the stream.
    origin: record.eventSourceARN?.split("/consumer/")[0],
    localId: record.eventID,
    message: () => messageOf(isDecoded ? data : bytes(), record.eventID),
    formerContent: () => (isDecoded && (typeof data === "string" || Array.isArray(data)) ? bytes() : undefined),
  };
}

export function dynamoDbItem(record: DynamoDBRecord): BatchItem {
  const { eventID, eventName, eventSourceARN, dynamodb: { Keys, NewImage, OldImage, SequenceNumber } = {} } = record;
  return {
    record,
    itemIdentifier: `${SequenceNumber}`,
    lane: SHARD,
    origin: eventSourceARN,
    message: () => ({
      id: eventID,
      marks: { "resource type": eventName },
      payload: () => valuePayload({ eventName, Keys, NewImage, OldImage }),
    }),
  };
}

/** Lambda names the cluster on the event, and a pipe on each record. */
export interface KafkaCluster {
  eventSourceArn?: string;
  bootstrapServers?: string;
}

export function kafkaItem(record: MSKRecord, from: KafkaCluster, isDecoded: boolean): BatchItem {
  const { topic, partition, offset, timestamp, value, headers } = record;
  const cluster = from.eventSourceArn ?? `${from.bootstrapServers?.split(",").sort()}`;
  const lane = `${topic}-${partition}`;
  const itemIdentifier = `${lane}@${offset}`;
  // A topic that is made again starts its offsets again.
  const id = `${itemIdentifier} ${timestamp} ${sha256(cluster)}`;
  const header = (name: string): string => `${Buffer.from(headers?.find((one) => one[name])?.[name] ?? [])}`;
  return {
    record,
    itemIdentifier,
    lane,
    origin: `${cluster} ${topic}`,
    message: () =>
      messageOf(
        // A tombstone has no value.
        typeof value === "string" && !isDecoded ? Buffer.from(value, "base64") : (value ?? null),
        id,
        traceContext(header("traceparent"), header("tracestate") || undefined),
      ),
  };
}

export function s3Item(record: S3EventRecord): BatchItem {
  const { eventName, eventTime, responseElements, s3 } = record;
  const { key, versionId, sequencer, eTag, size } = s3.object;
  // A sequencer belongs to a put or a delete. Other events, such as a change of tags, have none of their own.
  const occasion =
    (/^Object(Created|Removed)/.test(eventName) && sequencer) ||
    `${eventTime} ${responseElements?.["x-amz-request-id"]}`;
  const id = `${s3.bucket.name}/${key} ${eventName} ${occasion} ${versionId ?? ""}`.trimEnd();
  const change = { eventName, bucket: s3.bucket.name, key, versionId, eTag, size };
  return {
    record,
    itemIdentifier: id,
    origin: s3.bucket.name,
    isAsync: true,
    message: () => ({
      // An object's name can be as long as a whole key, and once decoded can hold a line break.
      id: id.length > MOST_KEY_LENGTH || /\p{Cc}/u.test(id) ? sha256(id) : id,
      marks: { "resource type": eventName },
      payload: () => ({ ...valuePayload(change), input: record }),
    }),
  };
}

/** What a pipe's input transformer or enrichment made. Its source may have had an order, so that is kept. */
export function reshapedItem(record: unknown, position: number): BatchItem {
  return { record, itemIdentifier: `${position}`, lane: SHARD, message: () => messageOf(record, undefined) };
}
