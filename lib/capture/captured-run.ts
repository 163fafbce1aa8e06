// One run of a handler under capture. Its writes stay pending until one of two things commits them: the response,
// or a call that must leave the process.
import { AsyncResource } from "node:async_hooks";
import { channel } from "node:diagnostics_channel";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { IdempotencyError } from "../base/errors.ts";
import type { Captured } from "../engine/capture.ts";
import type { Exit } from "../engine/outcome.ts";
import { canRerun } from "../engine/rerun.ts";
import type { Run } from "../engine/run.ts";
import type { Obstacle } from "../engine/run-view.ts";
import { classify, type Source } from "../engine/source.ts";
import type { Staged } from "../engine/transaction.ts";
import type { KeyRecord } from "../format/record.ts";
import { type Changes, steppedAside, withEvents } from "../format/transitions.ts";
import { dynamoDb } from "../store/client.ts";
import { type OutsideCall, reasonFor } from "./calls.ts";
import { Tables } from "./dynamodb/tables.ts";
import { isLostRace, LOST_RACE, rejected, withoutCapture } from "./lost-run.ts";
import { eventIdsOf, fits, type PendingWrite, roomLeft } from "./pending.ts";
import { type GatedRun, openRuns, RUNS_CHANNEL, shared, uncaptured } from "./process.ts";

/**
 * - `capturing`: writes are kept pending.
 * - `committing`: calls wait to learn which of the next two follows.
 * - `direct`: calls go straight through.
 * - `abandoned`: the handler was told of writes that will never be made, so nothing more may leave.
 */
type State = "capturing" | "committing" | "direct" | "abandoned";

/** Until then an abandoned run's calls fail rather than hang, so that it gives back what it holds, such as a mutex. */
const MOST_REFUSALS = 1000;
const TOO_MUCH = "is more than one transaction holds: 99 writes and 4 MB. Split the request.";

export class CapturedRun implements Captured, GatedRun {
  readonly run: Run;
  /** The kit's. */
  readonly client: DynamoDBClient;
  readonly tables: Tables;
  pending: PendingWrite[] = [];
  /** How many outbox entries it has named. */
  sends = 0;
  hasEnded = false;
  /** Resolves if the run is abandoned. */
  readonly abandoned: Promise<void>;
  readonly #begun = new Set<Promise<unknown>>();
  readonly #engineContext = new AsyncResource("CapturedRun");
  readonly #decided: Promise<void>;
  #state: State = "capturing";
  #decide = (): void => {};
  #onAbandoned = (): void => {};
  #hasWarned = false;
  #refusals = 0;

