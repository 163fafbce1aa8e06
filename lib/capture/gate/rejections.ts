import type { Untyped } from "../../base/checks.ts";
import { currentRun, patchOnce } from "../process.ts";

/**
 * An abandoned run's calls fail, where without capture they would have succeeded. If the handler does not await one,
 * the rejection is unhandled. A listener of our own would not help: Lambda's listener would still end the process.
 */
export function dropAbandonedRejections(): void {
  patchOnce(process, () => {
    const real: Untyped = process.emit;
    process.emit = function emit(this: unknown, ...args: unknown[]): Untyped {
      // Node emits this event in the async context of the promise.
      return (args[0] === "unhandledRejection" && currentRun()?.hasRefused) || real.apply(this, args);
    };
  });
}
