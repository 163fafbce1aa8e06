import { IdempotencyError } from "../base/errors.ts";
import type { Observation, ObservationType } from "../base/observe.ts";
import type { Span } from "../base/trace.ts";
import { derivedId } from "../format/record.ts";
import type { Idempotency, StepOptions } from "./handler-api.ts";
import type { KeyedRequest } from "./identify.ts";
import type { Exit } from "./outcome.ts";
import { thrown } from "./outcome.ts";
import type { Owner } from "./owner.ts";
import type { Ownership } from "./ownership.ts";
import { StepRunner } from "./steps/runner.ts";
import { StagedTransaction } from "./transaction.ts";

const MOST_IDS_KEPT = 100;

/** One run of the handler: what it is given, and what it has staged so far. */
export class Attempt implements Owner {
  readonly request: KeyedRequest;
  readonly ownership: Ownership;
  readonly span: Span;
  readonly ids: Set<string> = new Set();
  readonly steps: StepRunner = new StepRunner(this);
  /** Commits with the result. */
  readonly staged: StagedTransaction;
  /** The handler's `context.idempotency`. */
  readonly context: Idempotency;
  hasEnded = false;

  constructor(request: KeyedRequest, ownership: Ownership, span: Span) {
    const { record } = ownership;
    this.request = request;
    this.ownership = ownership;
    this.span = span;
    this.staged = new StagedTransaction(this, "commit");
    this.context = {
      ...this.staged.api,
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
  }

  /** Never rejects. */
  run(handler: (idempotency: Idempotency) => unknown): Promise<Exit> {
    return this.span
      .run(async (): Promise<Exit> => ({ kind: "result", result: await handler(this.context) }))
      .catch(thrown);
  }

  assertOpen(): void {
    if (this.hasEnded || this.steps.interruption || this.request.invocation.hasTimedOut()) {
      throw new IdempotencyError("attempt_ended", "This attempt has ended or timed out, and can stage nothing more.");
    }
  }

  report(type: ObservationType, details?: Partial<Observation>): void {
    this.request.report(type, { attempt: this.ownership.record.attempt, ...details });
  }
}
