import { IdempotencyError, type Refusal, type RefusalCode } from "../base/errors.ts";

export type Refused = { kind: "refused"; refusal: Refusal };

/** How the handler ended. */
export type Exit = { kind: "result"; result: unknown } | { kind: "thrown"; error: unknown };

/** How a request ends, before an event source puts it in its own terms. */
export type Outcome = Exit | { kind: "replay"; result: unknown } | Refused;

export function thrown(error: unknown): Exit {
  return { kind: "thrown", error };
}

export function refuse(
  code: RefusalCode,
  message: string,
  details?: Refusal["details"] & { cause?: unknown },
): Refused {
  return { kind: "refused", refusal: new IdempotencyError(code, message, details) };
}

export function retryLater(code: RefusalCode, reason: string, afterMs = 0, cause?: unknown): Refused {
  const retryAfterSeconds = Math.max(1, Math.ceil(afterMs / 1000));
  return refuse(code, `${reason} Retry with the same key.`, { retryAfterSeconds, cause });
}

export function inProgress(afterMs?: number): Refused {
  return retryLater("request_in_progress", "A request with this key is still running.", afterMs);
}

/** Off HTTP a result is returned as it is, and everything else is thrown. */
export function returnOrThrow(outcome: Outcome): unknown {
  if (outcome.kind === "refused") throw outcome.refusal;
  if (outcome.kind === "thrown") throw outcome.error;
  return outcome.result;
}

export function dataChanged(): Refused {
  return retryLater("outcome_unknown", "The data changed while this request ran.");
}

/** For a run that was stopped so that it can start again, where no second run is possible. */
export function runWasStopped(): Refused {
  return retryLater("outcome_unknown", "This request was stopped before it had changed anything.");
}
