import { randomUUID } from "node:crypto";
import type { Context } from "aws-lambda";
import { checkNumber } from "../../base/checks.ts";
import { CaptureWatch } from "./capture-watch.ts";
import { OpenKeys } from "./open-keys.ts";
import { type Call, connectionReset, describeCall, describeReply, type Reply } from "./outside-calls.ts";
import { describeEnding, isFinalAnswer, retryDelayMs } from "./retrying-client.ts";
import { type Actor, World } from "./world.ts";

/**
 * What `crashAtEveryStep` runs, and how it judges each run.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { type CrashTest, httpApiEvent } from "lambda-idempotency-kit/testing";
 *
 * declare const handler: (event: unknown) => Promise<{ statusCode: number }>;
 *
 * const test: CrashTest<unknown, { statusCode: number }> = {
 *   handler,
 *   event: (key) => httpApiEvent({ path: "/orders", key }),
 *   check: ({ response }) => assert.equal(response.statusCode, 201),
 * };
 * ```
 */
export interface CrashTest<Event, Result> {
  /** A Middy chain declares `idempotency` on the context that it takes, although the middleware adds it. */
  handler: (event: Event, context: Context & { idempotency: never }) => Result | Promise<Result>;
  /** Makes one run's event, and whatever data it needs, from a new idempotency key. It meets no faults. */
  event: (key: string) => Event | Promise<Event>;
  /** Throws if the run left the wrong effects behind. */
  check: (run: CrashRun<Event, Result>) => unknown;
  /** The function's timeout. Default: 30,000. */
  timeoutMs?: number;
  /** When the client stops retrying. Default: on any answer but 5xx, 408, 425, 429, 409 with `Retry-After`, or failed records. */
  isFinal?: (response: Result) => boolean;
  /** What `resumer` returned. Adds the fault "the client never returns", after which it must finish the request. Default: none. */
  resumer?: (event: unknown, context: Context) => unknown;
}

/**
 * What `check` is given after each fault.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import type { CrashRun } from "lambda-idempotency-kit/testing";
 *
 * function check({ response, responses }: CrashRun<unknown, { body: string }>): void {
 *   for (const { body } of responses) assert.equal(body, response.body);
 * }
 * ```
 */
export interface CrashRun<Event, Result> {
  key: string;
  event: Event;
  /** The answer that ended the client's retries. */
  response: Result;
  /** Every final answer: that one, a woken attempt's, and the answer to one more duplicate. */
  responses: Result[];
  /** The resumer found that no call was made, and closed the key. `response` is then the 410; off HTTP there is none. */
  abandoned: boolean;
}

/**
 * What `crashAtEveryStep` found, when every check passed.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import type { CrashReport } from "lambda-idempotency-kit/testing";
 *
 * declare const report: CrashReport;
 * assert.equal(report.atomic, true, report.steppedAside);
 * ```
 */
export interface CrashReport {
  /** The outside calls of a run without faults. */
  calls: string[];
  /** How many runs had a fault. Each passed the check. */
  runs: number;
  /** Without a `resumer`: the faults after which a step has begun, and only the client's retry finishes the request. */
  unfinished?: string[];
  /** Under `capture`: whether all of the handler's writes committed with its response, in the run without faults. */
  atomic?: boolean;
  /** Where it did not: the call at which capture stepped aside, and the cure. */
  steppedAside?: string;
  /** The faults after which such a handler's key is held for an operator. With no answer to check, `runs` leaves them out. */
  held?: string[];
}

const FAULTS = ["dies before", "dies after", "loses the reply to", "freezes after"] as const;
const MOST_TRIES = 30;
const IDLE_SPEED_UP = 10;
/** The waits before them start at a minute and double, which comes to more than a day. */
const MOST_RESUMER_RUNS = 11;
const LONGEST_LAMBDA_MS = 900_000;

interface Plan {
  fault: (typeof FAULTS)[number];
  /** Counts the first attempt's calls from 1. */
  call: number;
  /** The client does not retry until the resumer has finished the request. */
  neverReturns?: boolean;
}

/**
 * Fails each outside call of a handler in each way, retries as a client would, and rejects with a timeline if `check` throws.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { crashAtEveryStep, httpApiEvent } from "lambda-idempotency-kit/testing";
 *
 * declare const handler: (event: unknown) => Promise<unknown>;
 * declare function countOrders(sku: string): Promise<number>;
 *
 * await crashAtEveryStep({
 *   handler,
 *   event: (key) => httpApiEvent({ path: "/orders", key, body: { sku: key } }),
 *   check: async ({ key }) => assert.equal(await countOrders(key), 1),
 * });
 * ```
 */
