import { within } from "../../base/time.ts";
import type { OutboxEvent } from "../../format/outbox-event.ts";

/** A function gets one event at a time. The event is sent if it returns, and failed if it throws. */
export type Sink = ((event: OutboxEvent, signal: AbortSignal) => unknown) | BatchSink;

export interface BatchSink {
  /** The most events in one call. */
  maxEvents: number;
  /** The most bytes of `json` in one call. A larger event goes alone. */
  maxBytes: number;
  /** Returns the entries that failed. After a throw each entry is sent alone, to find the one that caused it. */
  send(entries: SinkEntry[], signal: AbortSignal): Promise<SinkFailure[]>;
}

export interface SinkEntry {
  event: OutboxEvent;
  json: string;
  /** The same on every try, and new after a redrive, which a deduplicating sink would otherwise drop. */
  deduplicationId: string;
}

export interface SinkFailure {
  /** The event's id. */
  id: string;
  /** A code or an error's name. It is stored and logged. */
  reason: string;
  /** Any event would have failed, so this brings the event no nearer to being parked. */
  isOutage?: boolean;
}

const FUNCTION_CALLS_AT_ONCE = 10;

export function* batchesFor(sink: Sink, entries: SinkEntry[]): Generator<SinkEntry[]> {
  const { maxEvents, maxBytes } =
    typeof sink === "function" ? { maxEvents: FUNCTION_CALLS_AT_ONCE, maxBytes: Infinity } : sink;
  let batch: SinkEntry[] = [];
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
    try {
      if (typeof sink !== "function") return await sendTogether(sink, [entry], timeoutMs());
      await within(timeoutMs(), (signal) => sink(entry.event, signal), true);
      return [];
    } catch (error) {
      return [{ id: entry.event.id, reason: reasonOf(error) }];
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

/** Never the message, which may quote an event. */
export function reasonOf(error: unknown): string {
  const { code, name } = (error ?? {}) as { code?: unknown; name?: unknown };
  return `${typeof code === "string" ? code : (name ?? "Error")}`.slice(0, 100);
}
