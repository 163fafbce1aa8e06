import { type Invocation, invocationOf, type LambdaContext } from "../base/invocation.ts";
import { notify, type OutboxObservation } from "../base/observe.ts";
import { startSpan, traceContext } from "../base/trace.ts";
import { EVENT_FORMAT, type OutboxEvent } from "../format/outbox-event.ts";
import type { OutboxSettings } from "./options.ts";
import { batchesFor, reasonOf, type SinkEntry, type SinkFailure, sendBatch } from "./sinks/sink.ts";
import { EventTable, type OutboxItem } from "./table.ts";

/** Kept back from the invocation, for writing down what happened. */
const SETTLE_MS = 1000;
/** So many failures without one success are taken for an outage, whatever the sink says. */
const OUTAGE_FROM_FAILURES = 10;
/** A parked event waits as long again as it has lived, within these bounds. */
const PARKED_WAIT_MS = { least: 300_000, most: 3_600_000 };

interface Outgoing extends SinkEntry {
  item: OutboxItem;
}

/** `unsettled`: it is still as it was in the table, since time ran out or DynamoDB failed. */
export type Fate = "sent" | "failed" | "parked" | "unsettled";

/** One invocation of the publisher or the sweeper: sends events, and writes down what became of each. */
export class Dispatch {
  readonly table: EventTable;
  readonly #settings: OutboxSettings;
  readonly #invocation: Invocation;
  readonly #sweptAtMs: number | undefined;
  #accepted = 0;
  #failed = 0;
  #failedByOutage = 0;

  /** `sweptAtMs` is when the sweep began. The publisher has none. */
  constructor(settings: OutboxSettings, context: LambdaContext | undefined, sweptAtMs?: number) {
    this.table = new EventTable(settings);
    this.#settings = settings;
    this.#invocation = invocationOf(context);
    this.#sweptAtMs = sweptAtMs;
  }

  /** Time is up, or the sink has said again and again that it is down. */
  get shouldStop(): boolean {
    return this.#sendingMs <= 0 || (!this.#accepted && this.#failedByOutage >= OUTAGE_FROM_FAILURES);
  }

  get #sendingMs(): number {
    return this.#invocation.remainingMs() - SETTLE_MS;
  }

  /** By event id. Never rejects. */
  async send(items: OutboxItem[]): Promise<Map<string, Fate>> {
    const fates = new Map(items.map(({ pk }): [string, Fate] => [pk, "unsettled"]));
    const settling: Promise<unknown>[] = [];
    const settle = (item: OutboxItem, event: OutboxEvent | undefined, fate: Promise<Fate>): void => {
      const failed = (error: unknown): void => this.#report("event_failed", item, event, `table: ${reasonOf(error)}`);
      settling.push(fate.then((settled) => fates.set(item.pk, settled), failed));
    };

    const readable: Outgoing[] = [];
    for (const item of items) {
      const entry = outgoing(item);
      if (typeof entry === "string") settle(item, undefined, this.#park(item, undefined, entry));
      else readable.push(entry);
    }

    const failures: [Outgoing, SinkFailure][] = [];
    for (const batch of batchesFor(this.#settings.sink, readable.sort(byTurn))) {
      if (this.shouldStop) break;
      for (const [entry, failure] of await this.#call(batch as Outgoing[])) {
        if (failure) failures.push([entry, failure]);
        else settle(entry.item, entry.event, this.#markSent(entry));
      }
    }
    // Only now, since what became of the others tells a poison event from an outage.
    for (const [entry, failure] of failures) settle(entry.item, entry.event, this.#markFailed(entry, failure));
    await Promise.all(settling);
    return fates;
  }

  async #call(batch: Outgoing[]): Promise<[Outgoing, SinkFailure | undefined][]> {
    const { sink, tracer, timeoutMs } = this.#settings;
    const spans = batch.map(({ event: { id, type, traceparent, tracestate } }) =>
      startSpan(tracer, `publish ${type}`, traceContext(traceparent, tracestate), { "cloudevents.event_id": id }),
    );
    const entries = batch.map(({ item: _item, ...entry }) => entry);
    const failures = await sendBatch(sink, entries, () => Math.max(1, Math.min(timeoutMs, this.#sendingMs)));
    return batch.map((entry, at) => {
      const failure = failures.find(({ id }) => id === entry.item.pk);
      spans[at]?.end(failure !== undefined);
      if (failure) this.#failed++;
      else this.#accepted++;
      if (failure?.isOutage) this.#failedByOutage++;
      return [entry, failure];
    });
  }

  async #markSent({ item, event }: Outgoing): Promise<Fate> {
    await this.table.markSent(item.pk, this.#settings.keepSentSeconds);
    this.#report("event_sent", item, event);
    return "sent";
  }

  async #markFailed({ item, event }: Outgoing, failure: SinkFailure): Promise<Fate> {
    const reason = `${failure.reason}`.slice(0, 200);
    const isOutage = failure.isOutage || (!this.#accepted && this.#failed >= OUTAGE_FROM_FAILURES);
    // The publisher counts a failure during an outage too, so as to let go of the stream.
    const failures = (item.failures ?? 0) + (isOutage && this.#sweptAtMs ? 0 : 1);
    if (item.status === "parked" || (!isOutage && failures >= this.#settings.maxFailures)) {
      return this.#park(item, event, reason);
    }
    await this.table.markFailed(item, { failures, reason, retryAtMs: this.#sweptAtMs });
    this.#report("event_failed", item, event, reason);
    return "failed";
  }

  async #park(item: OutboxItem, event: OutboxEvent | undefined, reason: string): Promise<Fate> {
    const waitMs = Math.min(Math.max(Date.now() - item.createdAtMs, PARKED_WAIT_MS.least), PARKED_WAIT_MS.most);
    const failures = (item.failures ?? 0) + 1;
    const isParked = await this.table.markFailed(item, {
      failures,
      reason,
      retryAtMs: Date.now() + waitMs,
      parks: true,
    });
    this.#report(isParked && item.status === "pending" ? "event_parked" : "event_failed", item, event, reason);
    return isParked ? "parked" : "failed";
  }

  #report(type: OutboxObservation["type"], item: OutboxItem, event: OutboxEvent | undefined, reason?: string): void {
    const about = { eventId: item.pk, eventType: event?.type, tenant: event?.tenant };
    notify(this.#settings.observe, { type, ...about, ageMs: Date.now() - item.createdAtMs, reason });
  }
}

/** Or else why it cannot be sent. */
function outgoing(item: OutboxItem): Outgoing | string {
  if (item.format !== EVENT_FORMAT) return "unsupported_event_format";
  try {
    const event: OutboxEvent = JSON.parse(item.event);
    if (event.id !== item.pk) return "unreadable_event";
    return { item, event, json: item.event, deduplicationId: `${item.pk}-${item.redrives ?? 0}` };
  } catch {
    return "unreadable_event";
  }
}

/** Time may run out, so what a sweep tried last goes last. Otherwise a subject's events go in their order. */
function byTurn(one: Outgoing, other: Outgoing): number {
  const [first, second] = [one.event.sequence, other.event.sequence];
  return (one.item.retryAtMs ?? 0) - (other.item.retryAtMs ?? 0) || Number(first > second) - Number(first < second);
}
