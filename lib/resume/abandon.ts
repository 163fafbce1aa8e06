import { isDeepStrictEqual } from "node:util";
import type { Hooks } from "../engine/hooks.ts";
import type { Arrival } from "../engine/identify.ts";
import type { ResumableOptions } from "../engine/options.ts";
import { inProgress, type Outcome } from "../engine/outcome.ts";
import { runOnce } from "../engine/protocol.ts";
import type { StepRecord } from "../format/record.ts";

/** Closes a key none of whose calls was made. It is an attempt of its own, so that only the clean-up commits. */
export function abandon(
  arrival: Arrival,
  unmade: StepRecord[],
  onAbandoned: ResumableOptions["onAbandoned"],
): Promise<Outcome> {
  const settings = { ...arrival.settings, redact: undefined, capture: undefined };
  const hooks: Hooks = {
    resumer: "abandon",
    beforeRun({ steps }) {
      // The client may have come back since the lookups, and made a call.
      if (!isDeepStrictEqual(steps, unmade)) throw inProgress().refusal;
    },
  };
  return runOnce({ ...arrival, settings, hooks, runsOnce: true }, async (once) => {
    await onAbandoned?.(once);
  });
}
