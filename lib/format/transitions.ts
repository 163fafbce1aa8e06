import { randomUUID } from "node:crypto";
import type { Scope } from "../base/key.ts";
import { type HistoryEntry, type KeyRecord, RECORD_FORMAT, type StepRecord } from "./record.ts";

/** Attributes to set. One that is `undefined` is removed. */
export type Changes = Partial<KeyRecord>;

export interface Lease {
  endsAtMs: number;
  ttlSeconds: number;
  requestId: string | undefined;
  afterCrash: KeyRecord["afterCrash"];
}

const HISTORY_LENGTH = 20;
export const MOST_EVENTS_KEPT = 200;

export function reserved(
  scope: Scope,
  hashes: Pick<KeyRecord, "pk" | "fingerprint" | "requestHash" | "marks">,
  lease: Lease,
): KeyRecord {
  const atMs = Date.now();
  return {
    pk: hashes.pk,
    ...scope,
    marks: hashes.marks,
    fingerprint: hashes.fingerprint,
    requestHash: hashes.requestHash,
    afterCrash: lease.afterCrash,
    format: RECORD_FORMAT,
    status: "processing",
    fence: randomUUID(),
    generation: randomUUID(),
    attempt: 1,
    leaseEndsAtMs: lease.endsAtMs,
    createdAtMs: atMs,
    expiresAt: lease.afterCrash ? undefined : expiry(lease.ttlSeconds, lease.endsAtMs),
    ttlSeconds: lease.ttlSeconds > 86_400 ? lease.ttlSeconds : undefined,
    history: [{ atMs, attempt: 1, event: "reserved", note: lease.requestId }],
  };
}

export function takenOver(record: KeyRecord, lease: Lease): Changes {
  const attempt = record.attempt + 1;
  return {
    status: "processing",
    attempt,
    afterCrash: lease.afterCrash,
    leaseEndsAtMs: lease.endsAtMs,
    expiresAt: record.steps || lease.afterCrash ? undefined : expiry(lease.ttlSeconds, lease.endsAtMs),
    history: remember({ ...record, attempt }, "taken_over", lease.requestId),
  };
}

export function released(record: KeyRecord, reason: string, ttlSeconds: number): Changes {
  return {
    status: "failed",
    expiresAt: record.steps ? undefined : (record.expiresAt ?? expiry(ttlSeconds, 0)),
    history: remember(record, "released", reason),
  };
}

/** Under `afterCrash: "hold"`, a lease that has ended is a held key. */
export function held(record: KeyRecord, reason: string): Changes {
  return { leaseEndsAtMs: Date.now(), history: remember(record, "held", reason) };
}

/** From here on the handler's effects are its own, and only a hold keeps a crash from repeating them. */
export function steppedAside(record: KeyRecord, holds: boolean): Changes {
  return {
    steppedAside: true,
    history: remember(record, "stepped_aside"),
    ...(holds && { afterCrash: "hold", expiresAt: undefined }),
  };
}

/** Forgetting a step would let its call be made again, so the record stops expiring. */
export function withStep(record: KeyRecord, step: StepRecord): Changes {
  return {
    steps: [...(record.steps ?? []).filter(({ name }) => name !== step.name), step],
    expiresAt: undefined,
    history: remember(record, step.status === "open" ? "step_opened" : "step_done", step.name),
  };
}

export function withEvents(record: KeyRecord, eventIds: string[]): Changes | undefined {
  return eventIds.length ? { events: [...(record.events ?? []), ...eventIds].slice(-MOST_EVENTS_KEPT) } : undefined;
}

export function completed(record: KeyRecord, ttlSeconds: number): Changes & { expiresAt: number } {
  return {
    status: "completed",
    request: undefined,
    expiresAt: expiry(ttlSeconds, record.leaseEndsAtMs),
    history: remember(record, "completed"),
  };
}

export function remember(record: KeyRecord, event: HistoryEntry["event"], note?: string): HistoryEntry[] {
  return [...record.history, { atMs: Date.now(), attempt: record.attempt, event, note }].slice(-HISTORY_LENGTH);
}

function expiry(ttlSeconds: number, leaseEndsAtMs: number): number {
  return Math.ceil(Math.max(Date.now() / 1000 + ttlSeconds, leaseEndsAtMs / 1000));
}
