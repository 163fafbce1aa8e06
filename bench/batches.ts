import { randomUUID } from "node:crypto";
import { BatchProcessor, EventType, processPartialResponse } from "@aws-lambda-powertools/batch";
import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { DynamoDBPersistenceLayer } from "@aws-lambda-powertools/idempotency/dynamodb";
import { PutItemCommand } from "@aws-sdk/client-dynamodb";
import { marshall } from "@aws-sdk/util-dynamodb";
import type { Context, SQSBatchResponse, SQSEvent, SQSRecord } from "aws-lambda";
import { idempotentBatch } from "lambda-idempotency-kit";
import { awsSdk } from "lambda-idempotency-kit/capture";
import { lambdaContext } from "lambda-idempotency-kit/testing";
import type { Bed } from "./bed.ts";
import { orderBody } from "./contenders.ts";
import { interleaved, printTable, ratios, summary } from "./rounds.ts";

type Consumer = (event: SQSEvent, context: Context) => Promise<SQSBatchResponse>;

/** Powertools runs a whole batch at once by default, and the kit one record at a time, so each way is measured for both. */
const CASES = [
  { size: 10, atOnce: 1, delayMs: 25 },
  { size: 100, atOnce: 1, delayMs: 25 },
  // With all records in flight, a shorter delay would time the emulator's CPU instead of the calls.
  { size: 10, atOnce: 10, delayMs: 250 },
  { size: 100, atOnce: 100, delayMs: 1000 },
];

/** Each stores one order for each message. */
function consumers(
  { client, tables }: Bed,
  atOnce: number,
): Record<"powertools" | "unchanged" | "captured" | "staged", Consumer> {
  const orderIn = ({ body }: SQSRecord): Record<string, unknown> => ({ id: randomUUID(), ...JSON.parse(body) });
  async function store(record: SQSRecord): Promise<void> {
    await client.send(new PutItemCommand({ TableName: tables.orders, Item: marshall(orderIn(record)) }));
  }

  const config = new IdempotencyConfig({ eventKeyJmesPath: "messageId", payloadValidationJmesPath: "body" });
  const persistenceStore = new DynamoDBPersistenceLayer({ tableName: tables.powertools, awsSdkV3Client: client });
  const storeOnce = makeIdempotent(store, { persistenceStore, config });
  const processor = new BatchProcessor(EventType.SQS);
  const options = { client, table: tables.keys, operation: "orders.store", concurrency: atOnce };
  return {
    powertools(event, context) {
      config.registerLambdaContext(context);
      return processPartialResponse(event, storeOnce, processor, { context, processInParallel: atOnce > 1 });
    },
    unchanged: idempotentBatch(store, options),
    captured: idempotentBatch(store, { ...options, capture: awsSdk() }),
    staged: idempotentBatch(
      (record, { idempotency: once }) => once.put({ TableName: tables.orders, Item: orderIn(record) }),
      options,
    ),
  };
}

async function timeBatch(consume: Consumer, size: number): Promise<number> {
  const message = (): SQSRecord => ({ messageId: randomUUID() as string, body: orderBody() }) as SQSRecord;
  const event = { Records: Array.from({ length: size }, message) };
  const startedAt = performance.now();
  const { batchItemFailures } = await consume(event, { ...lambdaContext(), getRemainingTimeInMillis: () => 900_000 });
  if (batchItemFailures.length) throw new Error(`${batchItemFailures.length} new messages failed.`);
  return performance.now() - startedAt;
}

export async function batches(bed: Bed): Promise<void> {
  for (const consume of Object.values(consumers(bed, 10))) await timeBatch(consume, 200);
  const rows: (string | number)[][] = [];
  for (const { size, atOnce, delayMs } of CASES) {
    const handlers = consumers(bed, atOnce);
    bed.delayMs = delayMs;
    const { powertools, unchanged, captured, staged } = await interleaved(
      ["powertools", "unchanged", "captured", "staged"],
      3,
      (name) => timeBatch(handlers[name], size),
    );
    const against = [unchanged, captured, staged].map((ours) => summary(ratios(ours, powertools), 2));
    rows.push([size, atOnce, delayMs, summary(powertools), ...against]);
  }
  bed.delayMs = 0;
  printTable(
    "An SQS batch, against Powertools",
    [
      "messages",
      "at once",
      "ms added to each call",
      "Powertools (ms)",
      "the same handler",
      "under capture",
      "its write staged",
    ],
    rows,
  );
}
