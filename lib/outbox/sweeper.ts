import { checkNumber } from "../base/checks.ts";
import { invocationOf, type LambdaContext } from "../base/invocation.ts";
import { notify } from "../base/observe.ts";
import { Dispatch } from "./dispatch.ts";
import { type OutboxOptions, outboxSettings } from "./options.ts";
import type { EventTable, OutboxItem } from "./table.ts";

/**
 * The options of `outboxSweeper`. Give it the publisher's sink.
 *
 * @example
 * ```ts
 * import { eventBridgeSink, type SweeperOptions } from "lambda-idempotency-kit/outbox";
 *
 * const options: SweeperOptions = { sink: eventBridgeSink({ eventBusName: "shop" }), minAgeSeconds: 120 };
 * ```
 */
export interface SweeperOptions extends OutboxOptions {
  /** Younger events are left to the publisher. Default: 60. */
  minAgeSeconds?: number;
}

/**
 * What one sweep did, in events.
 *
 * @example
 * ```ts
 * import type { Sweep } from "lambda-idempotency-kit/outbox";
 *
 * const wentWell = ({ failed, parked }: Sweep) => failed + parked === 0;
 * ```
 */
export interface Sweep {
  sent: number;
  failed: number;
  parked: number;
}

const PENDING_PER_SHARD = 100;
const MOST_PUT_OFF = 50_000;
/** The count of parked events stops at this many for each shard. */
const PARKED_PER_SHARD = 1000;

/**
 * The handler for a schedule. It sends what is still pending, oldest first, for as long as its invocation lasts.
 *
 * @example
 * ```ts
 * import { eventBridgeSink, outboxSweeper } from "lambda-idempotency-kit/outbox";
 *
 * export const handler = outboxSweeper({ sink: eventBridgeSink({ eventBusName: "shop" }) });
 * ```
 */
export function outboxSweeper(options: SweeperOptions): (event?: unknown, context?: LambdaContext) => Promise<Sweep> {
  const settings = outboxSettings(options);
  const { minAgeSeconds = 60 } = options;
  checkNumber("minAgeSeconds", minAgeSeconds, 0);

  return async (_event, context) => {
    const startedAtMs = Date.now();
    const { remainingMs } = invocationOf(context);
    const halfTimeMs = remainingMs() / 2;
    const dispatch = new Dispatch(settings, context, startedAtMs);
    const { table } = dispatch;
    const sweep: Sweep = { sent: 0, failed: 0, parked: 0 };
    /** Reads some of the ids, and takes them off the list. A function of its own, so that no item outlives its send. */
    async function sendNext(ids: string[], isDue: (item: OutboxItem) => boolean): Promise<void> {
      const fates = await dispatch.send((await table.readNext(ids)).filter(isDue));
      for (const fate of fates.values()) sweep[fate === "unsettled" ? "failed" : fate]++;
    }

    // What an earlier sweep failed waits for the rest. Being the oldest, it could otherwise use up every sweep.
    const putOff: { id: string; retryAtMs: number }[] = [];
    function isNotPutOff({ pk, status, retryAtMs }: OutboxItem): boolean {
      if (status === "pending" && retryAtMs) putOff.push({ id: pk, retryAtMs });
      return status === "pending" && !retryAtMs;
    }
    async function sendPutOff(): Promise<void> {
      const inTurn = putOff.splice(0).sort((one, other) => one.retryAtMs - other.retryAtMs);
      const ids = inTurn.map(({ id }) => id);
      while (ids.length && !dispatch.shouldStop) await sendNext(ids, ({ status }) => status === "pending");
    }

    const parked = await parkedIds(table);
    let isFirstRound = true;
    for await (const keys of table.backlog("pending", PENDING_PER_SHARD)) {
      if (isFirstRound) {
        // Before any send, so that the alarm is fed even by a sweep that dies.
        const ageMs = Math.max(0, startedAtMs - (keys[0]?.createdAtMs ?? startedAtMs));
        notify(settings.observe, { type: "outbox_backlog", ageMs, parked: parked.length });
        isFirstRound = false;
      }
      // The emitter's clock may be ahead of ours, so 0 must not be compared with it.
      const due = keys.filter(({ createdAtMs }) => !minAgeSeconds || createdAtMs <= startedAtMs - minAgeSeconds * 1000);
      if (!due.length) break;
      const ids = due.map(({ id }) => id);
      while (ids.length && !dispatch.shouldStop) {
        await sendNext(ids, isNotPutOff);
        // A long outage can leave more to put off than one sweep can read, or hold.
        if (remainingMs() < halfTimeMs || putOff.length >= MOST_PUT_OFF) await sendPutOff();
      }
      if (dispatch.shouldStop) return sweep;
    }
    await sendPutOff();

    // What was taken for poison may have been a long outage, or may since have been mended: that needs no operator.
    const from = Math.floor(Math.random() * parked.length);
    const ids = [...parked.slice(from), ...parked.slice(0, from)];
    for (let isMended = true; isMended && ids.length && !dispatch.shouldStop; ) {
      const sentBefore = sweep.sent;
      await sendNext(ids, ({ status, retryAtMs = 0 }) => status === "parked" && retryAtMs <= Date.now());
      isMended = sweep.sent > sentBefore;
    }
    return sweep;
  };
}

async function parkedIds(table: EventTable): Promise<string[]> {
  for await (const keys of table.backlog("parked", PARKED_PER_SHARD)) return keys.map(({ id }) => id);
  return [];
}
