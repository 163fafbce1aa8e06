import { setTimeout as sleep } from "node:timers/promises";
import { errorName } from "../base/errors.ts";
import type { Attempt } from "./attempt.ts";
import type { ConditionResult, Failure } from "./attempt-view.ts";
import type { Captured } from "./capture.ts";
import { commit } from "./commit.ts";
import { keyIsHeld, storeUnavailable } from "./duplicate.ts";
import type { Exit, Outcome } from "./outcome.ts";
import { dataChanged, inProgress, refuse, retryLater, thrown } from "./outcome.ts";
import type { LetGo } from "./ownership.ts";
import { classify } from "./source.ts";
import { type Staged, StagedTransaction } from "./transaction.ts";

/** The handler is to run again. An adapter that `runsOnce` never gets this. */
export type Rerun = { kind: "rerun" };

const MOST_RUNS = 8;
export const LEAST_TIME_FOR_A_RUN_MS = 500;
const AFTER_STEP = 'After a step, `onConditionFailed` must be "rerun", or a function in a later `prepare`.';
const NO_STATUS = "`onConditionFailed` gave no `statusCode`, so the client may be told 200. Give it a whole response.";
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
  // So have they once capture has stepped aside, and then the kit's own "retry" after a step would repeat them.
  const { afterCrash, steppedAside } = attempt.ownership.record;
  const how = afterCrash && (isFinal || (steppedAside && steps.interruption)) ? "held" : "release";
  try {
    // A step could not go on. That decides, whatever the handler then returned or threw.
    if (steps.interruption) return await afterFailure(attempt, steps.interruption, how);
    // A 4xx that is not stored keeps the captured writes: a failed login must count. Other failures discard them.
    const unkept = await capturedIn(attempt)?.commitIfRefused(exit);
    if (unkept) return await afterFailure(attempt, unkept, how);
    if (exit.kind === "thrown") return await letGo(attempt, "release", errorName(exit.error), exit);
    // The handler caught the refusal of a write. The rest must not commit, nor be taken for a success.
    const spoiled = verdict?.kind === "success" ? thrown(spoiledBy) : exit;
    if (spoiledBy) return await letGo(attempt, how, errorName(spoiledBy), spoiled);
    // The handler returned without seeing a step through.
    const unsettled = steps.blocksCommit(verdict);
    if (unsettled) return await afterFailure(attempt, unsettled, how);
    return await afterResult(attempt, exit.result, attempt.staged, how);
  } catch (error) {
    // DynamoDB will never accept the write, or `onConditionFailed` threw.
    return letGo(attempt, how, errorName(error), thrown(error));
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
  if (verdict.kind === "retryable") return letGo(attempt, how, `${verdict.label}`, exit);
  const write = (all: Staged): Promise<Failure | undefined> => commit(attempt, result, verdict, all);
  const failure = await (capturedIn(attempt)?.commit(staged, write) ?? write(staged));
  return failure ? afterFailure(attempt, failure, how) : exit;
}

async function afterFailure(attempt: Attempt, failure: Failure, how: LetGo): Promise<Outcome | Rerun> {
  // A step is safe to retry, unless the retry would repeat what capture let go.
  const stepHow = attempt.ownership.record.steppedAside ? how : "release";
  switch (failure.kind) {
    // An outside call may have been made. The retry looks it up.
    case "step-unknown": {
      const { step, retryAfterMs, cause } = failure;
      attempt.report("step_unknown", { step, reason: cause ? errorName(cause) : undefined, error: cause });
      return letGo(attempt, stepHow, "outcome_unknown", callUnknown(retryAfterMs, cause));
    }
    // Nothing that was captured has left the process.
    case "run-lost":
      return (await failure.rerun()) ? { kind: "rerun" } : letGo(attempt, "release", failure.reason, failure.otherwise);
    // A step was refused before its intent.
    case "refused":
      return letGo(attempt, stepHow, failure.refusal.code, failure);
    // Another attempt has the key, so this one is a duplicate.
    case "blocked":
      return attempt.ownership.lost(failure.record);
    case "unavailable": {
      const outcome = storeUnavailable(failure, attempt.request);
      // The write may yet land: leave. After a conflict or throttling, nothing was applied.
      if (failure.why === "unknown") return outcome;
      return letGo(attempt, how, failure.why === "conflict" ? "transaction_conflict" : failure.why, outcome);
    }
    case "condition-failed":
      return afterFailedCondition(attempt, await failure.ask(), how);
  }
}

async function afterFailedCondition(attempt: Attempt, asked: ConditionResult, how: LetGo): Promise<Outcome | Rerun> {
  const { ownership, request, steps } = attempt;
  const { result, isInformed } = asked;
  // What the handler read has changed, and it asks to read again.
  if (result === "rerun" && how === "release" && (await pauseForRerun(attempt))) return { kind: "rerun" };
  // Money may have moved, so no error is final. The retry reads the new state.
  if (ownership.record.steps && (result === "rerun" || !isInformed || steps.blocksCommit({ kind: "final-error" }))) {
    attempt.report("conflict_after_step");
    request.warn(result !== undefined && result !== "rerun" && AFTER_STEP);
    return letGo(attempt, how, "conflict_after_step", dataChanged());
  }
  if (result === "rerun") return letGo(attempt, how, "lost_race", dataChanged());
  if (result === undefined) return letGo(attempt, how, "business_conflict", refuse("business_conflict", CONFLICT));
  // The write's `onConditionFailed` takes the place of the result, and of all that was staged.
  const replacement = (await request.source.asResult?.(result)) ?? result;
  request.warn(request.source.isHttp && !Object(replacement).statusCode && NO_STATUS);
  return afterResult(attempt, replacement, new StagedTransaction(attempt, "commit"), how);
}

export function capturedIn(attempt: Attempt): Captured | undefined {
  return attempt.request.settings.capture?.of(attempt);
}

/** A held key has one answer, now and for every retry. A mistake is still thrown, to reach the logs. */
function letGo({ ownership }: Attempt, how: LetGo, reason: string, outcome: Outcome): Promise<Outcome> {
  return ownership.letGo(how, reason, how === "held" && outcome.kind !== "thrown" ? keyIsHeld() : outcome);
}

/** `false` if there is to be no rerun. The pause is random, so that rivals do not meet again. */
async function pauseForRerun(attempt: Attempt): Promise<boolean> {
  return canRerun(attempt, MOST_RUNS) && sleep(Math.random() * 20 * attempt.runs, true);
}

export function canRerun({ request, runs, steps }: Attempt, mostRuns: number): boolean {
  const hasTime = request.invocation.remainingMs() > LEAST_TIME_FOR_A_RUN_MS;
  return hasTime && !request.runsOnce && !steps.running && runs < mostRuns;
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
