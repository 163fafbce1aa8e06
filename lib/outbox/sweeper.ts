import { checkNumber } from "../base/checks.ts";
import { invocationOf, type LambdaContext } from "../base/invocation.ts";
import { notify } from "../base/observe.ts";
import { Dispatch } from "./dispatch.ts";
import { type OutboxOptions, outboxSettings } from "./options.ts";
import { type EventTable, type OutboxItem, READ_AT_ONCE } from "./table.ts";

export interface SweeperOptions extends OutboxOptions {
  /** Younger events are left to the publisher. Default: 60. */
  minAgeSeconds?: number;
}

/** What one sweep did, in events. */
export interface Sweep {
  sent: number;
  failed: number;
  parked: number;
}

const PENDING_PER_SHARD = 100;
const MOST_PUT_OFF = 50_000;
/** The count of parked events stops at this many for each shard. */
const PARKED_PER_SHARD = 1000;

/** The handler for a schedule. It sends what is still pending, oldest first, for as long as its invocation lasts. */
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
    async function send(items: OutboxItem[]): Promise<void> {
      for (const fate of (await dispatch.send(items)).values()) sweep[fate === "unsettled" ? "failed" : fate]++;
    }

    /** Takes the ids off the list as it reads them. */
    async function* stillPending(waiting: { id: string }[]): AsyncGenerator<OutboxItem[]> {
      while (waiting.length && !dispatch.shouldStop) {
        const items = await table.read(waiting.splice(0, READ_AT_ONCE).map(({ id }) => id));
        yield items.filter(({ status }) => status === "pending");
      }
    }

    // What an earlier sweep failed waits for the rest. Being the oldest, it could otherwise use up every sweep.
    const putOff: { id: string; retryAtMs: number }[] = [];
    async function sendPutOff(): Promise<void> {
      putOff.sort((one, other) => one.retryAtMs - other.retryAtMs);
      for await (const items of stillPending(putOff)) await send(items);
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
      const due = keys.filter(({ createdAtMs }) => createdAtMs <= startedAtMs - minAgeSeconds * 1000);
      if (!due.length) break;
      for await (const items of stillPending(due)) {
        for (const { pk, retryAtMs } of items) if (retryAtMs) putOff.push({ id: pk, retryAtMs });
        await send(items.filter(({ retryAtMs }) => !retryAtMs));
        // A long outage can leave more to put off than one sweep can read, or hold.
        if (remainingMs() < halfTimeMs || putOff.length >= MOST_PUT_OFF) await sendPutOff();
      }
      if (dispatch.shouldStop) return sweep;
    }
    await sendPutOff();
    if (dispatch.shouldStop) return sweep;

    // What was taken for poison may have been a long outage, or may since have been mended: that needs no operator.
    const from = Math.floor(Math.random() * parked.length);
    const some = await table.read([...parked.slice(from), ...parked.slice(0, from)].slice(0, READ_AT_ONCE));
    await send(some.filter(({ status, retryAtMs = 0 }) => status === "parked" && retryAtMs <= Date.now()));
    return sweep;
  };
}

async function parkedIds(table: EventTable): Promise<string[]> {
  for await (const keys of table.backlog("parked", PARKED_PER_SHARD)) return keys.map(({ id }) => id);
  return [];
}
