import type { Untyped } from "../base/checks.ts";
import { invalidOptions } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Observation, ObservationType } from "../base/observe.ts";
import type { Span } from "../base/trace.ts";
import { derivedId } from "../format/record.ts";
import type { Attempt } from "./attempt.ts";
import type { Captured } from "./capture.ts";
import { requestStorage } from "./current.ts";
import type { Idempotency, StepOptions, Transaction } from "./handler-api.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Exit } from "./outcome.ts";
import { thrown } from "./outcome.ts";
import type { Obstacle, RunView } from "./run-view.ts";
import { StepRunner } from "./steps/runner.ts";
import { StagedTransaction } from "./transaction.ts";

const MOST_IDS_KEPT = 100;

/** Leads from a `context.idempotency` back to its run, through a function, so that logging the one shows nothing of the other. */
const RUN = Symbol.for("lambda-idempotency-kit.run");

function runOf(context: Untyped): Run | undefined {
  const run = context?.[RUN]?.();
  return run?.hasEnded ? undefined : run;
}

/** The run whose handler is calling, while it lasts. */
export function enclosingRun(): Run | undefined {
  return runOf(requestStorage().getStore());
}

/** A second layer of the kit round the same key would take the first for a duplicate, and the handler would never run. */
export function refuseSecondLayer({ invocation, settings, pk }: KeyedRequest): void {
  const outer = runOf(invocation.enclosing);
  if (outer?.request.pk === pk && outer.request.settings !== settings) {
    throw invalidOptions("Two layers of the kit protect this request. Remove the outer one.");
  }
}

/** One run of the handler: what it is given, and what it has staged so far. */
export class Run implements RunView {
  readonly request: KeyedRequest;
  readonly attempt: Attempt;
  readonly span: Span;
  readonly ids: Set<string> = new Set();
  readonly steps: StepRunner = new StepRunner(this);
  /** Commits with the result. */
  readonly staged: StagedTransaction;
  /** The handler's `context.idempotency`. */
  readonly once: Idempotency;
  readonly number: number;
  interruption: Obstacle | undefined;
  /** Why a write, an event or a step was refused. The rest of the request must not commit without it. */
  spoiledBy: unknown;
  hasEnded = false;

  constructor(request: KeyedRequest, attempt: Attempt, span: Span, number = 1) {
    const { record } = attempt;
    this.request = request;
    this.attempt = attempt;
    this.span = span;
    this.number = number;
    this.staged = new StagedTransaction(this, "commit");
    const itself = (): Run => this;
    const own: Omit<Idempotency, keyof Transaction> & { [RUN]: unknown } = {
      [RUN]: itself,
      key: record.key,
      tenant: record.tenant,
      input: request.input,
      ...(request.hooks?.resumer === "resume" && { isResumed: true }),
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
        request.hooks?.onStep?.(result);
        return result as Promise<Result>;
      },
    };
    this.once = Object.assign(own, this.staged.api);
  }

  get isInStep(): boolean {
    return this.steps.running > 0;
  }

  get captured(): Captured | undefined {
    return this.request.settings.capture?.of(this);
  }

  /** The handler reads again, under the same attempt. */
  next(): Run {
    return new Run(this.request, this.attempt, this.span, this.number + 1);
  }

  /** Never rejects. */
  call(handler: (idempotency: Idempotency) => unknown): Promise<Exit> {
    const { capture } = this.request.settings;
    const call = (): unknown => requestStorage().run(this.once, handler, this.once);
    const work = async (): Promise<Exit> => {
      await this.request.hooks?.beforeRun?.(this.attempt.record);
      return { kind: "result", result: await (capture && !this.request.isDisabled ? capture.run(this, call) : call()) };
    };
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
    if (this.hasEnded || this.interruption || this.request.invocation.hasTimedOut()) {
      throw new IdempotencyError("attempt_ended", "This attempt has ended or timed out, and can stage nothing more.");
    }
    if (this.spoiledBy) throw this.spoiledBy;
  }

  report(type: ObservationType, details?: Partial<Observation>): void {
    this.request.report(type, { attempt: this.attempt.record.attempt, ...details });
  }
}
