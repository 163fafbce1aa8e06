import { isDeepStrictEqual } from "node:util";
import { Attempt } from "../engine/attempt.ts";
import { abandoned } from "../engine/duplicate.ts";
import type { Rerun } from "../engine/ending.ts";
import type { Arrival } from "../engine/identify.ts";
import type { ResumableOptions } from "../engine/options.ts";
import { inProgress, type Outcome } from "../engine/outcome.ts";
import type { Ownership } from "../engine/ownership.ts";
import { begin, end } from "../engine/run.ts";
import type { StepRecord } from "../format/record.ts";

/** Closes a key none of whose calls was made. It is an attempt of its own, so that only the clean-up commits. */
export async function abandon(
  arrival: Arrival,
  unmade: StepRecord[],
  onAbandoned: ResumableOptions["onAbandoned"],
): Promise<Outcome | Rerun> {
  const settings = { ...arrival.settings, redact: undefined, capture: undefined };
  const begun = await begin({ ...arrival, settings, runsOnce: true });
  if (begun.kind !== "won") return begun;
  const { request, ownership, span } = begun.attempt;
  // The client may have come back since the lookups, and made a call.
  if (!isDeepStrictEqual(ownership.record.steps, unmade)) {
    return end(begun.attempt, { kind: "thrown", error: inProgress().refusal });
  }
  const attempt = new Attempt(request, closing(ownership), span);
  const exit = await attempt.run(async (once) => {
    await onAbandoned?.(once);
    // For a release that does not know `abandoned`, and replays what is stored.
    return answerTo(arrival);
  });
  return end(attempt, exit);
}

/** Open steps block a commit because their calls may have been made. These are known not to have been. */
function closing(ownership: Ownership): Ownership {
  return {
    ...ownership,
    record: { ...ownership.record, steps: undefined },
    forbidsSteps: "cannot run in `onAbandoned`",
    write: (changesTo, actions) => ownership.write((record) => ({ ...changesTo(record), abandoned: true }), actions),
  };
}

function answerTo({ source }: Arrival): unknown {
  try {
    return source.respond(abandoned());
  } catch {
    // Off HTTP a refusal is thrown, and there is nothing to store.
    return undefined;
  }
}
