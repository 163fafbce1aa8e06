// Handlers that answer by a callback or by `context.succeed` have not finished when they return.
import { createHook } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { invalidOptions } from "../base/checks.ts";
import { usableMs } from "../base/time.ts";
import { enclosingRun, runBehind } from "../engine/current.ts";
import { inContext } from "../watch/context.ts";

type Callback = (error?: unknown, result?: unknown) => void;
type AnyHandler = (event: unknown, context: object, ...rest: unknown[]) => unknown;

const POLL_MS = 5;
/** Where Lambda's deadline is not known. */
const LONGEST_WAIT_MS = 30_000;
/** The work that keeps Node running, other than connections, which the run's watch follows. */
const PENDING_WORK = ["Timeout", "Immediate", "FSREQCALLBACK", "FSREQPROMISE"];

/** Calls a handler as Lambda would, and gives its answer in whichever way that comes. */
export function callHandler(handler: AnyHandler, event: unknown, context: object, rest: unknown[]): Promise<unknown> {
  let work: Work | undefined;
  const answer = new Promise((resolve, reject) => {
    let hasAnswered = false;
    const callback: Callback = (error, result) => {
      hasAnswered = true;
      if (error) reject(error);
      else resolve(result);
    };
    // Middy's third argument is an object.
    const isUnderMiddy = typeof rest[0] === "object";
    const takesCallback = !isUnderMiddy && (handler.length >= 3 || typeof rest[0] === "function");
    const hasContextMethods = answerThrough(context, callback);
    if ((takesCallback || hasContextMethods) && handler.constructor.name !== "AsyncFunction") work = followWork();

    const returned = takesCallback ? handler(event, context, callback) : handler(event, context, ...rest);
    if (typeof (returned as Promise<unknown> | undefined)?.then === "function") {
      work?.stop();
      Promise.resolve(returned).then(resolve, reject);
    } else if (takesCallback && handler.length >= 3) return;
    else if (work) untilWorkIsDone(work, () => hasAnswered).then(() => resolve(returned), reject);
    else resolve(returned);
  });
  return answer.finally(() => work?.stop());
}

/** For Middy, which waits only for what its handler returns. An answer by the context would overtake the commit. */
export function refuseAnswersThrough(context: object): void {
  answerThrough(context, () => {
    runBehind((context as { idempotency?: unknown }).idempotency)?.orSpoil(() => {
      throw invalidOptions(
        "This handler must return its answer, or throw. `context.succeed`, `fail` and `done` do not work under Middy.",
      );
    });
  });
}

/** Runtimes before Node 24 give the context these three. Layers round the kit still reach the real ones. */
function answerThrough(context: object, callback: Callback): boolean {
  const methods = (context ?? {}) as Record<string, ((...args: unknown[]) => unknown) | undefined> & {
    idempotency?: never;
  };
  const { idempotency: once } = methods;
  if (!once || typeof methods.succeed !== "function") return false;
  const ways: Record<string, Callback> = {
    succeed: (result) => callback(undefined, result),
    fail: (error) => callback(error ?? new Error("The handler called `context.fail`.")),
    done: callback,
  };
  for (const [name, answer] of Object.entries(ways)) {
    const real = methods[name];
    methods[name] = (...args) => (runBehind(once) ? answer(...args) : real?.apply(context, args));
  }
  return true;
}

interface Work {
  /** By async id. A timer that was unref'd does not keep Node running. */
  pending: Map<number, { hasRef?(): boolean }>;
  stop(): void;
}

/** Notes the timers and file operations that the current run starts, until each has ended. */
function followWork(): Work {
  const pending: Work["pending"] = new Map();
  const run = enclosingRun();
  const hook = createHook({
    init(id, kind, _trigger, resource) {
      if (PENDING_WORK.includes(kind) && enclosingRun() === run) pending.set(id, resource);
    },
    destroy: (id) => pending.delete(id),
  }).enable();
  return { pending, stop: () => hook.disable() };
}

/** Lambda waits for such a handler until it answers, or nothing of its work is left. */
async function untilWorkIsDone(work: Work, hasAnswered: () => boolean): Promise<void> {
  const run = enclosingRun();
  const patienceMs = Math.min(LONGEST_WAIT_MS, usableMs(run?.request.invocation.remainingMs() ?? Infinity));
  for (let waitedMs = 0; waitedMs < patienceMs; waitedMs += POLL_MS) {
    await inContext(undefined, () => sleep(POLL_MS));
    const hasPendingWork = [...work.pending.values()].some((one) => one.hasRef?.() ?? true);
    if (hasAnswered() || !(hasPendingWork || run?.hasCallsUnderWay)) return;
  }
  throw invalidOptions("The handler returned while its work went on, and gave no answer in time. Make it async.");
}
