// What capture does round one run of the handler.
import { invalidOptions } from "../base/checks.ts";
import type { Attempt } from "../engine/attempt.ts";
import type { StepOptions } from "../engine/handler-api.ts";
import type { Run } from "../engine/run.ts";
import { CapturedRun } from "./captured-run.ts";
import { whyUncapturable } from "./lost-run.ts";
import { currentRun, shared, uncaptured } from "./process.ts";
import { snapshot } from "./snapshot.ts";

/** An abandoned run's calls fail at once, so it mostly ends at once. One that retries them is waited for this long. */
const UNWIND_MS = 1000;

/** All runs of one invocation have one ownership. */
const eventRestorers = new WeakMap<Attempt, () => void>();
const runs = new WeakMap<Run, CapturedRun>();

export function runOf(run: Run): CapturedRun | undefined {
  return runs.get(run);
}

export async function runCaptured(run: Run, handler: () => unknown): Promise<unknown> {
  const { attempt, request } = run;
  if (request.invocation.durable) {
    throw invalidOptions(
      "A durable function cannot `capture`: a wait would discard the writes of steps that never run again. " +
        "Drop `capture`, and stage writes outside `context.step`.",
    );
  }
  await currentRun()?.admit({ name: "A handler under capture of its own", isRead: false });
  if (run.number > 1) eventRestorers.get(attempt)?.();
  else if (!request.runsOnce) eventRestorers.set(attempt, snapshot(request.source.event, request.input));

  const captured = new CapturedRun(run);
  runs.set(run, captured);
  guardSteps(captured);
  let unwinding: NodeJS.Timeout | undefined;
  try {
    const reason = whyUncapturable(run);
    if (reason) await captured.stepAside(reason);
    if (captured.isAbandoned) return undefined;
    return await new Promise((resolve, reject) => {
      captured.abandoned.then(() => {
        if (!captured.hasEnded) unwinding = setTimeout(resolve, UNWIND_MS);
      });
      shared()
        .context.run(captured, async () => handler())
        .then(resolve, reject);
    });
  } finally {
    clearTimeout(unwinding);
    await captured.drain();
  }
}

/** A step has its own protection, so its calls pass. Only what is pending must be committed before them. */
function guardSteps(captured: CapturedRun): void {
  const { once: context } = captured.run;
  const { step } = context;
  context.step = <Result>(name: string, options: StepOptions<Result>): Promise<Result> => {
    const why = "begins while writes are pending. Stage them in the step's `prepare`.";
    const admit = (): Promise<void> | undefined =>
      captured.admit({ name: `Step ${JSON.stringify(name)}`, isRead: true, why });
    const prepare: typeof options.prepare = async (transaction) => {
      await shared().context.run(captured, () => options.prepare?.(transaction));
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
