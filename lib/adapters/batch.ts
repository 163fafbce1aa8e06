import type { Context, SQSBatchResponse, SQSRecord } from "aws-lambda";
import { checkChoice, checkNumber } from "../base/checks.ts";
import { notify } from "../base/observe.ts";
import { marksInAdvance } from "../engine/habits.ts";
import type { Idempotency } from "../engine/handler-api.ts";
import { type IdempotencyOptions, warnOnce } from "../engine/options.ts";
import { runOnce } from "../engine/protocol.ts";
import { batchOf } from "../sources/messages/batch-event.ts";
import { type BatchItem, recordSource } from "../sources/messages/batch-record.ts";
import { nameConsumer } from "./batch/naming.ts";
import { outOfTime, runRecords } from "./batch/records.ts";
import { withIdempotency } from "./context.ts";
import { invocationUnderMiddy } from "./middy/timeout.ts";
import { type Link, linked, storing } from "./resumable.ts";
import { adapterSettings } from "./settings.ts";

/**
 * The options of `idempotentBatch`. The callbacks that take an event are given one record.
 *
 * @example
 * ```ts
 * import type { BatchOptions } from "lambda-idempotency-kit";
 *
 * const options: BatchOptions = { operation: "orders.ship", concurrency: 5, ttlSeconds: 14 * 86_400 };
 * ```
 */
export interface BatchOptions<Item = SQSRecord, Input = unknown> extends IdempotencyOptions<Item, Input> {
  /** How many SQS messages, FIFO groups, Kafka partitions or S3 records run at once. A shard's never do. Default: 1. */
  concurrency?: number;
  /** Whether a middleware has decoded Kinesis data or Kafka values from base64. Default: worked out from each batch. */
  decoded?: boolean;
  /** Told why a record failed. Default: its id and the error go to the console. */
  onError?: (error: unknown, record: Item) => unknown;
}

/** Takes a pipe's array, Kafka's `records`, or `Records`. Middy infers the event from the last. */
interface BatchHandler<Item> {
  (
    event: Item[] | { records: Record<string, Item[]> },
    context: Context,
    ...rest: unknown[]
  ): Promise<SQSBatchResponse>;
  (event: { Records: Item[] }, context: Context, ...rest: unknown[]): Promise<SQSBatchResponse>;
}

const GUESSED = "A batch's data may be base64, or text that a middleware has decoded. Set `decoded` to true or false.";

/**
 * A handler for SQS, Kinesis, DynamoDB Streams, Kafka, S3 or EventBridge Pipes that gives each record a key of its own.
 * A mapping for the first three needs `ReportBatchItemFailures`: without it Lambda drops the records that failed.
 * For Kafka and S3 a failure is thrown, and the records that committed are skipped when the batch comes again.
 *
 * @example
 * ```ts
 * import { idempotentBatch } from "lambda-idempotency-kit";
 *
 * export const handler = idempotentBatch(async (_record, { idempotency: once }) => {
 *   once.put({ TableName: "Inbox", Item: { id: once.id("message"), content: once.input } });
 * });
 * ```
 */
export function idempotentBatch<Item extends object = SQSRecord, Input = unknown>(
  recordHandler: (record: Item, context: Context & { idempotency: Idempotency<NoInfer<Input>> }) => unknown,
  options: BatchOptions<Item, Input> = {},
): BatchHandler<Item> {
  const { concurrency = 1, decoded, onError } = options;
  const settings = adapterSettings(options, ["concurrency", "decoded", "onError", "resumable"]);
  checkNumber("concurrency", concurrency, 1);
  checkChoice("decoded", decoded, [true, false]);
  const nameOf = nameConsumer(recordHandler);
  const onGuess = (): void => warnOnce(settings, GUESSED);

  function onFailure(error: unknown, { record, itemIdentifier }: BatchItem): void {
    if (onError) notify(() => onError(error, record as Item), undefined);
    else console.error(`Record ${JSON.stringify(itemIdentifier)} failed.`, (error as Error)?.stack ?? error);
  }

  // Nobody reads a record's result, so none is stored.
  const call: Link["call"] = async (record, context) => void (await recordHandler(record, context));

  return linked({ settings, call, isBatch: true }, async (event: unknown, context: Context, ...rest: unknown[]) => {
    const isMiddy = Object.hasOwn(rest[0] ?? {}, "signal");
    const { items, takesReport } = batchOf(event, { decoded, isMiddy, onGuess });
    const invocation = invocationUnderMiddy(context, rest[0]);
    const { name, hasSiblings } = nameOf();
    // A record of another handler's is refused where there surely are two, and otherwise only warned of.
    const handlerName = hasSiblings || settings.key ? name : undefined;
    const doubtedName = handlerName ? undefined : name;

    const { unfinished, errors } = await runRecords(items, {
      concurrency,
      invocation,
      // A key that is reserved early cannot be marked in the same call, so it saves nothing for a handler with effects.
      reservesEarly: () => settings.afterCrash !== "hold" && !marksInAdvance(settings),
      onFailure,
      attempt(item, message, { isEarly, awaitTurn, onHandled }) {
        const source = recordSource(item, message, settings, doubtedName);
        const hooks = { ...storing(source, settings), beforeRun: awaitTurn };
        const arrival = { settings, source, hooks, invocation, handlerName, isReservedEarly: isEarly };
        return runOnce(arrival, async (idempotency) => {
          await call(item.record, withIdempotency(context, idempotency));
          onHandled();
        });
      },
    });

    if (unfinished.length && !takesReport) throw errors.length ? errors[0] : outOfTime();
    const failedIds = new Set(unfinished.map(({ itemIdentifier }) => itemIdentifier));
    return { batchItemFailures: [...failedIds].map((itemIdentifier) => ({ itemIdentifier })) };
  });
}
