import { errorName, IdempotencyError } from "../../base/errors.ts";
import type { StepRecord } from "../../format/record.ts";
import { withEvents, withStep } from "../../format/transitions.ts";
import { afterFailedWrite, type Owner } from "../commit.ts";
import type { StepOptions } from "../handler-api.ts";
import { type Outcome, retryLater } from "../outcome.ts";
import type { Verdict } from "../source.ts";
import type { StagedTransaction } from "../transaction.ts";
import { runStep } from "./step.ts";

interface StepOwner extends Owner {
  assertOpen(): void;
  newTransaction(name: string): StagedTransaction;
}

/** Runs one attempt's steps, and knows whether they let it commit. */
export class StepRunner {
  /** Set when a step could not go on. It decides the outcome, whatever the handler then returns or throws. */
  interruption: (() => Promise<Outcome>) | undefined;
  readonly #owner: StepOwner;
  readonly #reached: string[] = [];
  #running = 0;

  constructor(owner: StepOwner) {
    this.#owner = owner;
  }

  async run(name: string, options: StepOptions<unknown>): Promise<unknown> {
    const owner = this.#owner;
    owner.assertOpen();
    const mistake = this.#mistakeIn(name, options);
    if (mistake) throw new IdempotencyError("invalid_step", `Step ${JSON.stringify(name)} ${mistake}.`);
    this.#reached.push(name);
    this.#running++;
    try {
      return await runStep(
        {
          record: () => owner.held.record,
          assertOpen: () => owner.assertOpen(),
          report: (type, step) => owner.report(type, { step }),
          save: (step, prepare) => this.#save(step, prepare),
          giveUp: (step, retryAfterMs, cause) =>
            this.#interrupt(step, () => this.#unknown(step, retryAfterMs, cause), cause),
        },
        name,
        options,
      );
    } finally {
      this.#running--;
    }
  }

  /** Ends the attempt if its steps forbid storing the handler's result. */
  blocksCommit(verdict: Verdict): Promise<Outcome> | undefined {
    if (this.interruption) return this.interruption();
    // A retry that refuses before reaching a finished step has mistaken that step's effect for somebody else's.
    const unsettled = this.#owner.held.record.steps?.find(
      ({ name, status }) => status === "open" || (verdict.kind === "final-error" && !this.#reached.includes(name)),
    );
    return unsettled || this.#running ? this.#unknown(unsettled?.name ?? "") : undefined;
  }

  #mistakeIn(name: string, options: Partial<StepOptions<unknown>>): string | undefined {
    if (this.#owner.request.settings.reserve === "at-commit") return 'cannot run with `reserve: "at-commit"`';
    if (!/^.{1,100}$/.test(name ?? "")) return "needs a name of 1 to 100 characters";
    if (this.#reached.includes(name)) return "was already called: give each call its own name";
    return options.run && options.recover ? undefined : "needs `run` and `recover`";
  }

  async #save(step: StepRecord, prepare: StepOptions<unknown>["prepare"]): Promise<void> {
    const owner = this.#owner;
    const staged = owner.newTransaction(`step ${step.name}`);
    await prepare?.(staged.transaction);
    staged.seal();
    const written = await owner.held.write((record) => {
      // Checked in its turn: the write before may have been another step's refusal, which is about to be stored.
      owner.assertOpen();
      return { ...withStep(record, step), ...withEvents(record, staged.eventIds), ids: [...owner.ids] };
    }, staged.actions);
    if (written.kind !== "written") this.#interrupt(step.name, () => afterFailedWrite(owner, written, staged));
  }

  #interrupt(step: string, end: () => Promise<Outcome>, cause?: unknown): never {
    this.interruption ??= end;
    throw new IdempotencyError(
      "attempt_ended",
      `Step ${JSON.stringify(step)} cannot go on. The kit answers this request.`,
      { cause },
    );
  }

  #unknown(step: string, retryAfterMs?: number, cause?: unknown): Promise<Outcome> {
    this.#owner.report("step_unknown", { step, reason: cause === undefined ? undefined : errorName(cause) });
    return this.#owner.held.release("outcome_unknown", callUnknown(retryAfterMs, cause));
  }
}

export function callUnknown(retryAfterMs?: number, cause?: unknown): Outcome {
  return retryLater("outcome_unknown", "The outcome of an outside call is not known yet.", retryAfterMs, cause);
}
