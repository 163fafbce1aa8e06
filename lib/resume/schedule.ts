// When a request is tried, and when the resumer only alarms. No I/O.
import { hasSteppedAside, type KeyRecord, stateOf } from "../format/record.ts";
import type { Changes } from "../format/transitions.ts";
import type { OpenKey } from "../store/open-index.ts";

export const MOST_TRIES = 5;
/** It doubles, so that the fifth try comes half an hour after the first. */
const FIRST_BACKOFF_MS = 120_000;

export interface Ages {
  minAgeSeconds: number;
  maxAgeSeconds: number;
}

/** Neither running nor held. A write to a running record would fence its attempt out. */
export function isUnattended(key: OpenKey | KeyRecord): boolean {
  return ["released", "dead_lease"].includes(stateOf(key));
}

/** The index does not show a debt. A held key that has one also has a `resumeAtMs`. */
function mayOwe(key: OpenKey): boolean {
  return stateOf(key) === "owing" || (stateOf(key) === "held" && key.resumeAtMs !== undefined);
}

export function needsOperator(key: OpenKey): boolean {
  return ["held", "failed"].includes(stateOf(key)) || key.resumeStopped !== undefined;
}

/** The longest overdue comes first, so that requests which keep failing cannot hold up the rest. */
export function dueKeys<Key extends OpenKey>(keys: Key[], { minAgeSeconds }: Ages): Key[] {
  const dueAtMs = (key: OpenKey): number => key.resumeAtMs ?? key.createdAtMs + minAgeSeconds * 1000;
  return keys
    .filter((key) => (isUnattended(key) || mayOwe(key)) && !key.resumeStopped && dueAtMs(key) <= Date.now())
    .sort((one, other) => dueAtMs(one) - dueAtMs(other));
}

/** The index lags and holds only part of a record, so the record itself decides. */
export function nextMove(
  record: KeyRecord,
  ages: Ages,
  afterCrash: "rerun" | "hold" | undefined,
): "wait" | "try" | "stepped_aside" | "too_many_tries" | "too_old" {
  const { resumeTries = 0, resumeAtMs = 0, resumeFromMs = record.createdAtMs, history, steps = [] } = record;
  const nowMs = Date.now();
  if (!record.request || record.resumeStopped || !isUnattended(record) || resumeAtMs > nowMs) return "wait";
  // A client that is still retrying can do more than a resumer, which begins nothing.
  if (nowMs - (history.at(-1)?.atMs ?? 0) < ages.minAgeSeconds * 1000) return "wait";
  // Each run would repeat its writes. Only the handler's options can allow that, or an operator, for one try.
  const isHandedBack = record.resumeFromMs !== undefined && !resumeTries;
  if (hasSteppedAside(record) && afterCrash !== "rerun" && !isHandedBack) return "stepped_aside";
  if (resumeTries >= MOST_TRIES) return "too_many_tries";
  if (nowMs - resumeFromMs > ages.maxAgeSeconds * 1000) return "too_old";
  // Until a call has settled, "not-done" decides nothing. The last try is kept for when it does.
  const isUnsettled = steps.some((step) => step.status === "open" && step.deadlineMs + step.settleMs > nowMs);
  return isUnsettled && resumeTries === MOST_TRIES - 1 ? "wait" : "try";
}

/** Written before the try, so that a request which kills its resumer backs off too. */
export function tried({ resumeTries = 0 }: KeyRecord): Changes {
  return { resumeTries: resumeTries + 1, resumeAtMs: Date.now() + FIRST_BACKOFF_MS * 2 ** resumeTries };
}