  constructor(run: Run) {
    this.run = run;
    this.client = dynamoDb(run.request.settings.client);
    this.tables = new Tables(this.client);
    this.#decided = new Promise((resolve) => {
      this.#decide = resolve;
    });
    this.abandoned = new Promise((resolve) => {
      this.#onAbandoned = resolve;
    });
    shared().runs = new Set([...openRuns(), this]);
    channel(RUNS_CHANNEL).publish({});
  }

  get isCapturing(): boolean {
    return this.#state === "capturing";
  }

  get isAbandoned(): boolean {
    return this.#state === "abandoned";
  }

  get hasRefused(): boolean {
    return this.#refusals > 0;
  }

  hasTimedOut(): boolean {
    return this.run.request.invocation.hasTimedOut();
  }

  /** Keeps all of `writes` pending, or says why it keeps none. */
  keep(writes: PendingWrite[]): { why: string } | undefined {
    if (!fits([...this.pending, ...writes], this.run.staged.room)) return { why: TOO_MUCH };
    this.pending.push(...writes);
    return undefined;
  }

  admit(call: OutsideCall): Promise<void> | undefined {
    if (this.isCapturing && call.isRead && !this.pending.length) return undefined;
    if (this.isCapturing) this.stepAside(reasonFor(call));
    if (this.#state === "direct") return undefined;
    // A module may keep the promise of such a call, for a secret say, and a rejected one would fail every later request.
    const isExempt = call.isHarmless && !this.hasEnded;
    return this.#decided.then(async () => {
      if (!this.isAbandoned || isExempt) return;
      // A loop that retries at once must not starve the next run, nor go on for ever.
      await (this.hasEnded && this.#refusals > MOST_REFUSALS ? new Promise(() => {}) : nextTurn());
      throw this.#refusal(call);
    });
  }

  admitAtOnce(call: OutsideCall): Error | undefined {
    const reason = reasonFor(call);
    // The pending writes cannot be committed first, so the handler starts again and makes them itself.
    if (this.isCapturing && this.pending.length && canRerun(this.run, "restart"))
      this.#abandon(withoutCapture(this.run, reason));
    // Another request may have won what this one was told it had won.
    else if (this.isCapturing && this.pending.some(isConditional)) this.#abandon(LOST_RACE);
    else if (this.isCapturing) this.stepAside(reason);
    return this.isAbandoned ? this.#refusal(call) : undefined;
  }

  /** Commits what is pending, and marks the record. Never rejects. */
  async stepAside(reason: string): Promise<void> {
    if (!this.isCapturing) return this.#decided;
    const { settings, isKeyless } = this.run.request;
    // No retry can find the record of a request without a key, so a hold would only page someone.
    const holds = settings.afterCrash !== "rerun" && !isKeyless;
    const failure = await this.#flush((record) => steppedAside(record, holds));
    if (failure) return this.#abandon(failure);
    this.#asKit(() => this.run.report("unprotected", { reason }));
    channel(RUNS_CHANNEL).publish({ reason });
    this.#become("direct");
  }

  /** The commit waits for `call` until it settles, or says that it has `passed` the gate. */
  track<Result>(call: (passed: () => void) => Promise<Result>): Promise<Result> {
    let result!: Promise<Result>;
    const begun: Promise<unknown> = new Promise<void>((passed) => {
      result = call(passed);
      result.then(() => passed(), passed);
    }).then(() => this.#begun.delete(begun));
    this.#begun.add(begun);
    return result;
  }

  /** When the handler has ended: waits for the calls that it began. Never rejects. */
  async drain(): Promise<void> {
    this.hasEnded = true;
    while (this.#begun.size && this.isCapturing) {
      await Promise.all(this.#begun);
      // What follows such a call may be another.
      await nextTurn();
    }
    if (!this.isCapturing) return this.#decided;
    if (!fits(this.pending, this.run.staged.room)) await this.stepAside(`What is captured and staged ${TOO_MUCH}`);
    else this.#state = "committing";
  }

  async commit(staged: Staged, commit: (all: Staged) => Promise<Obstacle | undefined>): Promise<Obstacle | undefined> {
    const writes = this.pending.splice(0);
    const failure = await commit({
      actions: [...staged.actions, ...writes.map(({ action }) => action)],
      eventIds: [...staged.eventIds, ...eventIdsOf(writes)],
      room: roomLeft(writes, staged.room),
      explain: (written) =>
        writes.length && isLostRace(written, staged.actions.length) ? LOST_RACE : staged.explain(written),
    }).catch((error) => {
      if (!writes.length) throw error;
      return rejected(this.run, error);
    });
    if (failure && writes.length) this.#become("abandoned");
    if (!failure && this.#state === "committing") this.#become("direct");
    return failure;
  }

  async commitIfRefused(exit: Exit): Promise<Obstacle | undefined> {
    if (!this.pending.length || !isUnstoredRefusal(exit, this.run.request.source)) return undefined;
    const failure = await this.#flush(() => ({}));
    this.#become(failure ? "abandoned" : "direct");
    return failure;
  }

  close(isRerun: boolean): void {
    const discarded = this.pending.splice(0).length;
    if (this.#state === "committing") this.#become(discarded || isRerun ? "abandoned" : "direct");
    if (!discarded || this.run.interruption) return;
    const what = `${discarded} captured ${discarded > 1 ? "writes were" : "write was"} discarded, since the request failed.`;
    this.run.report("warning", {
      reason: `${what} A write that must outlive a failure belongs in \`uncaptured\`.`,
    });
  }

  async #flush(mark: (record: KeyRecord) => Changes): Promise<Obstacle | undefined> {
    this.#state = "committing";
    const { attempt } = this.run;
    const writes = this.pending.splice(0);
    // The caller has been told that this request failed. The engine leaves its key alone.
    if (this.hasTimedOut()) return LOST_RACE;
    try {
      const written = await this.#asKit(() =>
        attempt.write(
          (record) => ({ ...mark(record), ...withEvents(record, eventIdsOf(writes)) }),
          writes.map(({ action }) => action),
        ),
      );
      if (written.kind === "written") return undefined;
      return isLostRace(written) ? LOST_RACE : (written as Obstacle);
    } catch (error) {
      return rejected(this.run, error);
    }
  }

  /** Leaves the handler's async context, for that of the engine. */
  #asKit<Result>(work: () => Result): Result {
    return this.#engineContext.runInAsyncScope(() => uncaptured(work));
  }

  #abandon(failure: Obstacle): void {
    this.run.interruption ??= failure;
    this.#become("abandoned");
  }

  #become(state: State): void {
    this.#state = state;
    shared().runs.delete(this);
    this.#decide();
    if (state === "abandoned") this.#onAbandoned();
  }

  #refusal({ name }: OutsideCall): Error {
    this.#refusals++;
    const message = `${name} was not sent: this captured of the handler is over, and its writes were discarded.`;
    if (this.hasEnded && !this.#hasWarned) {
      this.#hasWarned = true;
      const reason = `${message} Await the call, or start work that outlives a request inside \`uncaptured\`.`;
      this.#asKit(() => this.run.report("warning", { reason }));
    }
    return new IdempotencyError("attempt_ended", message);
  }
}

/** Off HTTP a `statusCode` is some other service's, and a throw brings a retry that would make the writes again. */
function isUnstoredRefusal(exit: Exit, source: Source): boolean {
  if (!source.isHttp) return false;
  if (exit.kind === "thrown") {
    // Hono's and Express's errors have a `status`.
    const { status, statusCode = status } = Object(exit.error);
    return /^4\d\d$/.test(`${statusCode}`);
  }
  // A client retries the other unstored statuses, such as 408, by itself, which would make the writes again.
  return /^status (401|403|429)$/.test(`${classify(source, exit.result).label}`);
}

function isConditional({ action }: PendingWrite): boolean {
  return Object.values(action)[0].ConditionExpression !== undefined;
}
