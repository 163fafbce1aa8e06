// The points at which capture joins in. Types only: a Lambda that does not capture carries none of it.
import type { Answer, OutsideCall, SdkCall } from "../watch/types.ts";
import type { Obstacle, RunView } from "./run-view.ts";
import type { Staged } from "./transaction.ts";

/** What `awsSdk()` gives. */
export interface Capture {
  /** Called before each run, with what that run stages. */
  begin(run: RunView, staged: Staged): Captured;
}

/** The handler's own writes in one run. A write is pending from its answer until it is taken. */
export interface Captured {
  /** True until the pending writes are taken. */
  readonly isCapturing: boolean;
  /** The calls whose writes are pending, by name. */
  readonly pendingCalls: string[];
  /** Whether the pending writes fit one transaction with what is staged now. */
  readonly fits: boolean;
  answer(call: SdkCall): Promise<Answer>;
  /** Ends capturing, and gives the pending writes after those of `staged`. */
  take(staged: Staged): Staged;
  /** DynamoDB will never accept a transaction that held pending writes. */
  onRejected(error: unknown): Obstacle;
  /** What was pending is committed, and `call` is about to leave. */
  onSteppedAside(call: OutsideCall): void;
}
