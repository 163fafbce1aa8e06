// Why a run is thrown away.
import { errorName } from "../base/errors.ts";
import { dataChanged, type Outcome, thrown } from "../engine/outcome.ts";
import type { Run } from "../engine/run.ts";
import type { Obstacle } from "../engine/run-view.ts";
import type { NotWritten } from "../store/key-table.ts";

/** Why the next run of an invocation steps aside before it starts. */
const uncapturable = new WeakMap<Run["attempt"], string>();

export function whyUncapturable({ attempt }: Run): string | undefined {
  return uncapturable.get(attempt);
}

/** `from` is the position of the first captured write in the transaction. */
export function isLostRace(written: NotWritten, from = 0): boolean {
  if (written.kind === "condition-failed") return written.failed.some(({ position }) => position >= from);
  return written.kind === "unavailable" && written.why === "conflict";
}

export const LOST_RACE: Obstacle = { kind: "lost-race" };

/** DynamoDB will never accept the transaction. Made one by one, the writes give the handler the real error. */
export function rejected(run: Run, error: unknown): Obstacle {
  const reason =
    `DynamoDB rejected the captured writes with ${errorName((error as Error).cause ?? error)}, so the handler runs ` +
    "again without capture. Check the writes, and that the function also has ConditionCheckItem on their tables.";
  return withoutCapture(run, reason, thrown(error));
}

export function withoutCapture(run: Run, reason: string, otherwise: Outcome = dataChanged()): Obstacle {
  const isFirst = !uncapturable.has(run.attempt);
  uncapturable.set(run.attempt, reason);
  if (isFirst) return { kind: "restart", reason: "not_capturable", otherwise };
  return otherwise.kind === "thrown" ? { kind: "mistake", error: otherwise.error } : LOST_RACE;
}