export async function crashAtEveryStep<Event, Result>(test: CrashTest<Event, Result>): Promise<CrashReport> {
  checkNumber("timeoutMs", test.timeoutMs, 1);
  // A cold start makes calls that no later run repeats, such as reading a secret.
  await new Trial(test).run();
  const learning = new Trial(test);
  const calls = await learning.run();
  if (learning.wasReplayed) {
    throw new Error(
      "A new run was replayed, so no fault would reach the handler. Make `event` use the key it is given.",
    );
  }
  if (!calls.length) {
    throw new Error("The handler made no HTTP call, so there is nothing to fail. Are its clients mocked?");
  }
  let runs = 0;
  const unfinished: string[] = [];
  const held: string[] = [];
  for (let call = 1; call <= calls.length; call++) {
    for (const fault of FAULTS) {
      const trial = new Trial(test, { fault, call });
      const metFault = (await trial.run()).length >= call;
      if (trial.isHeld) held.push(trial.fault);
      else if (metFault) runs++;
      if (!trial.neededRetry || trial.isHeld) continue;
      if (test.resumer) {
        await new Trial(test, { fault, call, neverReturns: true }).run();
        runs++;
      } else unfinished.push(trial.fault);
    }
  }
  const report = { calls, runs, ...learning.capture.verdict, ...(held.length > 0 && { held }) };
  if (!unfinished.length) return report;
  console.warn(
    `If its client never returns, the request stays unfinished when it:\n- ${unfinished.join("\n- ")}\n` +
      "Make the handler `resumable`, and pass `resumer` to crashAtEveryStep.",
  );
  return { ...report, unfinished };
}

/** One key, from its first attempt to the check. */
class Trial<Event, Result> {
  /** The first attempt ended on finding its key completed. */
  wasReplayed = false;
  /** The first attempt began a step, and left its key open. */
  neededRetry = false;
  readonly capture = new CaptureWatch();
  readonly #openKeys = new OpenKeys();
  readonly #test: CrashTest<Event, Result>;
  readonly #plan: Plan | undefined;
  readonly #world = new World(0, IDLE_SPEED_UP);
  readonly #timeline: string[] = [];
  readonly #firstCalls: string[] = [];
  readonly #responses: Result[] = [];
  #startMs = 0;
  #attempts = 0;
  #onFreeze = (_actor: Actor): void => {};

  constructor(test: CrashTest<Event, Result>, plan?: Plan) {
    this.#test = test;
    this.#plan = plan;
  }

  /** A frozen attempt that wakes up can still complete a key that was held. */
  get isHeld(): boolean {
    return this.capture.sawHeldKey && !this.#responses.length;
  }

  /** Such as `dies after call 3, POST /v1/charges`. */
  get fault(): string {
    const { fault, call = 0, neverReturns } = this.#plan ?? {};
    return `${fault} call ${call}, ${this.#firstCalls[call - 1]}${neverReturns ? ", and the client never returns" : ""}`;
  }

  /** Gives the first attempt's calls. */
  async run(): Promise<string[]> {
    const key = randomUUID();
    const event = await this.#test.event(key);
    this.#startMs = Date.now();
    this.#world.nowMs = this.#startMs;
    try {
      await this.capture.during(() => this.#world.run(() => this.#play(event)));
      if (this.isHeld) return this.#firstCalls;
      const responses = this.#responses;
      const abandoned = this.#openKeys.wasAbandoned;
      await this.#test.check({ key, event, response: responses[0] as Result, responses, abandoned });
    } catch (cause) {
      const when = this.#plan ? `when it ${this.fault}` : "without any fault, when its request is sent twice";
      const reason = cause instanceof Error ? cause.message : cause;
      throw new Error(`The handler fails ${when}.\n\n${this.#timeline.join("\n")}\n\n${reason}`, { cause });
    }
    return this.#firstCalls;
  }

  async #play(event: Event): Promise<void> {
    const froze = new Promise<Actor>((resolve) => {
      this.#onFreeze = resolve;
    });
    const first = this.#attempt(event);
    const frozen = await Promise.race([froze, first.then(() => undefined)]);
    this.neededRetry = this.#openKeys.count > 0;
    if (this.#plan?.neverReturns) await this.#resume();
    await this.#retry(event, frozen ? Promise.resolve(this.#timeoutMs) : first);
    if (frozen) {
      this.#note(1, "wakes up");
      frozen.thaw();
      await first;
    }
    await this.#retry(event, this.#attempt(event));
    // Lets calls that the handler did not wait for arrive.
    await this.#world.sleep(this.#timeoutMs);
  }

  get #timeoutMs(): number {
    return this.#test.timeoutMs ?? 30_000;
  }

