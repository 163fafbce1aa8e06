import { shopFunctions } from "../../infra/shop/index.ts";
import { describeEnding, isFinalAnswer, retryDelayMs } from "../../lib/testing/crash/retrying-client.ts";
import { World } from "../../lib/testing/crash/world.ts";
import { carry } from "./network.ts";
import { Random } from "./random.ts";
import { DAY_MS, MOST_SKEW_MS } from "./rules.ts";

/** Far ahead, so that DynamoDB Local's own TTL, which reads the real clock, deletes nothing. */
const START_MS = Date.UTC(2100, 0, 1);
/** Faults come in storms: at the start, and as keys of a day and of a week expire. */
export const STORMS_AT_MS = [0, DAY_MS - 10_000, 7 * DAY_MS - 10_000];
export const STORM_MS = 300_000;
/** With backoff, about half an hour. */
const MOST_CALM_TRIES = 15;

/** One seed's clock, luck and history, and the invocations that make that history. */
export class Round {
  world = new World(START_MS, Infinity);
  /** By origin. */
  services = new Map();
  history = { attempts: [], writes: [], providerCalls: [], bankLedger: [], delivered: [], unanswered: [] };
  timeline = [];
  faults = {};
  #weights = {};
  #order = 0;
  #tasks = new Set();

  constructor(seed, local, newContainer) {
    this.containers = {
      plain: newContainer(),
      cached: newContainer({ cache: { maxEntries: 20 } }),
      atCommit: newContainer({ reserve: "at-commit" }),
      atCommitCached: newContainer({ reserve: "at-commit", cache: true }),
    };
    this.random = new Random(`${seed}`);
    this.local = local;
    this.tablePrefix = local.table.replace(/idempotency$/, "");
    this.faultRate = this.random.between(35, 75) / 100;
    this.aborted = new Promise((_, reject) => {
      /** For a failure of the simulation itself, which no handler may take for a network error. */
      this.abort = (error) => new Promise(() => reject(error));
    });
  }

  get elapsedMs() {
    return this.world.nowMs - START_MS;
  }

  /** Never outside a storm. */
  strikes(probability) {
    const isStormy = STORMS_AT_MS.some((atMs) => this.elapsedMs >= atMs && this.elapsedMs < atMs + STORM_MS);
    return isStormy && this.random.chance(probability);
  }

  /** The caller must carry the fault out. */
  injects(kind, probability) {
    if (!this.strikes(probability)) return false;
    this.count(kind);
    this.note(undefined, `FAULT ${kind}`);
    return true;
  }

  /** Each round has its favourite faults, which makes long runs of one kind likely. */
  weightOf(kind) {
    this.#weights[kind] ??= this.random.pick([1, 1, 2, 5]);
    return this.#weights[kind];
  }

  count(kind) {
    this.faults[kind] = (this.faults[kind] ?? 0) + 1;
  }

  /** `order` tells apart what happens in one millisecond. */
  stamp() {
    return { atMs: this.elapsedMs, order: ++this.#order };
  }

  note(attempt, text) {
    this.timeline.push({ atMs: this.elapsedMs, attempt, text });
  }

  sleepUntil(elapsedMs) {
    return this.world.sleep(Math.max(0, elapsedMs - this.elapsedMs));
  }

  later(ms, work) {
    const task = this.world.sleep(ms).then(work).catch(this.abort);
    this.#tasks.add(task);
    task.then(() => this.#tasks.delete(task));
  }

  /** Until all that `later` started, and all that it led to, has ended. */
  async settle() {
    while (this.#tasks.size) await Promise.all(this.#tasks);
  }

  /** `exposure` scales the fault rate. Gives the ending as its caller sees it: a frozen attempt has timed out. */
  invoke(label, invocation) {
    const { functionName, event, request, containers = [this.containers.plain], exposure = 1 } = invocation;
    const { world, random, history } = this;
    const container = random.pick(containers);
    const handler = container(functionName);
    const timeoutMs = (shopFunctions.find(({ name }) => name === functionName)?.timeoutSeconds ?? 20) * 1000;
    const skewMs = this.strikes(0.3) ? random.between(-MOST_SKEW_MS, MOST_SKEW_MS) : 0;
    const attempt = { id: history.attempts.length + 1, label, functionName, request, exposure, timeoutMs };
    attempt.began = this.stamp();
    attempt.retry = () => this.retry(label, invocation);
    history.attempts.push(attempt);
    const kind = Object.keys(this.containers).find((name) => this.containers[name] === container);
    this.note(attempt, `begins in the ${kind} container, payload ${request?.payload || "-"}, clock ${skewMs} ms ahead`);

    const input = structuredClone(event());
    attempt.actor = world.invoke((context) => handler(input, context), {
      functionName,
      timeoutMs,
      skewMs,
      runsOn: random.chance(0.5),
      route: (call) => carry(this, attempt, call),
    });
    const ended = attempt.actor.ended.then((ending) => {
      Object.assign(attempt, { ended: this.stamp(), response: ending.value });
      this.note(attempt, describeEnding(ending).replaceAll(this.tablePrefix, ""));
      return ending;
    });
    return Promise.race([ended, world.sleep(timeoutMs + 1).then(() => ({ kind: "timed out" }))]);
  }

  /** Impatient during a storm, and by the book after it. Gives the final answer. */
  async retry(label, invocation) {
    for (let calmTries = 0; calmTries < MOST_CALM_TRIES; ) {
      const ending = await this.invoke(label, invocation);
      if (ending.kind === "returned" && isFinalAnswer(ending.value)) return ending.value;
      await this.world.sleep(this.strikes(1) ? this.random.between(100, 15_000) : retryDelayMs(ending, ++calmTries));
    }
    this.history.unanswered.push(this.history.attempts.findLast((attempt) => attempt.label === label));
  }
}
