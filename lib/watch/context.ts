// Whose code is running, and which runs are open in this process.
import { AsyncLocalStorage } from "node:async_hooks";
import type { WatchedRun } from "./types.ts";

/** Code outside every request has no context. */
export interface Context {
  /** What `currentRequest()` gives. */
  once?: unknown;
  run?: WatchedRun | undefined;
  /** The calls of this code are no effects. */
  isExempt?: boolean;
  /** Told of each request that a `fetch` puts on the wire, and given a way to ask whether its reply is complete. */
  onWireRequest?(isComplete: () => boolean): void;
}

/** A process can hold two copies of the kit, and they must agree on all of this. */
interface Shared {
  context: AsyncLocalStorage<Context | undefined>;
  runs: Set<WatchedRun>;
  patched: WeakSet<object>;
  /** The process has a connection that is not HTTP, such as a database's. Refusing a write would break it. */
  hasOtherConnection?: boolean;
  /** The HTTP/2 sessions that a handler may make its calls on. */
  sessions: Set<{ destroyed: boolean }>;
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
  const context = currentContext();
  return inContext({ once: context?.once, run: context?.run, isExempt: true }, work);
}

/** Runs `patch` unless a copy of the kit has already patched `target`. */
export function patchOnce(target: object, patch: () => void): void {
  const { patched } = shared();
  if (patched.has(target)) return;
  patched.add(target);
  patch();
}
