// Whose code is running, and which runs are open in this process.
import { AsyncLocalStorage } from "node:async_hooks";
import { isPromise } from "node:util/types";
import type { WatchedRun } from "./types.ts";

/** Code outside every request has no context. */
export interface Context {
  /** What `currentRequest()` gives. */
  once?: unknown;
  run?: WatchedRun | undefined;
  /** The calls of this code are no effects. */
  isExempt?: boolean;
  /** It is the context of a step's call. */
  isStep?: boolean;
  /** Given where `fetch` or the SDK answers for a call. It collects the requests that the call puts on the wire. */
  wireRequests?: WireRequest[];
}

export interface WireRequest {
  wasSent: boolean;
  isComplete: boolean;
}

/** A process can hold two copies of the kit, and they must agree on all of this. */
interface Shared {
  context: AsyncLocalStorage<Context | undefined>;
  runs: Set<WatchedRun>;
  patched: WeakSet<object>;
  /** The process has a connection that is not HTTP, such as a database's. Refusing a write would break it. */
  hasOtherConnection?: boolean;
  /** The HTTP/2 sessions that a handler may make its calls on. */
  sessions: Set<object>;
  /** The hosts of the local runner's gateways. */
  localGateways: Set<string>;
  /** The name of a loaded driver that sends from native code. */
  nativeDriver?: string | undefined;
}

/** The diagnostics channel on which a captured run says that it has begun, and, with a `reason`, that it has stepped aside. */
export const RUNS_CHANNEL = "lambda-idempotency-kit:capture";

const SHARED = Symbol.for("lambda-idempotency-kit.watch");

export function shared(): Shared {
  const holder = globalThis as { [SHARED]?: Shared };
  holder[SHARED] ??= {
    context: new AsyncLocalStorage(),
    runs: new Set(),
    patched: new WeakSet(),
    sessions: new Set(),
    localGateways: new Set(),
  };
  return holder[SHARED];
}

export function currentContext(): Context | undefined {
  return shared().context.getStore();
}

export function inContext<Result>(context: Context | undefined, work: () => Result): Result {
  return shared().context.run(context, work);
}

/** A run that has timed out may never end, and would otherwise stay a suspect for good. */
export function openRuns(): WatchedRun[] {
  return [...shared().runs].filter((run) => !run.hasTimedOut());
}

/**
 * Hides the calls that `work` makes from the kit. They go out at once, do not count as a change, and are not captured.
 * That lasts until the promise of `work` settles, or for good if it gives none.
 * So they stay when the request fails, and are made again when the handler runs again. For what is safe to repeat.
 *
 * @example
 * ```ts
 * import { uncaptured } from "lambda-idempotency-kit";
 *
 * await uncaptured(() => fetch("https://metrics.example.com/hits", { method: "POST" }));
 * ```
 */
export function uncaptured<Result>(work: () => Result): Result {
  const run = currentContext()?.run;
  const result = exemptUntilSettled(work);
  // What follows this work may be an effect, so the run is not quiet before it is done.
  if (!isPlainPromise(result) || !run?.isOpen) return result;
  return new Promise((resolve, reject) => run.expect(undefined, result.then(resolve, reject))) as Result;
}

/**
 * A queue that `work` happens to start keeps its async context, and later runs other callers' jobs in it.
 * So work that gives a promise is exempt only until that settles. Work that gives none, such as starting a timer, stays so.
 */
export function exemptUntilSettled<Result>(work: () => Result, isStep = false): Result {
  const outer = currentContext();
  const context: Context = { once: outer?.once, run: outer?.run, isExempt: true, isStep };
  const result = inContext(context, work);
  if (!isPlainPromise(result)) return result;
  return result.finally(() => {
    context.isExempt = outer?.isExempt;
  }) as Result;
}

/** For the kit's own calls, and for code that stands in for another process. */
export function exempt<Result>(work: () => Result, wireRequests?: WireRequest[]): Result {
  const context = currentContext();
  return inContext({ once: context?.once, run: context?.run, isExempt: true, wireRequests }, work);
}

/** A library's own kind of promise has methods that a derived one would lack, and may start its work when it is awaited. */
function isPlainPromise(value: unknown): value is Promise<unknown> {
  return value?.constructor?.name === "Promise" && isPromise(value) && !Object.keys(value).length;
}

/** Runs `patch` unless a copy of the kit has already patched `target`. */
export function patchOnce(target: object, patch: () => void): void {
  const { patched } = shared();
  if (patched.has(target)) return;
  patched.add(target);
  patch();
}
