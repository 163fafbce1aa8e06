import { errorName } from "../base/errors.ts";
import type { Observation, ObservationType } from "../base/observe.ts";
import { startSpan } from "../base/trace.ts";
import { completed, withEvents } from "../format/transitions.ts";
import type { NotWritten, Written } from "../store/key-table.ts";
import { packResponse, responseJson } from "../store/responses.ts";
import { outcomeForDuplicate, reportRejection, storeUnavailable } from "./duplicate.ts";
import type { KeyedRequest } from "./identify.ts";
import { type Outcome, refuse, retryLater } from "./outcome.ts";
import type { Ownership } from "./ownership.ts";
import { classify, type Verdict } from "./source.ts";
import type { StagedTransaction } from "./transaction.ts";

/** The attempt that holds a key, as its commit and its steps see it. */
export interface Owner {
  readonly request: KeyedRequest;
  readonly held: Ownership;
  /** What `id()` has given out. */
  readonly ids: Set<string>;
  report(type: ObservationType, details?: Partial<Observation>): void;
}

/** Stores the result with what was staged, in one write. A result that a retry could improve on releases the key instead. */
export async function commit(
  owner: Owner,
  result: unknown,
  verdict: Verdict,
  staged: StagedTransaction,
): Promise<Outcome> {
  const { request, held } = owner;
  const { settings, store } = request;
  if (verdict.kind === "retryable") return held.release(`${verdict.label}`, { kind: "result", result });

  try {
    const stored = settings.redact ? await redacted(result, settings.redact) : { result };
    const json = stored && responseJson(stored.result);
    const changes = completed(held.record, settings.ttlSeconds);
    const packed = json ? packResponse(json, held.record, changes.expiresAt, store.table, staged.room) : undefined;
    const ids = verdict.kind === "success" ? [...owner.ids] : [];
    const storedVerdict = settings.redact ? stored && classify(request.source, stored.result) : verdict;
    const made = storedVerdict?.createdResource ?? ids[0];
    Object.assign(
      changes,
      packed?.attributes,
      made && { made },
      ids[0] && { ids },
      withEvents(held.record, staged.eventIds),
    );

    const written = await traced(request, () =>
      held.write(() => changes, [...staged.actions, ...(packed?.parts ?? [])]),
    );
    if (written.kind !== "written") return await afterFailedWrite(owner, written, staged);
    settings.cache?.keep(written.record);
    owner.report("commit", { made, transition: "processing->completed" });
    if (!packed) owner.report("not_replayable", { made, reason: stored ? undefined : "redact_failed" });
    return { kind: "result", result };
  } catch (error) {
    return releaseAfter(owner, error);
  }
}

/** `undefined` if `redact` fails. The handler has run, so the request commits all the same, with nothing to replay. */
async function redacted(
  result: unknown,
  redact: (response: unknown) => unknown,
): Promise<{ result: unknown } | undefined> {
  try {
    const copy = JSON.parse(JSON.stringify({ result })).result;
    const returned = await redact(copy);
    // `(response) => delete response.cookies` edits the copy, and returns true.
    return { result: returned === true ? copy : (returned ?? copy) };
  } catch {
    return undefined;
  }
}

/** Ends an attempt whose commit, or whose step's write, did not go through. */
export async function afterFailedWrite(owner: Owner, written: NotWritten, staged: StagedTransaction): Promise<Outcome> {
  const { request, held } = owner;
  if (written.kind === "blocked") {
    // Without a reservation, finding the key taken is how an ordinary duplicate ends.
    if (request.settings.reserve !== "at-commit") owner.report("lost_key");
    return outcomeForDuplicate(written.record, request);
  }
  if (written.kind === "unavailable") {
    const outcome = storeUnavailable(written, request);
    // After a conflict nothing was applied and DynamoDB is well. Otherwise the write may yet land: leave the lease.
    return written.why === "conflict" ? held.release("transaction_conflict", outcome) : outcome;
  }
  if (held.record.steps) {
    // Money may have moved, so this is no refusal to keep. The retry reads the new state.
    owner.report("conflict_after_step");
    return held.release(
      "conflict_after_step",
      retryLater("outcome_unknown", "The data changed during an outside call."),
    );
  }
  const answer = staged.conditionResultFor(written.positions);
  if (answer !== undefined) return commit(owner, answer, classify(request.source, answer), staged.emptied());
  return held.release(
    "business_conflict",
    refuse("business_conflict", "A condition of this request did not hold. Nothing was changed."),
  );
}

export function releaseAfter({ request, held }: Owner, error: unknown): Promise<Outcome> {
  reportRejection(error, request);
  return held.release(errorName(error), { kind: "thrown", error });
}

async function traced({ settings, trace }: KeyedRequest, write: () => Promise<Written>): Promise<Written> {
  const span = startSpan(settings.tracer, "commit", trace, { "db.system.name": "aws.dynamodb" });
  let written: Written | undefined;
  try {
    written = await span.run(write);
    return written;
  } finally {
    span.end(written?.kind !== "written");
  }
}
