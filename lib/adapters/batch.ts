import type { Context, SQSBatchResponse, SQSRecord } from "aws-lambda";
import { checkNumber } from "../base/checks.ts";
import { notify } from "../base/observe.ts";
import type { Idempotency } from "../engine/handler-api.ts";
import type { IdempotencyOptions } from "../engine/options.ts";
import type { Outcome } from "../engine/outcome.ts";
import { runOnce } from "../engine/run.ts";
import { type BatchItem, type BatchRecord, batchItem, notABatch } from "../sources/messages/batch-record.ts";
import { messageSource } from "../sources/messages/source.ts";
import { withIdempotency } from "./context.ts";
import { invocationUnderMiddy } from "./middy/timeout.ts";
import { adapterSettings } from "./settings.ts";

/** The callbacks that take an event are given one record. */
export interface BatchOptions<Item = SQSRecord, Input = unknown> extends IdempotencyOptions<Item, Input> {
  /** How many SQS messages, or FIFO groups, run at once. A stream's records never do. Default: 1. */
  concurrency?: number;
  /** Told why a record is reported as failed. Default: its id and the error go to the console. */
  onError?: (error: unknown, record: Item) => unknown;
}

/** No record starts in the last tenth of the invocation, up to this long, so that the report gets out. */
const REPORT_MS = 2000;

/**
 * A handler for SQS, Kinesis or DynamoDB Streams that gives each record a key of its own.
 * The mapping needs `ReportBatchItemFailures`: without it Lambda drops the records that are reported as failed.
 */
export function idempotentBatch<Item extends BatchRecord = SQSRecord, Input = unknown>(
  recordHandler: (record: Item, context: Context & { idempotency: Idempotency<NoInfer<Input>> }) => unknown,
  options: BatchOptions<Item, Input> = {},
): (event: { Records: Item[] }, context: Context, ...rest: unknown[]) => Promise<SQSBatchResponse> {
  const settings = adapterSettings(options);
  const { concurrency = 1, onError } = options;
  checkNumber("concurrency", concurrency, 1);

  return async (event, context, ...rest) => {
    if (!Array.isArray(event?.Records)) throw notABatch();
    const items = event.Records.map(batchItem);
    const invocation = invocationUnderMiddy(context, rest[0]);
    const reportMs = Math.min(REPORT_MS, invocation.remainingMs() / 10);
    const runs: Promise<Outcome>[] = [];
    const done = new Set<BatchItem>();

    function run({ record, message }: BatchItem): Promise<Outcome> {
      const outcome = runOnce({ settings, source: messageSource(record, message), invocation }, async (idempotency) => {
        // Nobody reads a record's result, so none is stored.
        await recordHandler(record as Item, withIdempotency(context, idempotency as Idempotency<Input>));
      });
      runs.push(outcome);
      return outcome;
    }

    async function runLane(lane: BatchItem[]): Promise<void> {
      for (const item of lane) {
        if (invocation.hasTimedOut() || invocation.remainingMs() < reportMs) return;
        let outcome = await run(item);
        if (concurrency > 1 && outcome.kind === "refused" && outcome.refusal.code === "request_in_progress") {
          // What holds the key may be this event's twin, in another lane.
          await Promise.all(runs);
          outcome = await run(item);
        }
        if (outcome.kind === "refused") return report(outcome.refusal, item);
        if (outcome.kind === "thrown") return report(outcome.error, item);
        done.add(item);
      }
    }

    function report(error: unknown, { record, itemIdentifier }: BatchItem): void {
      if (onError) notify(() => onError(error, record as Item), undefined);
      else console.error(`Record ${JSON.stringify(itemIdentifier)} failed.`, (error as Error)?.stack ?? error);
    }

    const lanes = lanesOf(items);
    await Promise.all(
      Array.from({ length: Math.min(concurrency, lanes.length) }, async () => {
        for (let lane = lanes.shift(); lane; lane = lanes.shift()) await runLane(lane);
      }),
    );
    return {
      batchItemFailures: items.filter((item) => !done.has(item)).map(({ itemIdentifier }) => ({ itemIdentifier })),
    };
  };
}

function lanesOf(items: BatchItem[]): BatchItem[][] {
  const lanes = new Map<BatchItem["lane"], BatchItem[]>();
  for (const item of items) {
    if (!lanes.has(item.lane)) lanes.set(item.lane, []);
    lanes.get(item.lane)?.push(item);
  }
  return [...lanes.values()];
}
