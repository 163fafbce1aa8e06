// What becomes of a key when a run is over. No I/O: docs/guarantees.md shows the same table.

/**
 * - `commit`: the answer is stored, in one transaction with the run's writes.
 * - `release`: nothing is stored, and a retry runs the handler at once.
 * - `hold`: nothing is stored, and retries are refused until an operator has looked.
 * - `leave`: nothing is written, and the key stays taken until its lease ends.
 * - `rerun`: nothing is stored, and this invocation runs the handler again.
 */
export type Ending = "commit" | "release" | "hold" | "leave" | "rerun";

/**
 * - `final`: the handler gave an answer that a retry should get too, such as a 201 or a 404.
 * - `passing_4xx`: it gave or threw a 4xx that may be different next time, such as a 401 or a 429.
 * - `failure`: it threw, or gave a 5xx.
 * - `stale`: what it read has changed, or it was stopped so that it can start again.
 * - `uncommitted`: its answer cannot be committed, or one of its steps cannot go on.
 * - `unknown`: it ran out of time, or DynamoDB did not say whether its write had landed.
 */
export type RunResult = "final" | "passing_4xx" | "failure" | "stale" | "uncommitted" | "unknown";

export interface RunFacts {
  result: RunResult;
  /** Outside the kit's transaction and outside its steps. */
  hasChangedSomething: boolean;
  /** There is time for another run in this invocation, and the way in can call the handler twice. */
  canRerun: boolean;
}

export function endingOf({ result, hasChangedSomething, canRerun }: RunFacts): Ending {
  if (result === "final") return "commit";
  if (result === "unknown") return "leave";
  if (result === "passing_4xx" || result === "failure") return "release";
  if (hasChangedSomething) return "hold";
  return result === "stale" && canRerun ? "rerun" : "release";
}
