import type { Observation, ObservationType } from "../base/observe.ts";
import type { NotWritten } from "../store/key-table.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Ownership } from "./ownership.ts";
/** The attempt that owns a key, as its transactions and its steps see it. */
export interface Owner {
  readonly request: KeyedRequest;
  readonly ownership: Ownership;
  /** What `id()` has given out. */
  readonly ids: Set<string>;
  /** Throws once the attempt has ended. */
  assertOpen(): void;
  report(type: ObservationType, details?: Partial<Observation>): void;
}

/** Why a commit or a step did not go through. */
export type Failure =
  | Exclude<NotWritten, { kind: "condition-failed" }>
  /** `result` is the `onConditionFailed` of the write. */
  | { kind: "condition-failed"; result: unknown }
  | { kind: "step-unknown"; step: string; retryAfterMs?: number; cause?: unknown };
