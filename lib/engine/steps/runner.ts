import { setTimeout as sleep } from "node:timers/promises";
import { checkNumber, unknownOptions } from "../../base/checks.ts";
import { IdempotencyError } from "../../base/errors.ts";
import type { StepRecord } from "../../format/record.ts";
import type { AttemptView, Failure } from "../attempt-view.ts";
import type { StepOptions } from "../handler-api.ts";
import { warnOfRedrive } from "../identify.ts";
import type { Verdict } from "../source.ts";
import { runStep } from "./step.ts";

/** Steps that run side by side are not reached in the same order every time. */
const REACH_WITHIN_MS = 1000;

/** Runs one attempt's steps, and knows whether they let it commit. */
export class StepRunner {
  /** Set when a step could not go on. */
  interruption: Failure | undefined;
  running = 0;
  readonly #attempt: AttemptView;
  readonly #reached: string[] = [];
  readonly #finished: string[] = [];

  constructor(attempt: AttemptView) {
    this.#attempt = attempt;
  }

  async run(name: string, options: StepOptions<unknown>): Promise<unknown> {
    const attempt = this.#attempt;
    attempt.assertOpen();
    attempt.orSpoil(() => this.#check(name, options));
    const interrupt = (failure: Failure, cause?: unknown): never => {
      this.interruption ??= failure;
      const message = `Step ${JSON.stringify(name)} cannot go on. The kit answers this request.`;
      throw new IdempotencyError("attempt_ended", message, { cause });
    };
    this.#reached.push(name);
    this.running++;
    try {
      // A release may have renamed a recorded step to this one, whose call would then be made twice.
      const isNew = !this.#recorded.some((step) => step.name === name);
      const missed = isNew && (await this.#neverReached());
      if (missed) {
        attempt.request.warn(
          `Step ${JSON.stringify(name)} came before the recorded ${JSON.stringify(missed)}. Keep steps' names and order, or resolve the key.`,
        );
        interrupt({ kind: "step-unknown", step: missed });
      }
      const result = await runStep(attempt, name, options, interrupt);
      this.#finished.push(name);
      return result;
    } finally {
      this.running--;
    }
  }

  /** Why the handler's result must not be stored, if a step is the reason. */
  blocksCommit(verdict: Verdict | undefined): Failure | undefined {
    // A retry that gives an error before reaching a finished step has mistaken that step's effect for somebody else's.
    const unsettled = this.#recorded.find(
      ({ name, status }) => !this.#finished.includes(name) && (status === "open" || verdict?.kind === "final-error"),
    );
    return unsettled || this.running ? { kind: "step-unknown", step: unsettled?.name ?? "" } : undefined;
  }

  get #recorded(): StepRecord[] {
    return this.#attempt.ownership.record.steps ?? [];
  }

  async #neverReached(): Promise<string | undefined> {
    const missed = (): string | undefined => this.#recorded.find(({ name }) => !this.#reached.includes(name))?.name;
    const patienceMs = Math.min(REACH_WITHIN_MS, this.#attempt.request.invocation.remainingMs() / 4);
    for (let waitedMs = 0; missed() && waitedMs < patienceMs; waitedMs += 50) await sleep(50);
    return missed();
  }

  #check(name: string, options: Partial<StepOptions<unknown>>): void {
    const { ownership, request } = this.#attempt;
    const refuseIf = (isWrong: unknown, what: unknown): void => {
      if (isWrong) throw new IdempotencyError("invalid_step", `Step ${JSON.stringify(name)} ${what}.`);
    };
    refuseIf(ownership.forbidsSteps, ownership.forbidsSteps);
    refuseIf(!/^.{1,100}$/.test(name ?? ""), "needs a name of 1 to 100 characters");
    refuseIf(this.#reached.includes(name), "was already called: give each call its own name");
    refuseIf(!options.run || !options.recover, "needs `run` and `recover`");
    checkNumber("timeoutMs", options.timeoutMs, 1);
    checkNumber("settleMs", options.settleMs, 0);
    request.warn(unknownOptions(options, ["prepare", "run", "recover", "timeoutMs", "settleMs"]));
    warnOfRedrive(request);
  }
}
