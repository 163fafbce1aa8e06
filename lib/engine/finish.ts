// Carries out the ending that ending.ts chooses.
import { commit } from "./commit.ts";
import { type Conclusion, concludeExit, concludeObstacle, type KeyLost } from "./conclusion.ts";
import { keyIsHeld } from "./duplicate.ts";
import { type Ending, endingOf } from "./ending.ts";
import type { Exit, Outcome } from "./outcome.ts";
import { canRerun, pauseBeforeRerun } from "./rerun.ts";
import type { Run } from "./run.ts";
import type { Obstacle } from "./run-view.ts";
import { verdictOn } from "./source.ts";
import { type Staged, StagedTransaction } from "./transaction.ts";

/** The handler is to run again. An adapter that `runsOnce` never gets this. */
export type Rerun = { kind: "rerun" };

export async function finish(run: Run, exit: Exit): Promise<Outcome | Rerun> {
  run.hasEnded = true;
  if (!run.interruption && !run.request.invocation.hasTimedOut()) {
    run.interruption = await run.captured?.commitIfRefused(exit);
  }
  return finishAs(run, await concludeExit(run, exit));
}

async function finishAs(run: Run, conclusion: Conclusion | KeyLost): Promise<Outcome | Rerun> {
  const { attempt } = run;
  if ("kind" in conclusion) return attempt.lost(conclusion.record);
  const { outcome, reason, rerunCause = "restart" } = conclusion;
  const ending = decide(run, conclusion);
  if (ending !== "rerun" && reason === "conflict_after_step") run.report(reason);

  switch (ending) {
    case "commit": {
      const obstacle = await store(run, conclusion);
      return obstacle ? finishAs(run, await concludeObstacle(run, obstacle)) : outcome;
    }
    case "release":
      return attempt.letGo("release", reason, outcome);
    case "hold":
      // A held key has one answer, now and for every retry. A mistake is still thrown, to reach the logs.
      return attempt.letGo("held", reason, outcome.kind === "thrown" ? outcome : keyIsHeld());
    case "rerun":
      await pauseBeforeRerun(run, rerunCause);
      return { kind: "rerun" };
    case "leave":
      return outcome;
  }
}

function decide(run: Run, { result, rerunCause }: Conclusion): Ending {
  const { afterCrash, steppedAside } = run.attempt.record;
  const isStepAlone = (run.interruption || run.steps.blocksCommit({ kind: "success" })) && !steppedAside;
  return endingOf({
    result,
    hasChangedSomething: afterCrash === "hold" && !isStepAlone,
    canRerun: rerunCause !== undefined && canRerun(run, rerunCause),
  });
}

async function store(run: Run, { outcome, keepsStaged }: Conclusion): Promise<Obstacle | undefined> {
  const exit = outcome as Exit & { kind: "result" };
  const staged = keepsStaged ? run.staged : new StagedTransaction(run, "commit");
  const write = (all: Staged): Promise<Obstacle | undefined> =>
    commit(run, exit.result, verdictOn(run.request.source, exit), all);
  try {
    return await (run.captured?.commit(staged, write) ?? write(staged));
  } catch (error) {
    return { kind: "mistake", error };
  }
}
