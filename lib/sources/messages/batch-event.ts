import type { Untyped } from "../../base/checks.ts";
import { IdempotencyError } from "../../base/errors.ts";
import { type BatchItem, dynamoDbItem, kafkaItem, kinesisItem, reshapedItem, s3Item, sqsItem } from "./batch-record.ts";
import { isDecoded, type Upstream } from "./rewritten.ts";

export interface Batch {
  items: BatchItem[];
  /** Whether the service reads `batchItemFailures`. One that does not takes any answer for a success. */
  takesReport: boolean;
}

const KAFKA = /^(aws:kafka|SelfManagedKafka)$/;

export function batchOf(event: Untyped, upstream: Upstream): Batch {
  if (Array.isArray(event)) return pipeBatch(event, upstream);
  if (KAFKA.test(event?.eventSource) && event.records) return kafkaBatch(event, upstream);
  if (Array.isArray(event?.Records)) return lambdaBatch(event.Records, upstream);
  throw notABatch();
}

function lambdaBatch(records: Untyped[], upstream: Upstream): Batch {
  const decoded = isDecoded(
    records.map((record) => record?.kinesis?.data),
    upstream,
  );
  const items = records.map((record) => {
    if (typeof record?.body === "string" || (record?.messageId && "body" in record)) return sqsItem(record);
    if (record?.kinesis) return kinesisItem(record, record.kinesis, decoded);
    if (record?.dynamodb) return dynamoDbItem(record);
    if (record?.s3?.object) return s3Item(record);
    throw notABatch();
  });
  return { items, takesReport: !records.some((record) => record.s3) };
}

/** Only a mapping in provisioned mode can take a report, and the event does not say which kind sent it. */
function kafkaBatch(event: Untyped, upstream: Upstream): Batch {
  const records: Untyped[] = Object.values(event.records).flat();
  const decoded = isDecoded(
    records.map(({ value }) => value),
    upstream,
  );
  return { items: records.map((record) => kafkaItem(record, event, decoded)), takesReport: false };
}

/** A pipe sends a bare array. It takes a report for SQS by `messageId`, for streams by `eventID`, and for nothing else. */
function pipeBatch(records: Untyped[], upstream: Upstream): Batch {
  let takesReport = true;
  // An input transformer can decode a record's data too. No middleware does that for a pipe.
  const decoded = isDecoded(
    records.map((record) => record?.data ?? record?.value),
    { ...upstream, isMiddy: false },
  );
  const items = records.map((record, position): BatchItem => {
    const { eventSource, messageId, eventID: itemIdentifier } = record ?? {};
    if (eventSource === "aws:sqs" && messageId && "body" in record) return sqsItem(record);
    if (eventSource === "aws:kinesis" && itemIdentifier && "data" in record) {
      return { ...kinesisItem(record, record, decoded), itemIdentifier };
    }
    if (eventSource === "aws:dynamodb" && itemIdentifier && record.dynamodb) {
      return { ...dynamoDbItem(record), itemIdentifier };
    }
    takesReport = false;
    const isKafka = KAFKA.test(eventSource) && record.topic && "offset" in record;
    return isKafka ? kafkaItem(record, record, decoded) : reshapedItem(record, position);
  });
  return { items, takesReport };
}

function notABatch(): IdempotencyError {
  return new IdempotencyError(
    "invalid_options",
    "`idempotentBatch` takes records of SQS, Kinesis, DynamoDB Streams, Kafka, S3 notifications or EventBridge Pipes. For other events use `idempotent`.",
  );
}
