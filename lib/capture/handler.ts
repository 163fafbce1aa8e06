// What capture does round one run of the handler.
import { invalidOptions } from "../base/checks.ts";
import type { Attempt } from "../engine/attempt.ts";
import type { StepOptions } from "../engine/handler-api.ts";
import type { Ownership } from "../engine/ownership.ts";
import { whyUncapturable } from "./lost-run.ts";
import { currentRun, shared, uncaptured } from "./process.ts";
import { CapturedRun } from "./run.ts";
import { snapshot } from "./snapshot.ts";

/** An abandoned run's calls fail at once, so it mostly ends at once. One that retries them is waited for this long. */
const UNWIND_MS = 1000;

/** All runs of one invocation have one ownership. */
const eventRestorers = new WeakMap<Ownership, () => void>();
const runs = new WeakMap<Attempt, CapturedRun>();

export function runOf(attempt: Attempt): CapturedRun | undefined {
  return runs.get(attempt);
}

export async function runCaptured(attempt: Attempt, handler: () => unknown): Promise<unknown> {
  const { ownership, request } = attempt;
  if (request.invocation.durable) {
    throw invalidOptions(
      "A durable function cannot `capture`: a wait would discard the writes of steps that never run again. " +
        "Drop `capture`, and stage writes outside `context.step`.",
    );
  }
  await currentRun()?.admit({ name: "A handler under capture of its own", isRead: false });
  if (attempt.runs > 1) eventRestorers.get(ownership)?.();
  else if (!request.runsOnce) eventRestorers.set(ownership, snapshot(request.source.event, request.input));

  const run = new CapturedRun(attempt);
  runs.set(attempt, run);
  guardSteps(run);
  let unwinding: NodeJS.Timeout | undefined;
  try {
    const reason = whyUncapturable(attempt);
    if (reason) await run.stepAside(reason);
    if (run.isAbandoned) return undefined;
    return await new Promise((resolve, reject) => {
      run.abandoned.then(() => {
        if (!run.hasEnded) unwinding = setTimeout(resolve, UNWIND_MS);
      });
      shared()
        .context.run(run, async () => handler())
        .then(resolve, reject);
    });
  } finally {
    clearTimeout(unwinding);
    await run.drain();
  }
}

/** A step has its own protection, so its calls pass. Only what is pending must be committed before them. */
function guardSteps(run: CapturedRun): void {
  const { context } = run.attempt;
  const { step } = context;
  context.step = <Result>(name: string, options: StepOptions<Result>): Promise<Result> => {
    const why = "begins while writes are pending. Stage them in the step's `prepare`.";
    const admit = (): Promise<void> | undefined =>
      run.admit({ name: `Step ${JSON.stringify(name)}`, isRead: true, why });
    const prepare: typeof options.prepare = async (transaction) => {
      await shared().context.run(run, () => options.prepare?.(transaction));
      await admit();
    };
    const start = (): Promise<Result> =>
      uncaptured(() =>
        step(name, options?.prepare ? Object.create(options, { prepare: { value: prepare } }) : options),
      );
    const admitted = admit();
    const result = admitted ? admitted.then(start) : start();
    result.catch(() => {});
    return result;
  };
}
