import { setTimeout as sleep } from "node:timers/promises";
import { errorName } from "../base/errors.ts";
import type { Attempt } from "./attempt.ts";
import type { Captured } from "./capture.ts";
import { commit } from "./commit.ts";
import { keyIsHeld, storeUnavailable } from "./duplicate.ts";
import type { Exit, Outcome } from "./outcome.ts";
import { inProgress, refuse, retryLater, thrown } from "./outcome.ts";
import type { Failure } from "./owner.ts";
import type { LetGo } from "./ownership.ts";
import { classify } from "./source.ts";
import { type Staged, StagedTransaction } from "./transaction.ts";

/** The handler is to run again. An adapter that `runsOnce` never gets this. */
export type Rerun = { kind: "rerun" };

const MOST_RUNS = 8;
const LEAST_TIME_FOR_A_RUN_MS = 500;
const AFTER_STEP = 'After a step, `onConditionFailed` must be "rerun", or a function in a later `prepare`.';
const CONFLICT = "A condition of this request did not hold. Nothing was changed.";

/**
 * Every way an attempt can end. Each row says what is known, then what becomes of the key:
 * - commit: the result is stored, in one transaction with what the handler staged.
 * - release: nothing is stored, and a retry runs the handler at once.
 * - hold: nothing is stored, and retries are refused until an operator has looked.
 * - leave: nothing is written, and the key stays taken until its lease ends.
 * - rerun: nothing is stored, and this invocation runs the handler again.
 */
export async function endAttempt(attempt: Attempt, exit: Exit): Promise<Outcome | Rerun> {
  attempt.hasEnded = true;
  const { steps, request, spoiledBy } = attempt;
  // The handler may still be running.
  if (request.invocation.hasTimedOut()) return leaveAfterTimeout(attempt, exit);
  const verdict = exit.kind === "result" ? classify(request.source, exit.result) : undefined;
  // After a final result, the handler's own effects have happened, and `afterCrash: "hold"` forbids repeating them.
  const isFinal = verdict && verdict.kind !== "retryable" && !steps.interruption;
  const how = isFinal && attempt.ownership.record.afterCrash ? "held" : "release";
  try {
    // A step could not go on. That decides, whatever the handler then returned or threw.
    if (steps.interruption) return await afterFailure(attempt, steps.interruption, how);
    // A 4xx that is not stored keeps the captured writes: a failed login must count. Other failures discard them.
    const unkept = await capturedIn(attempt)?.commitIfRefused(exit);
    if (unkept) return await afterFailure(attempt, unkept, how);
    if (exit.kind === "thrown") return await release(attempt, errorName(exit.error), exit);
    // The handler caught the refusal of a write. The rest must not commit, nor be taken for a success.
    if (spoiledBy)
      return await attempt.ownership.letGo(
        how,
        errorName(spoiledBy),
        verdict?.kind === "success" ? thrown(spoiledBy) : exit,
      );
    // The handler returned without seeing a step through.
    const unsettled = steps.blocksCommit(verdict);
    if (unsettled) return await afterFailure(attempt, unsettled, how);
    return await afterResult(attempt, exit.result, attempt.staged, how);
  } catch (error) {
    // DynamoDB will never accept the write, or `onConditionFailed` threw.
    return attempt.ownership.letGo(how, errorName(error), thrown(error));
  }
}

async function afterResult(
  attempt: Attempt,
  result: unknown,
  staged: StagedTransaction,
  how: LetGo,
): Promise<Outcome | Rerun> {
  const exit: Exit = { kind: "result", result };
  const verdict = classify(attempt.request.source, result);
  if (verdict.kind === "retryable") return giveUp(attempt, how, `${verdict.label}`, exit);
  const write = (all: Staged): Promise<Failure | undefined> => commit(attempt, result, verdict, all);
  const failure = await (capturedIn(attempt)?.commit(staged, write) ?? write(staged));
  return failure ? afterFailure(attempt, failure, how) : exit;
}

