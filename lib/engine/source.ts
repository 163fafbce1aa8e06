import type { TraceContext } from "../base/trace.ts";
import type { Payload } from "../fingerprint/payload.ts";
import type { Outcome } from "./outcome.ts";

/** One request, from whichever service it came. Nothing in the engine asks which. */
export interface Source {
  /** What the options' callbacks are given. */
  event: unknown;
  /** Throws `invalid_json`. */
  payload(): Payload;
  /** The defaults of the options of the same names. `tenant` is `undefined` where one is needed and none is known. */
  key(input: unknown): string | undefined;
  tenant: string | undefined;
  operation?: string;
  resource?: string;
  /** Ends the message about a missing key. */
  keyHint: string;
  trace?: TraceContext;
  /** How to read a handler's result. Default: every result is a success. */
  classify?(result: unknown): Verdict;
  /** A `createdResource` without what must not be logged. */
  loggable?(createdResource: string): string | undefined;
  /** Puts an outcome in the source's own terms: the value to return, or a throw. */
  respond(outcome: Outcome): unknown;
}

export interface Verdict {
  /** A `final-error` is stored like a `success`. A `retryable` result is not, so that a retry runs again. */
  kind: "success" | "final-error" | "retryable";
  /** For the record's history, such as `status 503`. */
  label?: string;
  /** What the result says it made. */
  createdResource?: string;
}

export function classify(source: Source, result: unknown): Verdict {
  return source.classify?.(result) ?? { kind: "success" };
}
