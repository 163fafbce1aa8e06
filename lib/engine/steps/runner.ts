import { IdempotencyError } from "../../base/errors.ts";
import type { StepOptions } from "../handler-api.ts";
import type { Failure, Owner } from "../owner.ts";
import type { Verdict } from "../source.ts";
import { runStep } from "./step.ts";

/** Runs one attempt's steps, and knows whether they let it commit. */
export class StepRunner {
  /** Set when a step could not go on. */
  interruption: Failure | undefined;
  readonly #owner: Owner;
  readonly #reached: string[] = [];
  #running = 0;

  constructor(owner: Owner) {
    this.#owner = owner;
  }

  async run(name: string, options: StepOptions<unknown>): Promise<unknown> {
    this.#owner.assertOpen();
    const mistake = this.#owner.ownership.forbidsSteps ?? this.#mistakeIn(name, options);
    if (mistake) throw new IdempotencyError("invalid_step", `Step ${JSON.stringify(name)} ${mistake}.`);
    this.#reached.push(name);
    this.#running++;
    try {
      return await runStep(this.#owner, name, options, (failure, cause) => {
        this.interruption ??= failure;
        const message = `Step ${JSON.stringify(name)} cannot go on. The kit answers this request.`;
        throw new IdempotencyError("attempt_ended", message, { cause });
      });
    } finally {
      this.#running--;
    }
  }

  /** Why the handler's result must not be stored, if a step is the reason. */
  blocksCommit(verdict: Verdict): Failure | undefined {
    // A retry that gives an error before reaching a finished step has mistaken that step's effect for somebody else's.
    const unsettled = this.#owner.ownership.record.steps?.find(
      ({ name, status }) => status === "open" || (verdict.kind === "final-error" && !this.#reached.includes(name)),
    );
    return unsettled || this.#running ? { kind: "step-unknown", step: unsettled?.name ?? "" } : undefined;
  }

  #mistakeIn(name: string, options: Partial<StepOptions<unknown>>): string | undefined {
    if (!/^.{1,100}$/.test(name ?? "")) return "needs a name of 1 to 100 characters";
    if (this.#reached.includes(name)) return "was already called: give each call its own name";
    return options.run && options.recover ? undefined : "needs `run` and `recover`";
  }
}
