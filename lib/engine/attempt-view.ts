import type { Observation, ObservationType } from "../base/observe.ts";
import type { NotWritten } from "../store/key-table.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Outcome, Refused } from "./outcome.ts";
import type { Ownership } from "./ownership.ts";
/** An attempt, as its transactions and its steps see it. */
export interface AttemptView {
  readonly request: KeyedRequest;
  readonly ownership: Ownership;
  /** What `id()` has given out. */
  readonly ids: Set<string>;
  /** Runs a call of the handler's to the kit. If it throws, the attempt can no longer commit, caught or not. */
  orSpoil(call: () => void): void;
  /** Throws once the attempt has ended, or is spoiled. */
  assertOpen(): void;
  report(type: ObservationType, details?: Partial<Observation>): void;
}

/** Why a commit or a step did not go through. */
export type Failure =
  | Exclude<NotWritten, { kind: "condition-failed" }>
  | { kind: "condition-failed"; ask(): Promise<ConditionResult> }
  /** Captured writes cannot commit as the handler was told. `rerun` pauses, and says whether to run it again. */
  | { kind: "run-lost"; reason: string; rerun(): Promise<boolean>; otherwise: Outcome }
  | Refused
  | { kind: "step-unknown"; step: string; retryAfterMs?: number; cause?: unknown };

/** From a write's `onConditionFailed`. */
export interface ConditionResult {
  result?: unknown;
  /** A function in a step's `prepare` made it, knowing the results of the steps before. */
  isInformed?: boolean;
}
