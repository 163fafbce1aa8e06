/**
 * W3C Trace Context.
 *
 * @example
 * ```ts
 * import type { TraceContext } from "lambda-idempotency-kit";
 *
 * const context: TraceContext = { traceparent: "00-5e1c7a90b3d24f68a1c09d7e42b86f13-7d3a91c4e05b28f6-01" };
 * ```
 */
export interface TraceContext {
  traceparent: string;
  tracestate?: string;
}

/**
 * What a `Tracer` starts: one request, or one send.
 *
 * @example
 * ```ts
 * import type { Span, TraceContext } from "lambda-idempotency-kit";
 *
 * function timed(name: string, context: TraceContext | undefined): Span {
 *   const startedAtMs = Date.now();
 *   return { context, run: (work) => work(), end: (failed) => console.log(name, failed, Date.now() - startedAtMs) };
 * }
 * ```
 */
export interface Span {
  /** What events and outgoing calls carry. */
  readonly context: TraceContext | undefined;
  /** Runs `work` with this span active. */
  run<Result>(work: () => Promise<Result>): Promise<Result>;
  end(failed: boolean): void;
}

/**
 * All that the kit asks of a tracing library, so that a Lambda without one imports none. `openTelemetryTracer` makes one.
 *
 * @example
 * ```ts
 * import type { Tracer } from "lambda-idempotency-kit";
 *
 * const tracer: Tracer = {
 *   start: (name, parent) => ({ context: parent, run: (work) => work(), end: (failed) => console.log(name, failed) }),
 * };
 * ```
 */
export interface Tracer {
  start(name: string, parent: TraceContext | undefined, attributes: Record<string, string>): Span;
}

const TRACEPARENT = /^00(?!-0{32})-[0-9a-f]{32}(?!-0{16})-[0-9a-f]{16}-[0-9a-f]{2}$/;
const TRACESTATE = /^[ -~]{1,512}$/;

/** Both come from the caller and end up in headers: what is malformed is dropped, as the standard asks. */
export function traceContext(traceparent: unknown, tracestate: unknown): TraceContext | undefined {
  if (typeof traceparent !== "string" || !TRACEPARENT.test(traceparent)) return undefined;
  return typeof tracestate === "string" && TRACESTATE.test(tracestate) ? { traceparent, tracestate } : { traceparent };
}

/** Without a tracer, the parent's context is passed on unchanged. A tracer that throws never changes a request. */
export function startSpan(
  tracer: Tracer | undefined,
  ...[name, parent, attributes]: Parameters<Tracer["start"]>
): Span {
  const span = tracer && quietly(() => tracer.start(name, parent, attributes));
  if (!span) return { context: parent, run: (work) => work(), end() {} };
  return {
    context: quietly(() => span.context) ?? parent,
    run<Result>(work: () => Promise<Result>): Promise<Result> {
      let started: Promise<Result> | undefined;
      const startOnce = (): Promise<Result> => (started ??= (async () => work())());
      quietly(() => span.run(startOnce));
      return startOnce();
    },
    end: (failed) => quietly(() => span.end(failed)),
  };
}

function quietly<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch {
    return undefined;
  }
}
