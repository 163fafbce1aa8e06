import { within } from "../../base/time.ts";
import type { OutboxEvent } from "../../format/outbox-event.ts";

/**
 * Where the outbox sends events. A function gets one event at a time.
 * The event has failed if the function throws, or returns a reply that says so.
 *
 * @example
 * ```ts
 * import type { Sink } from "lambda-idempotency-kit/outbox";
 *
 * const sink: Sink = async (event, signal) => {
 *   const reply = await fetch("https://events.example.com", { method: "POST", body: JSON.stringify(event), signal });
 *   if (!reply.ok) throw new Error(`The receiver answered ${reply.status}.`);
 * };
 * ```
 */
export type Sink = ((event: OutboxEvent, signal: AbortSignal) => unknown) | BatchSink;

/**
 * A sink that takes several events in one call.
 *
 * @example
 * ```ts
 * import type { BatchSink } from "lambda-idempotency-kit/outbox";
 *
 * declare function appendLines(lines: string[], signal: AbortSignal): Promise<void>;
 *
 * const sink: BatchSink = {
 *   maxEvents: 100,
 *   maxBytes: 1_000_000,
 *   async send(entries, signal) {
 *     await appendLines(entries.map(({ json }) => json), signal);
 *     return [];
 *   },
 * };
 * ```
 */
export interface BatchSink {
  /** The most events in one call. */
  maxEvents: number;
  /** The most bytes of `json` in one call. A larger event goes alone. */
  maxBytes: number;
  /** Returns the entries that failed. After a throw each entry is sent alone, to find the one that caused it. */
  send(entries: SinkEntry[], signal: AbortSignal): Promise<SinkFailure[]>;
}

/**
 * One event, as a `BatchSink` is given it.
 *
 * @example
 * ```ts
 * import type { SinkEntry } from "lambda-idempotency-kit/outbox";
 *
 * const toMessage = ({ event, json, deduplicationId }: SinkEntry) => ({ topic: event.type, body: json, deduplicationId });
 * ```
 */
export interface SinkEntry {
  event: OutboxEvent;
  json: string;
  /** The same on every try, and new after a redrive, which a deduplicating sink would otherwise drop. */
  deduplicationId: string;
}

/**
 * An event that a `BatchSink` could not send.
 *
 * @example
 * ```ts
 * import type { SinkEntry, SinkFailure } from "lambda-idempotency-kit/outbox";
 *
 * const throttled = ({ event }: SinkEntry): SinkFailure => ({ id: event.id, reason: "Throttled", isOutage: true });
 * ```
 */
export interface SinkFailure {
  /** The event's id. */
  id: string;
  /** A code or an error's name. It is stored and logged. */
  reason: string;
  /**
   * `true`: any event would have failed, so this brings the event no nearer to being parked. `false`: the event is at
   * fault, however many fail with it. Default: judged by what became of the others.
   */
  isOutage?: boolean;
  /** For `observe`. It is neither stored nor logged. */
  error?: unknown;
}

const FUNCTION_CALLS_AT_ONCE = 10;
const ABOUT_THE_CONTENT =
  /Validation|Invalid(Argument|Parameter|MessageContents)|Malformed|TooLong|TooLarge|^(Range|Zod)Error$/;

export function* batchesFor<Entry extends { json: string }>(sink: Sink, entries: Entry[]): Generator<Entry[]> {
  const { maxEvents, maxBytes } =
    typeof sink === "function" ? { maxEvents: FUNCTION_CALLS_AT_ONCE, maxBytes: Infinity } : sink;
  let batch: Entry[] = [];
  let bytes = 0;
  for (const entry of entries) {
    const size = Buffer.byteLength(entry.json);
    if (batch.length && (batch.length >= maxEvents || bytes + size > maxBytes)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(entry);
    bytes += size;
  }
  if (batch.length) yield batch;
}

/** Never rejects. `timeoutMs` is asked before each call. */
export async function sendBatch(sink: Sink, batch: SinkEntry[], timeoutMs: () => number): Promise<SinkFailure[]> {
  async function sendAlone(entry: SinkEntry): Promise<SinkFailure[]> {
    const { id } = entry.event;
    try {
      if (typeof sink !== "function") return await sendTogether(sink, [entry], timeoutMs());
      return refusalsIn(await within(timeoutMs(), (signal) => sink(entry.event, signal), true), id);
    } catch (error) {
      const reason = reasonOf(error);
      return [{ id, reason, error, isOutage: isAboutTheEvent(reason, statusOf(error)) ? false : undefined }];
    }
  }

  if (typeof sink !== "function" && batch.length > 1) {
    try {
      return await sendTogether(sink, batch, timeoutMs());
    } catch {
      // One event may have spoilt the call for all.
    }
  }
  return (await Promise.all(batch.map(sendAlone))).flat();
}

/** What a reply does not name is marked sent, so one that names anything else is not believed. */
async function sendTogether(sink: BatchSink, entries: SinkEntry[], timeoutMs: number): Promise<SinkFailure[]> {
  const failures = await within(timeoutMs, (signal) => sink.send(entries, signal), true);
  const ids = entries.map(({ event }) => event.id);
  if (Array.isArray(failures) && failures.every((failure) => ids.includes(failure?.id))) return failures;
  return ids.map((id) => ({ id, reason: "invalid_sink_reply" }));
}

/** `fetch` and the SDK's batch calls resolve when the event was refused, and a one-line sink returns what they give. */
function refusalsIn(reply: unknown, id: string): SinkFailure[] {
  const { ok, status, FailedEntryCount, Failed, $metadata } = Object(reply);
  if (ok === false && typeof status === "number") {
    return [{ id, reason: `status ${status}`, isOutage: isAboutTheEvent("", status) ? false : undefined }];
  }
  return $metadata && (FailedEntryCount || Failed?.length) ? [{ id, reason: "entry_failed" }] : [];
}

/** Where axios, ky and got put it. Not where AWS's SDKs do: they have 400 for a throttle too. */
function statusOf(error: unknown): unknown {
  const { status, response } = Object(error);
  return status ?? response?.status ?? response?.statusCode;
}

/** Whether an error's code, or an HTTP status, blames what was sent. */
export function isAboutTheEvent(reason: string, status?: unknown): boolean {
  return ABOUT_THE_CONTENT.test(reason) || [400, 413, 422].includes(status as number);
}

/** Never the message, which may quote an event. */
export function reasonOf(error: unknown): string {
  const { code, name } = (error ?? {}) as { code?: unknown; name?: unknown };
  return `${typeof code === "string" ? code : (name ?? "Error")}`.slice(0, 100);
}
