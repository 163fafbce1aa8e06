import { notify, type OutboxObservation } from "../base/observe.ts";

export interface Warnings {
  /** What is wrong with the options, for the first invocation to tell. */
  ignored: string | undefined;
  /** Tells `observe` of each reason once. */
  warn(reason: string | undefined): void;
}

export function warningsFor(
  observe: (seen: OutboxObservation) => unknown,
  ...ignored: (string | undefined)[]
): Warnings {
  const told = new Set<string>();
  return {
    ignored: ignored.filter(Boolean).join(" "),
    warn(reason) {
      if (!reason || told.has(reason)) return;
      told.add(reason);
      notify(observe, { type: "warning", ageMs: 0, reason });
    },
  };
}
