import type { TraceContext } from "../base/trace.ts";
import type { Payload } from "../fingerprint/payload.ts";
import type { Exit, Outcome } from "./outcome.ts";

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
  /** Default: 4,096, which holds the name of any S3 object as an event encodes it. */
  maxKeyLength?: number;
  /** An id that the message loses when it is redriven. */
  transportId?: string | undefined;
  /** Only Lambda's own two retries bring it again. */
  isAsync?: boolean;
  /** What the default scope leaves out. */
  marks?: Marks;
  /** Why the default tenant may not be one caller. */
  tenantDoubt?: string | undefined;
  /** How format 1 was first given this event, where that led to another record. */
  former?: Partial<Source> | undefined;
  trace?: TraceContext;
  /** How to read a handler's result. Default: every result is a success. */
  classify?(result: unknown): Verdict;
  /** The 4xx status that a thrown error stands for, if it has one. */
  statusOfError?(error: unknown): number | undefined;
  /** A `createdResource` without what must not be logged. */
  loggable?(createdResource: string): string | undefined;
  /** Puts back what a `redact` dropped and a replay needs. */
  mendRedacted?(redacted: unknown, result: unknown): unknown;
  /** Turns an `onConditionFailed` into a result that can be stored. */
  asResult?(answer: unknown): Promise<unknown>;
  /** Someone who is waiting for the answer learns of a failure, and can try again under a new key. */
  hasClient?: boolean;
  /** It is a call of a protected function, and not an event of Lambda's. */
  isCall?: boolean;
  /** Says what is safe to store of the event. */
  isHttp?: boolean;
  /** Puts an outcome in the source's own terms: the value to return, or a throw. */
  respond(outcome: Outcome): unknown;
}

/**
 * Facts that tell two requests apart although they have the same scope and key. The first word of a name is the option
 * that would keep them apart: a request that differs from a record in such a fact is refused. `route`, and a
 * name that ends in `?`, only warn.
 */
export type Marks = Record<string, unknown>;

export interface Verdict {
  /** A `final-error` is stored like a `success`. ending.ts says what becomes of the other two. */
  kind: "success" | "final-error" | "passing_4xx" | "failure";
  /** For the record's history, such as `status 503`. */
  label?: string;
  /** What the result says it made. */
  createdResource?: string;
}

export function classify(source: Source, result: unknown): Verdict {
  return source.classify?.(result) ?? { kind: "success" };
}

export function verdictOn(source: Source, exit: Exit): Verdict {
  if (exit.kind === "result") return classify(source, exit.result);
  return { kind: source.statusOfError?.(exit.error) ? "passing_4xx" : "failure" };
}

export function isFinal({ kind }: Verdict): boolean {
  return kind === "success" || kind === "final-error";
}
