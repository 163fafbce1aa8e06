// Why a run is thrown away, and whether this invocation makes another.
import { setTimeout as sleep } from "node:timers/promises";
import { errorName } from "../base/errors.ts";
import type { Attempt } from "../engine/attempt.ts";
import type { Failure } from "../engine/attempt-view.ts";
import { canRerun, LEAST_TIME_FOR_A_RUN_MS } from "../engine/ending.ts";
import { dataChanged, type Outcome, thrown } from "../engine/outcome.ts";
import type { NotWritten } from "../store/key-table.ts";

/** Bounds the runs where the invocation has no deadline. Each lost race is another request's success. */
export const MOST_RUNS = 100;
const LONGEST_PAUSE_MS = 1000;

/** Why the next run of an invocation steps aside before it starts. */
const uncapturable = new WeakMap<Attempt["ownership"], string>();

export function whyUncapturable({ ownership }: Attempt): string | undefined {
  return uncapturable.get(ownership);
}

/** `from` is the position of the first captured write in the transaction. */
export function isLostRace(written: NotWritten, from = 0): boolean {
  if (written.kind === "condition-failed") return written.failed.some(({ position }) => position >= from);
  return written.kind === "unavailable" && written.why === "conflict";
}

export function lostRace(attempt: Attempt): Failure {
  async function rerun(): Promise<boolean> {
    // Money may have moved, and a second run could come to another decision about it.
    if (attempt.ownership.record.steps) attempt.report("conflict_after_step");
    if (attempt.ownership.record.steps || !canRerun(attempt, MOST_RUNS)) return false;
    // Random, so that rivals do not meet again. It widens with each loss, since a loss shows a crowd.
    const spareMs = (attempt.request.invocation.remainingMs() - LEAST_TIME_FOR_A_RUN_MS) / 2;
    return sleep(Math.random() * Math.min(20 * 2 ** attempt.runs, LONGEST_PAUSE_MS, spareMs), true);
  }
  return { kind: "run-lost", reason: "lost_race", rerun, otherwise: dataChanged() };
}

/** DynamoDB will never accept the transaction. Made one by one, the writes give the handler the real error. */
export function rejected(attempt: Attempt, error: unknown): Failure {
  const reason =
    `DynamoDB rejected the captured writes with ${errorName((error as Error).cause ?? error)}, so the handler runs ` +
    "again without capture. Check the writes, and that the function also has ConditionCheckItem on their tables.";
  return withoutCapture(attempt, reason, thrown(error));
}

export function withoutCapture(attempt: Attempt, reason: string, otherwise: Outcome = dataChanged()): Failure {
  const isFirst = !uncapturable.has(attempt.ownership);
  uncapturable.set(attempt.ownership, reason);
  return {
    kind: "run-lost",
    reason: "not_capturable",
    rerun: async () => isFirst && canRerun(attempt, MOST_RUNS),
    otherwise,
  };
}
