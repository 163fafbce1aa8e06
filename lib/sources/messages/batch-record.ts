import type { DynamoDBRecord, KinesisStreamRecordPayload, MSKRecord, S3EventRecord, SQSRecord } from "aws-lambda";
import { sha256 } from "../../base/hash.ts";
import { traceContext } from "../../base/trace.ts";
import type { Settings } from "../../engine/options.ts";
import type { Source } from "../../engine/source.ts";
import { valuePayload } from "../../fingerprint/payload.ts";
import { attributeMarks, kindMark, type Message, messageIn, originMark, stampOn } from "./envelope.ts";
import { bodyAsSent, messageOf } from "./rewritten.ts";
import { asKey, changeIn } from "./s3.ts";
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
  isStream?: boolean;
  /** Only Lambda's own two retries bring it again. */
  isAsync?: boolean;
  /** Read when its turn comes, so that a batch is never held parsed as a whole. */
  message(): Message;
  /** Where a middleware has rewritten the content: what release 0.1 hashed in its place. */
  formerContent?(): string | Buffer | undefined;
}

/** A stream's batch comes from one shard, and everything after a failure comes again. */
const SHARD = "shard";

export function recordSource(item: BatchItem, message: Message, settings: Settings): Source {
  const { record, origin, isStream, isAsync, formerContent } = item;
  const source = messageSource(record, message, settings);
  // The first release hashed what a middleware left as if it had been sent.
  const content = formerContent?.();
  const asRewritten = content ? [{ payload: messageIn(content, undefined).payload() }] : [];
  return {
    ...source,
    isAsync,
    hasFleetingKey: message.id !== undefined && message.id === (record as SQSRecord | undefined)?.messageId,
    marks: [...(source.marks ?? []), originMark(isStream ? "stream" : "origin", origin)],
    earlier: (scope) => [...(source.earlier?.(scope) ?? []), ...asRewritten],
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
    message() {
      const id = stampOn(sent, () => `${md5OfBody}`) ?? messageId;
      const message = messageOf(bodyAsSent(body, md5OfBody), id, trace);
      // Where SNS has put its envelope round a message, the attributes are in that.
      const hasAttributes = message.marks.some(({ name }) => name === "attributes");
      return hasAttributes ? message : { ...message, marks: [...attributeMarks(sent), ...message.marks] };
    },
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
    isStream: true,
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
      marks: [kindMark("type", eventName)],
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
  function message(): Message {
    // A tombstone has no value.
    const content = typeof value === "string" && !isDecoded ? Buffer.from(value, "base64") : (value ?? null);
    const inner = messageOf(content, id, traceContext(header("traceparent"), header("tracestate") || undefined));
    const names = (headers ?? []).flatMap((one) => Object.keys(one));
    const attributes = Object.fromEntries(names.map((name) => [name, { stringValue: header(name) }]));
    return { ...inner, marks: [...attributeMarks(attributes), ...inner.marks] };
  }
  return { record, itemIdentifier, lane, origin: `${cluster} ${topic}`, message };
}

export function s3Item(record: S3EventRecord): BatchItem {
  const { id, change } = changeIn(record);
  return {
    record,
    itemIdentifier: id,
    origin: record.s3.bucket.name,
    isAsync: true,
    message: () => ({
      id: asKey(id),
      marks: [kindMark("type", record.eventName)],
      payload: () => ({ ...valuePayload(change), input: record }),
    }),
  };
}

/** What a pipe's input transformer or enrichment made. Its source may have had an order, so that is kept. */
export function reshapedItem(record: unknown, position: number): BatchItem {
  return { record, itemIdentifier: `${position}`, lane: SHARD, message: () => messageOf(record, undefined) };
}
