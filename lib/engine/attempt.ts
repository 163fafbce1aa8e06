import { tableName } from "../base/checks.ts";
import { IdempotencyError } from "../base/errors.ts";
import type { Observation, ObservationType } from "../base/observe.ts";
import { outboxItem } from "../format/outbox-event.ts";
import { derivedId, type KeyRecord } from "../format/record.ts";
import { marshallOptionsOf } from "../store/client.ts";
import { commit, type Owner, releaseAfter } from "./commit.ts";
import type { Idempotency, StepOptions } from "./handler-api.ts";
import type { KeyedRequest } from "./identify.ts";
import { inProgress, type Outcome } from "./outcome.ts";
import { type Ownership, reservedKey, unreservedKey } from "./ownership.ts";
import { classify } from "./source.ts";
import { callUnknown, StepRunner } from "./steps/runner.ts";
import { StagedTransaction } from "./transaction.ts";

const MOST_IDS_KEPT = 100;

/** One run of the handler. Exactly one of `finish`, `fail` and `abandon` ends it. */
export class Attempt implements Owner {
  /** What the handler gets. */
  readonly context: Idempotency;
  readonly request: KeyedRequest;
  readonly held: Ownership;
  readonly ids: Set<string> = new Set();
  readonly #steps = new StepRunner(this);
  readonly #staged: StagedTransaction;
  #hasEnded = false;

  constructor(request: KeyedRequest, record: KeyRecord) {
    this.request = request;
    this.held = (request.settings.reserve === "at-commit" ? unreservedKey : reservedKey)(request, record);
    this.#staged = this.newTransaction("commit");
    const { put, update, delete: remove, check, emit } = this.#staged.transaction;
    this.context = {
      put,
      update,
      delete: remove,
      check,
      emit,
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
        const result = this.#steps.run(name, options);
        // A step that the handler did not wait for must not take the process down.
        result.catch(() => {});
        return result as Promise<Result>;
      },
    };
  }

  /** Whether `fail` will answer in place of the handler's error. */
  get isInterrupted(): boolean {
    return this.#steps.interruption !== undefined;
  }

  /** The handler returned. */
  finish(result: unknown): Promise<Outcome> {
    this.#hasEnded = true;
    const verdict = classify(this.request.source, result);
    if (this.request.invocation.hasTimedOut()) {
      return this.abandon(verdict.kind === "retryable" ? { kind: "result", result } : inProgress());
    }
    return this.#steps.blocksCommit(verdict) ?? commit(this, result, verdict, this.#staged);
  }

  /** The handler threw. */
  fail(error: unknown): Promise<Outcome> {
    this.#hasEnded = true;
    if (this.request.invocation.hasTimedOut()) {
      return this.abandon(this.isInterrupted ? callUnknown() : { kind: "thrown", error });
    }
    return this.#steps.interruption?.() ?? releaseAfter(this, error);
  }

  /** The invocation timed out. The handler may still be running, so the key stays taken until its lease ends. */
  async abandon(outcome: Outcome): Promise<Outcome> {
    this.#hasEnded = true;
    this.report("timeout");
    return outcome;
  }

  /** `name` keeps the ids of one transaction's events apart from another's. */
  newTransaction(name: string): StagedTransaction {
    const { settings, scope, trace } = this.request;
    return new StagedTransaction({
      marshallOptions: marshallOptionsOf(settings.client),
      assertOpen: () => this.assertOpen(),
      outboxPut: (position, type, data, { version, subject = scope.resource || this.ids.values().next().value }) => {
        const id = derivedId(this.held.record, "event", `${name} ${position}`);
        return {
          TableName: tableName(settings.outboxTable, "outboxTable", "OUTBOX_TABLE"),
          Item: outboxItem({ id, type, data, position, subject, version }, scope, trace),
        };
      },
    });
  }

  assertOpen(): void {
    if (this.#hasEnded || this.isInterrupted || this.request.invocation.hasTimedOut()) {
      throw new IdempotencyError("attempt_ended", "This attempt has ended or timed out, and can stage nothing more.");
    }
  }

  report(type: ObservationType, details?: Partial<Observation>): void {
    this.request.report(type, { attempt: this.held.record.attempt, ...details });
  }
}
