import type { Untyped } from "../base/checks.ts";
import { invalidOptions } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Observation, ObservationType } from "../base/observe.ts";
import type { Span } from "../base/trace.ts";
import { derivedId } from "../format/record.ts";
import type { AttemptView } from "./attempt-view.ts";
import { requestStorage } from "./current.ts";
import type { Idempotency, StepOptions, Transaction } from "./handler-api.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Exit } from "./outcome.ts";
import { thrown } from "./outcome.ts";
import type { Ownership } from "./ownership.ts";
import { StepRunner } from "./steps/runner.ts";
import { StagedTransaction } from "./transaction.ts";

const MOST_IDS_KEPT = 100;

/** Leads from a `context.idempotency` back to its attempt, through a function, so that logging the one shows nothing of the other. */
const ATTEMPT = Symbol.for("lambda-idempotency-kit.attempt");

function attemptOf(context: Untyped): Attempt | undefined {
  const attempt = context?.[ATTEMPT]?.();
  return attempt?.hasEnded ? undefined : attempt;
}

/** The attempt whose handler is calling, while it lasts. */
export function enclosingAttempt(): Attempt | undefined {
  return attemptOf(requestStorage().getStore());
}

/** A second layer of the kit round the same key would take the first for a duplicate, and the handler would never run. */
export function refuseSecondLayer({ invocation, settings, pk }: KeyedRequest): void {
  const outer = attemptOf(invocation.enclosing);
  if (outer?.request.pk === pk && outer.request.settings !== settings) {
    throw invalidOptions("Two layers of the kit protect this request. Remove the outer one.");
  }
}

/** One run of the handler: what it is given, and what it has staged so far. */
export class Attempt implements AttemptView {
  readonly request: KeyedRequest;
  readonly ownership: Ownership;
  readonly span: Span;
  readonly ids: Set<string> = new Set();
  readonly steps: StepRunner = new StepRunner(this);
  /** Commits with the result. */
  readonly staged: StagedTransaction;
  /** The handler's `context.idempotency`. */
  readonly context: Idempotency;
  /** How many times this invocation has run the handler, this run included. */
  readonly runs: number;
  /** Why a write, an event or a step was refused. The rest of the request must not commit without it. */
  spoiledBy: unknown;
  hasEnded = false;

  constructor(request: KeyedRequest, ownership: Ownership, span: Span, runs = 1) {
    const { record } = ownership;
    this.request = request;
    this.ownership = ownership;
    this.span = span;
    this.runs = runs;
    this.staged = new StagedTransaction(this, "commit");
    const itself = (): Attempt => this;
    const own: Omit<Idempotency, keyof Transaction> & { [ATTEMPT]: unknown } = {
      [ATTEMPT]: itself,
      key: record.key,
      tenant: record.tenant,
      input: request.input,
      attempt: record.attempt,
      id: (name) => {
        const id = derivedId(record, "id", name);
        if (this.ids.size < MOST_IDS_KEPT) this.ids.add(id);
        return id;
      },
      step: <Result>(name: string, options: StepOptions<Result>) => {
        const result = this.steps.run(name, options);
        // A step that the handler did not wait for must not take the process down.
        result.catch(() => {});
        return result as Promise<Result>;
      },
    };
    this.context = Object.assign(own, this.staged.api);
  }

  /** Never rejects. */
  run(handler: (idempotency: Idempotency) => unknown): Promise<Exit> {
    const { capture } = this.request.settings;
    const call = (): unknown => requestStorage().run(this.context, handler, this.context);
    const work = async (): Promise<Exit> => ({
      kind: "result",
      result: await (capture && !this.request.isDisabled ? capture.run(this, call) : call()),
    });
    return this.span.run(work).catch(thrown);
  }

  orSpoil(call: () => void): void {
    const { warn, invocation } = this.request;
    warn(invocation.durable && "Stage outside `context.step`, which is skipped after a wait.");
    try {
      call();
    } catch (error) {
      this.spoiledBy ??= error;
      throw error;
    }
  }

  assertOpen(): void {
    if (this.hasEnded || this.steps.interruption || this.request.invocation.hasTimedOut()) {
      throw new IdempotencyError("attempt_ended", "This attempt has ended or timed out, and can stage nothing more.");
    }
    if (this.spoiledBy) throw this.spoiledBy;
  }

  report(type: ObservationType, details?: Partial<Observation>): void {
    this.request.report(type, { attempt: this.ownership.record.attempt, ...details });
  }
}
