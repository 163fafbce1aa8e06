// What the engine needs of `/capture`. Types only: a Lambda that does not capture carries none of it.
import type { Exit } from "./outcome.ts";
import type { Obstacle } from "./run-view.ts";
import type { Staged } from "./transaction.ts";

/** The handler's own writes in one run, as the end of its attempt sees them. */
export interface Captured {
  /** Adds them to the commit. */
  commit(staged: Staged, commit: (all: Staged) => Promise<Obstacle | undefined>): Promise<Obstacle | undefined>;
  /** Commits them by themselves, if `exit` is a 4xx that is not stored. */
  commitIfRefused(exit: Exit): Promise<Obstacle | undefined>;
  /** Discards those that are still pending. */
  close(isRerun: boolean): void;
}
