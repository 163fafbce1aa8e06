import { currentContext, patchOnce } from "./context.ts";

/**
 * A stopped run's calls fail, where without the kit they would have succeeded. If the handler does not await one,
 * the rejection is unhandled. A listener of our own would not help: Lambda's listener would still end the process.
 */
export function dropRejectionsOfStoppedRuns(): void {
  patchOnce(process, () => {
    const real = process.emit;
    process.emit = function emit(this: unknown, ...args: unknown[]): boolean {
      // Node emits this event in the async context of the promise.
      if (args[0] === "unhandledRejection" && currentContext()?.run?.hasRefused) return true;
      return Reflect.apply(real, this, args);
    } as typeof process.emit;
  });
}
