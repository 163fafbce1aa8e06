import { type KeyRecord, stateOf } from "./record.ts";
import type { Changes } from "./transitions.ts";

/** The sparse index of keys that may need a resumer or an operator: partition key `openShard`, sort key `createdAtMs`. */
export const OPEN_INDEX = "open";
/** The first digit of a record's `generation`. A partition of the index takes 1,000 writes a second. */
export const OPEN_SHARDS = "0123456789abcdef";
/** Enough to tell what is due and what is stuck without reading any record. A step's writes change none of them. */
export const OPEN_INDEX_ATTRIBUTES = [
  "operation",
  "status",
  "afterCrash",
  "leaseEndsAtMs",
  "resumeAtMs",
  "resumeStopped",
] as const;

/** What a resumer writes to its log for CloudWatch, and `store.resume` alarms on. The variable holds the dimension's value. */
export const RESUMER_METRICS = {
  variable: "IDEMPOTENCY_RESUMER",
  namespace: "Idempotency",
  dimension: "resumer",
  age: "OldestOpenKeyAge",
  stuck: "StuckKeys",
} as const;

/** Why a resumer stopped: the message's call was never made, and only its sender can have it made. */
export const NOT_BEGUN = "not_begun";
/** Stripe forgets a key after 24 hours. */
export const MAX_AGE_SECONDS = 82_800;

/** What a resumer will do for a record. One that is `waiting` needs nobody else; `held` and `stopped` need an operator. */
export function resumption(record: KeyRecord): "none" | "held" | "stopped" | "waiting" {
  const state = stateOf(record);
  if (!record.request || state === "completed" || state === "failed" || state === "expired") return "none";
  if (state === "held") return "held";
  return record.resumeStopped ? "stopped" : "waiting";
}

/** Gives a request back to the resumers, with all its tries and its whole `maxAgeSeconds`. */
export function resumeAgain(): Changes {
  return { resumeTries: undefined, resumeAtMs: undefined, resumeStopped: undefined, resumeFromMs: Date.now() };
}
