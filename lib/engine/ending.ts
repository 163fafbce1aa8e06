import { errorName } from "../base/errors.ts";
import type { Attempt } from "./attempt.ts";
import { commit } from "./commit.ts";
import { storeUnavailable } from "./duplicate.ts";
import type { Exit, Outcome } from "./outcome.ts";
import { inProgress, refuse, retryLater, thrown } from "./outcome.ts";
import type { Failure } from "./owner.ts";
import { classify } from "./source.ts";
// Every way an attempt can end. Each row says what is known, then what becomes of the key:
//   commit   the result is stored, in one transaction with what the handler staged
//   release  nothing is stored, and a retry runs the handler at once
//   leave    nothing is written, and the key stays taken until its lease ends
import { StagedTransaction } from "./transaction.ts";

const CONFLICT = "A condition of this request did not hold. Nothing was changed.";

export async function endAttempt(attempt: Attempt, exit: Exit): Promise<Outcome> {
  attempt.hasEnded = true;
  const { ownership, steps, request } = attempt;
  try {
    // The handler may still be running.
    if (request.invocation.hasTimedOut()) return leaveAfterTimeout(attempt, exit);
    // A step could not go on. That decides, whatever the handler then returned or threw.
    if (steps.interruption) return await afterFailure(attempt, steps.interruption);
    if (exit.kind === "thrown") return await ownership.release(errorName(exit.error), exit);
    // The handler returned without seeing a step through.
    const unsettled = steps.blocksCommit(classify(request.source, exit.result));
    if (unsettled) return await afterFailure(attempt, unsettled);
    return await afterResult(attempt, exit.result, attempt.staged);
  } catch (error) {
    // DynamoDB will never accept the write.
    return ownership.release(errorName(error), thrown(error));
  }
}

async function afterResult(attempt: Attempt, result: unknown, staged: StagedTransaction): Promise<Outcome> {
  const verdict = classify(attempt.request.source, result);
  if (verdict.kind === "retryable") return attempt.ownership.release(`${verdict.label}`, { kind: "result", result });
  const failure = await commit(attempt, result, verdict, staged);
  return failure ? afterFailure(attempt, failure) : { kind: "result", result };
}

function afterFailure(attempt: Attempt, failure: Failure): Promise<Outcome> | Outcome {
  const { ownership } = attempt;
  switch (failure.kind) {
    // An outside call may have been made. The retry looks it up.
    case "step-unknown": {
      const { step, retryAfterMs, cause } = failure;
      attempt.report("step_unknown", { step, reason: cause === undefined ? undefined : errorName(cause) });
      return ownership.release("outcome_unknown", callUnknown(retryAfterMs, cause));
    }
    // Another attempt has the key, so this one is a duplicate.
    case "blocked":
      return ownership.lost(failure.record);
    // After a conflict nothing was applied and DynamoDB is well. Otherwise the write may yet land: leave.
    case "unavailable": {
      const outcome = storeUnavailable(failure, attempt.request);
      return failure.why === "conflict" ? ownership.release("transaction_conflict", outcome) : outcome;
    }
    case "condition-failed":
      // Money may have moved, so no error is final. The retry reads the new state.
      if (ownership.record.steps) {
        attempt.report("conflict_after_step");
        const outcome = retryLater("outcome_unknown", "The data changed during an outside call.");
        return ownership.release("conflict_after_step", outcome);
      }
      // The write's `onConditionFailed` takes the place of the result, and of all that was staged.
      if (failure.result !== undefined)
        return afterResult(attempt, failure.result, new StagedTransaction(attempt, "commit"));
      return ownership.release("business_conflict", refuse("business_conflict", CONFLICT));
  }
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