async function afterFailure(attempt: Attempt, failure: Failure, how: LetGo): Promise<Outcome | Rerun> {
  const { ownership, request, steps } = attempt;
  switch (failure.kind) {
    // An outside call may have been made. The retry looks it up.
    case "step-unknown": {
      const { step, retryAfterMs, cause } = failure;
      attempt.report("step_unknown", {
        step,
        reason: cause === undefined ? undefined : errorName(cause),
        error: cause,
      });
      return release(attempt, "outcome_unknown", callUnknown(retryAfterMs, cause));
    }
    // Nothing that was captured has left the process.
    case "run-lost":
      return (await failure.rerun()) ? { kind: "rerun" } : release(attempt, failure.reason, failure.otherwise);
    // A step was refused before its intent.
    case "refused":
      return release(attempt, failure.refusal.code, failure);
    // Another attempt has the key, so this one is a duplicate.
    case "blocked":
      return ownership.lost(failure.record);
    case "unavailable": {
      const outcome = storeUnavailable(failure, request);
      // The write may yet land: leave. After a conflict or throttling, nothing was applied.
      if (failure.why === "unknown") return outcome;
      return giveUp(attempt, how, failure.why === "conflict" ? "transaction_conflict" : failure.why, outcome);
    }
    case "condition-failed": {
      const { result, isInformed } = await failure.ask();
      if (result === "rerun" && how === "release" && (await pauseForRerun(attempt))) return { kind: "rerun" };
      const recorded = ownership.record.steps;
      const mayRefuse = isInformed && !steps.blocksCommit({ kind: "final-error" });
      // Money may have moved, so no error is final. The retry reads the new state.
      if (result === "rerun" || (recorded && !mayRefuse)) {
        if (recorded) attempt.report("conflict_after_step");
        request.warn(result !== undefined && result !== "rerun" && AFTER_STEP);
        return giveUp(
          attempt,
          how,
          "conflict_after_step",
          retryLater("outcome_unknown", "The data changed while this request ran."),
        );
      }
      // The write's `onConditionFailed` takes the place of the result, and of all that was staged.
      if (result !== undefined) {
        const answer = (await request.source.asResult?.(result)) ?? result;
        return afterResult(attempt, answer, new StagedTransaction(attempt, "commit"), how);
      }
      return giveUp(attempt, how, "business_conflict", refuse("business_conflict", CONFLICT));
    }
  }
}

export function capturedIn(attempt: Attempt): Captured | undefined {
  return attempt.request.settings.capture?.of(attempt);
}

function release(attempt: Attempt, reason: string, outcome: Outcome): Promise<Outcome> {
  return giveUp(attempt, "release", reason, outcome);
}

/** A held key has one answer, now and for every retry. */
function giveUp({ ownership }: Attempt, how: LetGo, reason: string, outcome: Outcome): Promise<Outcome> {
  return ownership.letGo(how, reason, how === "held" ? keyIsHeld() : outcome);
}

/** `false` if there is to be no rerun. The pause is random, so that rivals do not meet again. */
async function pauseForRerun({ request, runs, steps }: Attempt): Promise<boolean> {
  const hasTime = request.invocation.remainingMs() > LEAST_TIME_FOR_A_RUN_MS;
  if (request.runsOnce || runs >= MOST_RUNS || !hasTime || steps.running) return false;
  return sleep(Math.random() * 20 * runs, true);
}

/** A result that was not stored must not be taken for a final one. */
function leaveAfterTimeout(attempt: Attempt, exit: Exit): Outcome {
  attempt.report("timeout");
  if (exit.kind === "thrown") return attempt.steps.interruption ? callUnknown() : exit;
  return classify(attempt.request.source, exit.result).kind === "retryable" ? exit : inProgress();
}

function callUnknown(retryAfterMs?: number, cause?: unknown): Outcome {
  return retryLater("outcome_unknown", "The outcome of an outside call is not known yet.", retryAfterMs, cause);
}
