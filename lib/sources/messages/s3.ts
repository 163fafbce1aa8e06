// S3 can send one notification twice. Through SQS, SNS or EventBridge each copy gets an id of its own.
import type { S3EventRecord } from "aws-lambda";
import { sha256 } from "../../base/hash.ts";

const MOST_KEY_LENGTH = 1024;

export interface ObjectChange {
  /** The same on every copy. */
  id: string;
  /** What must match on every copy. */
  change: object;
}

export function changeIn({ eventName, eventTime, responseElements, s3 }: S3EventRecord): ObjectChange {
  const { key, versionId, sequencer, eTag, size } = s3.object;
  // A sequencer belongs to a put or a delete. Other events, such as a change of tags, have none of their own.
  const hasOwnSequencer = /^Object(Created|Removed)/.test(eventName) && sequencer;
  const occasion = hasOwnSequencer ? sequencer : `${eventTime} ${responseElements?.["x-amz-request-id"]}`;
  return {
    id: `${s3.bucket.name}/${key} ${eventName} ${occasion} ${versionId ?? ""}`.trimEnd(),
    change: { eventName, bucket: s3.bucket.name, key, versionId, eTag, size },
  };
}

/** An object's name can be as long as a whole key, and once decoded can hold a line break. */
export function asKey(id: string): string {
  return id.length > MOST_KEY_LENGTH || /\p{Cc}/u.test(id) ? sha256(id) : id;
}

/** `undefined` unless `body` is a notification that a queue or a topic has carried. */
export function changesInNotification(body: unknown): ObjectChange | undefined {
  const records = (body as { Records?: S3EventRecord[] } | null)?.Records;
  const isFromS3 = (record: S3EventRecord): unknown =>
    record?.eventSource === "aws:s3" && record.s3?.object && record.s3.bucket;
  if (!Array.isArray(records) || !records.length || !records.every(isFromS3)) return undefined;
  const changes = records.map(changeIn);
  return { id: asKey(changes.map(({ id }) => id).join(" ")), change: changes.map(({ change }) => change) };
}

interface BusDetail {
  bucket?: { name?: string };
  object?: { key?: string; sequencer?: string; "version-id"?: string };
}

/** `undefined` unless an EventBridge event tells of a put or a delete. */
export function idOfBusEvent(source: unknown, type: string, detail: unknown): string | undefined {
  const { bucket, object } = (detail ?? {}) as BusDetail;
  const isPutOrDelete = source === "aws.s3" && (type === "Object Created" || type === "Object Deleted");
  if (!isPutOrDelete || !object?.sequencer) return undefined;
  return asKey(`${bucket?.name}/${object.key} ${type} ${object.sequencer} ${object["version-id"] ?? ""}`.trimEnd());
}
