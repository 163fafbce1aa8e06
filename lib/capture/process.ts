import { AsyncLocalStorage } from "node:async_hooks";
import type { OutsideCall } from "./calls.ts";

/** A run of a handler, as the gate sees it. */
export interface GatedRun {
  /** The handler has returned or thrown, or is no longer waited for. */
  readonly hasEnded: boolean;
  /** It is abandoned, and has failed one of its handler's calls for that. */
  readonly hasRefused: boolean;
  hasTimedOut(): boolean;
  /** Resolves when the call may leave, and rejects if it never may. Gives `undefined` where it need not wait. */
  admit(call: OutsideCall): Promise<void> | undefined;
  /** For a call that cannot wait. Gives an error if it must not be made. */
  admitAtOnce(call: OutsideCall): Error | undefined;
}

/** The diagnostics channel on which a run says that it has begun, and, with a `reason`, that it has stepped aside. */
export const RUNS_CHANNEL = "lambda-idempotency-kit:capture";

/** Whose code is running. Code outside every request has no context. */
export type Context = GatedRun | "uncaptured" | undefined;

/** A process can hold two copies of the kit, and they must agree on whose code is running. */
interface Shared {
  context: AsyncLocalStorage<Context>;
  /** The runs that still hold writes back, or may yet. */
  runs: Set<GatedRun>;
  patched: WeakSet<object>;
  /** The first thing that this process used whose traffic cannot be taken back, such as `an HTTP/2 connection`. */
  uncancellable?: string;
}

const SHARED = Symbol.for("lambda-idempotency-kit.capture");

export function shared(): Shared {
  const holder = globalThis as { [SHARED]?: Shared };
  holder[SHARED] ??= { context: new AsyncLocalStorage(), runs: new Set(), patched: new WeakSet() };
  return holder[SHARED];
}

export function currentRun(): GatedRun | undefined {
  const context = shared().context.getStore();
  return context === "uncaptured" ? undefined : context;
}

/** The runs that may be behind a call whose own context cannot be trusted. */
export function openRuns(): GatedRun[] {
  return [...shared().runs].filter((run) => !run.hasTimedOut());
}

/** As `admit`, for a call that any of `suspects` may have made in the context of `caller`. */
export function admitAll(
  call: OutsideCall,
  caller: GatedRun | undefined,
  suspects: GatedRun[],
): Promise<unknown> | undefined {
  // A suspect whose handler has ended is waiting for no call, so its lost race must not fail another's.
  const waits = [
    caller?.admit(call),
    ...suspects.map((run) => (run.hasEnded ? run.admit(call)?.catch(() => {}) : run.admit(call))),
  ].filter(Boolean);
  return waits.length ? Promise.all(waits) : undefined;
}

export function isUncaptured(): boolean {
  return shared().context.getStore() === "uncaptured";
}

/**
 * Lets the calls that `work` makes go out at once, and hides them from capture. They are not taken back when the
 * request fails, and are made again when the handler runs again. For telemetry, audit rows and cached tokens.
 *
 * @example
 * ```ts
 * import { uncaptured } from "lambda-idempotency-kit/capture";
 *
 * await uncaptured(() => fetch("https://metrics.example.com/hits", { method: "POST" }));
 * ```
 */
export function uncaptured<Result>(work: () => Result): Result {
  return shared().context.run("uncaptured", work);
}

/** Runs `patch` unless a copy of the kit has already patched `target`. */
export function patchOnce(target: object, patch: () => void): void {
  const { patched } = shared();
  if (patched.has(target)) return;
  patched.add(target);
  patch();
}
