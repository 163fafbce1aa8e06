import type { Invocation } from "../base/invocation.ts";
import { type Span, startSpan } from "../base/trace.ts";
import { begin } from "./claim.ts";
import type { Idempotency } from "./handler-api.ts";
import type { Settings } from "./options.ts";
import type { Outcome } from "./outcome.ts";
import type { Source } from "./source.ts";

/** The whole life of one request, for callers that can call the handler themselves. Never rejects. */
export async function runOnce(
  settings: Settings,
  source: Source,
  invocation: Invocation,
  handler: (idempotency: Idempotency) => unknown,
): Promise<Outcome> {
  const span = requestSpan(settings, source, invocation);
  const outcome = await span
    .run(async (): Promise<Outcome> => {
      const begun = await begin(settings, source, invocation, span.context);
      if (begun.kind !== "won") return begun;
      let result: unknown;
      try {
        result = await handler(begun.attempt.context);
      } catch (error) {
        return begun.attempt.fail(error);
      }
      return begun.attempt.finish(result);
    })
    .catch(thrown);
  span.end(outcome.kind === "thrown");
  return outcome;
}

export function requestSpan(settings: Settings, source: Source, invocation: Invocation): Span {
  const operation = settings.operation ?? source.operation ?? invocation.functionName;
  return startSpan(settings.tracer, operation, source.trace, { "idempotency.operation": operation });
}

export function thrown(error: unknown): Outcome {
  return { kind: "thrown", error };
}
