import type { TraceContext } from "../base/trace.ts";
import type { KeyRecord } from "../format/record.ts";
import type { Changes } from "../format/transitions.ts";
import type { Refused } from "./outcome.ts";

/** The points at which a batch, a resumable handler and the resumer join in. Capture's are in capture.ts. */
export interface Hooks {
  /** Runs once the key is won. If it throws, the handler is not called, and the key is released. */
  beforeRun?(record: KeyRecord): unknown;
  /** Asked before each intent of a step. Gives what to store with it, or a refusal, and then no call is made. */
  beforeCall?(step: string, record: KeyRecord, trace: TraceContext | undefined): Changes | Refused | undefined;
  /** Given the promise that the handler gets for each step. */
  onStep?(result: Promise<unknown>): void;
  /** A resumer makes this attempt. To `abandon` is to close a key none of whose recorded calls was made. */
  resumer?: "resume" | "abandon";
}