  async #resume(): Promise<void> {
    for (let runs = 0; this.#openKeys.count; runs++) {
      if (runs >= MOST_RESUMER_RUNS) {
        throw new Error("The resumer did not finish the request within a day. Was it given this handler?");
      }
      await this.#world.sleep(60_000 * 2 ** runs);
      const ending = await this.#world.invoke((context) => this.#test.resumer?.({}, context), {
        timeoutMs: Math.min(4 * this.#timeoutMs, LONGEST_LAMBDA_MS),
        route: async (call) => {
          const [name, reply] = [describeCall(call), await call.send()];
          this.#openKeys.see(call, reply, "resumer");
          // Each run asks every shard of the index.
          if (!name.startsWith("Query ")) this.#note("resumer", `${name} -> ${describeReply(reply)}`);
          return reply;
        },
      }).ended;
      if (ending.kind === "threw") throw ending.error;
      this.#note("resumer", ending.kind === "returned" ? `returns ${JSON.stringify(ending.value)}` : ending.kind);
    }
  }

  async #retry(event: Event, attempt: Promise<number | undefined>): Promise<void> {
    for (let waitMs = await attempt; waitMs !== undefined; waitMs = await this.#attempt(event)) {
      if (this.#attempts >= MOST_TRIES) throw new Error(`The client had no final answer after ${MOST_TRIES} tries.`);
      await this.#world.sleep(waitMs);
    }
  }

  /** Gives how long the client waits before it retries, or `undefined` after a final answer. */
  async #attempt(event: Event): Promise<number | undefined> {
    const { handler, isFinal = isFinalAnswer } = this.#test;
    const attempt = ++this.#attempts;
    // Middleware changes its event in place.
    const ending = await this.#world.invoke((context) => handler(structuredClone(event), context as never), {
      timeoutMs: this.#timeoutMs,
      route: (call, actor) => this.#route(attempt, call, actor),
    }).ended;
    if (ending.kind !== "died") this.#note(attempt, describeEnding(ending));
    if (ending.kind !== "returned" || !isFinal(ending.value as Result)) {
      // Off HTTP an abandoned request is thrown, or reported as failed, however often it comes.
      return this.#openKeys.wasAbandoned || this.isHeld ? undefined : retryDelayMs(ending, attempt);
    }
    this.#responses.push(ending.value as Result);
    return undefined;
  }

  async #route(attempt: number, call: Call, actor: Actor): Promise<Reply> {
    const name = describeCall(call);
    const fault = attempt === 1 && this.#firstCalls.push(name) === this.#plan?.call && this.#plan.fault;
    if (fault === "dies before") {
      this.#note(attempt, `DIES before ${name}`);
      return actor.die();
    }
    const reply = await call.send().catch((error) => {
      this.#note(attempt, `${name} -> ${error}`);
      throw error;
    });
    this.#note(attempt, `${name} -> ${describeReply(reply)}`);
    this.#openKeys.see(call, reply, "client");
    this.capture.see(reply);
    if (attempt === 1) this.wasReplayed = showsCompletedKey(reply);
    if (fault === "dies after") {
      this.#note(attempt, "DIES");
      return actor.die();
    }
    if (fault === "loses the reply to") {
      this.#note(attempt, "LOSES that reply");
      throw connectionReset();
    }
    if (fault === "freezes after") {
      this.#note(attempt, "FREEZES");
      actor.freeze();
      this.#onFreeze(actor);
    }
    return reply;
  }

  #note(who: number | "resumer", what: string): void {
    const seconds = ((this.#world.nowMs - this.#startMs) / 1000).toFixed(1);
    this.#timeline.push(`${seconds.padStart(7)} s  ${who === "resumer" ? "resumer  " : `attempt ${who}`}  ${what}`);
  }
}

/** DynamoDB returns the record that made a condition fail. */
function showsCompletedKey({ status, body }: Reply): boolean {
  return status === 400 && body.includes('"fingerprint":') && body.includes('"status":{"S":"completed"}');
}
