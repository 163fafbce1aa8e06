// One request, from top to bottom. Start reading here.
import { startSpan } from "../base/trace.ts";
import { Attempt, refuseSecondLayer } from "./attempt.ts";
import { claim } from "./claim.ts";
import type { Rerun } from "./ending.ts";
import { capturedIn, endAttempt } from "./ending.ts";
import type { Idempotency } from "./handler-api.ts";
import type { Arrival } from "./identify.ts";
import { identify, operationOf } from "./identify.ts";
import type { Exit, Outcome } from "./outcome.ts";
import { thrown } from "./outcome.ts";

export type Begun = { kind: "won"; attempt: Attempt } | Outcome;

/** For an adapter that calls the handler itself. One that cannot calls `begin`, and `end` when the handler is done. */
export async function runOnce(arrival: Arrival, handler: (idempotency: Idempotency) => unknown): Promise<Outcome> {
  const begun = await begin(arrival);
  if (begun.kind !== "won") return begun;
  for (let { attempt } = begun; ; ) {
    const outcome = await end(attempt, await attempt.run(handler));
    if (outcome.kind !== "rerun") return outcome;
    // What the handler read has changed, and nothing was written. It reads again, under the same ownership.
    attempt = new Attempt(attempt.request, attempt.ownership, attempt.span, attempt.runs + 1);
  }
}

/** Decides whether the handler runs. Never rejects. */
export async function begin(arrival: Arrival): Promise<Begun> {
  const { settings, source } = arrival;
  const operation = operationOf(arrival);
  const span = startSpan(settings.tracer, operation, source.trace, { "idempotency.operation": operation });
  const begun = await span
    .run(async (): Promise<Begun> => {
      // Which key is it, whose, and for what payload? A request that cannot say is refused.
      const request = await identify(arrival, span.context);
      if ("kind" in request) return request;
      refuseSecondLayer(request);
      // Reserve the key, or take it over. A duplicate gets a replay or a refusal instead.
      const claimed = await claim(request);
      return "kind" in claimed ? claimed : { kind: "won", attempt: new Attempt(request, claimed, span) };
    })
    .catch(thrown);
  if (begun.kind !== "won") span.end(begun.kind === "thrown");
  return begun;
}

/** Commits what the handler staged together with its result, or lets the key go. Never rejects. */
export async function end(attempt: Attempt, exit: Exit): Promise<Outcome | Rerun> {
  const outcome = await attempt.span.run(() => endAttempt(attempt, exit)).catch(thrown);
  capturedIn(attempt)?.close(outcome.kind === "rerun");
  if (outcome.kind !== "rerun") attempt.span.end(outcome.kind === "thrown");
  return outcome;
}
