import { setTimeout as sleep } from "node:timers/promises";
import { DAY_SECONDS } from "../base/time.ts";
import { type KeyRecord, stateOf } from "../format/record.ts";
import { type Lease, reserved, takenOver } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import type { Attempt } from "./attempt.ts";
import { noKey, reservedKey, unreservedKey } from "./attempt.ts";
import { canTakeOver, outcomeForDuplicate, stateFor, storeUnavailable } from "./duplicate.ts";
import { markInAdvance } from "./habits.ts";
import type { KeyedRequest } from "./identify.ts";
import { storedMarks } from "./marks.ts";
import { type Outcome, refuse, retryLater } from "./outcome.ts";
import { payForRetry } from "./pay.ts";

/** Each lost race shows a newer record; a request that loses this many is told to come back. */
const MOST_CLAIMS = 4;
/** A waiting duplicate keeps this much of its invocation for answering. */
const ANSWER_MS = 500;

/** Gives the key to this request, or else the request's outcome. */
export async function claim(request: KeyedRequest): Promise<Attempt | Outcome> {
  const { settings, earlier } = request;
  if (request.isDisabled) return request.invalid ?? noKey(request, newRecord(request));
  for (const { pk, scope, mayBeAnothers } of earlier?.places ?? []) {
    const found = await request.table.read(pk);
    if (found.kind === "unavailable") return storeUnavailable(found, request);
    if (!hasRun(found.record)) continue;
    if (mayBeAnothers) return keyIsInUse(request);
    return claim({ ...request, pk, scope, earlier: earlier && { ...earlier, places: [] } });
  }
  const cached = settings.cache?.get(request.pk);
  if (request.invalid) return refuseUnlessSeen(request, request.invalid);
  if (stateFor(cached, request) !== "free") return outcomeForDuplicate(cached, request);

  const claimed =
    settings.reserve === "at-commit" ? unreservedKey(request, newRecord(request)) : await reserve(request);
  if ("kind" in claimed) return claimed;
  const { attempt } = claimed.record;
  const transition = `${statusBefore(claimed.record)}->processing`;
  request.report(attempt > 1 ? "takeover" : "new", { attempt, transition });
  return claimed;
}

async function reserve(request: KeyedRequest): Promise<Attempt | Outcome> {
  const { table, settings, invocation } = request;
  const startedAtMs = Date.now();
  const answerAtMs = startedAtMs + invocation.remainingMs() - ANSWER_MS;
  let record: KeyRecord | undefined;
  let isCommitting = false;

  for (let claims = 0, polls = 0; claims < MOST_CLAIMS; ) {
    const state = isCommitting ? "running" : stateFor(record, request);
    const wasOurs = record?.history.some(({ note }) => note && note === invocation.requestId);
    // Lambda retries an asynchronous invocation twice, under the same request id, and a long lease outlasts both retries.
    const isLastChance = request.source.isAsync || wasOurs;
    const waitsForLease = record && record.leaseEndsAtMs < answerAtMs && answerAtMs < Infinity && isLastChance;
    // A durable execution is invoked again after each wait, and finds the key that it left taken.
    const resumes = state === "running" && invocation.durable && wasOurs;
    const waitUntilMs = waitsForLease ? answerAtMs : Math.min(startedAtMs + settings.waitMs, answerAtMs);
    let found: Written | Awaited<ReturnType<typeof table.read>>;
    if (state === "free") {
      claims++;
      found = await table.create(newRecord(request));
    } else if ((canTakeOver(state) || resumes) && record) {
      claims++;
      found = await table.change(record, {
        ...takenOver(record, leaseFor(request, record)),
        marks: storedMarks(request.marks) ?? record.marks,
      });
    } else if (state === "owing" && record) {
      claims++;
      const paid = await payForRetry(request, record, leaseFor(request).endsAtMs);
      if ("kind" in paid) return paid;
      found = { kind: "read", record: paid };
    } else if (state === "running" && Date.now() < waitUntilMs) {
      // Waiting reads, because a write could cancel the winner's transaction.
      await sleep(Math.min(25 * ++polls, waitsForLease ? 1000 : 250, waitUntilMs - Date.now()));
      found = await table.read(request.pk);
    } else break;

    if (found.kind === "written") return reservedKey(request, found.record);
    if (found.kind === "unavailable" && found.why !== "conflict") return storeUnavailable(found, request);
    isCommitting = found.kind === "unavailable";
    record = "record" in found ? found.record : undefined;
  }
  return outcomeForDuplicate(record, request);
}

/** A deploy may have tightened the schema since this very request was accepted. */
async function refuseUnlessSeen(request: KeyedRequest, invalid: Outcome): Promise<Outcome> {
  const found = await request.table.read(request.pk);
  if (found.kind === "unavailable") return storeUnavailable(found, request);
  const state = stateFor(found.record, request);
  if (state === "owing" && found.record) {
    const paid = await payForRetry(request, found.record, leaseFor(request).endsAtMs);
    return "kind" in paid ? paid : outcomeForDuplicate(paid, request);
  }
  if (canTakeOver(state) && found.record?.steps) {
    request.report("step_unknown", { reason: "invalid_payload" });
    return retryLater("outcome_unknown", "This request began under an earlier schema, and cannot go on.", 60_000);
  }
  if (["completed", "failed", "running", "held"].includes(state)) return outcomeForDuplicate(found.record, request);
  request.report("invalid", { reason: "invalid_payload" });
  return invalid;
}

/** An expired record, or one that was released having done nothing, stands in no request's way. */
function hasRun(record: KeyRecord | undefined): boolean {
  const state = record && stateOf(record);
  return state !== undefined && state !== "expired" && (state !== "released" || record?.steps !== undefined);
}

function keyIsInUse(request: KeyedRequest): Outcome {
  request.report("mismatch");
  return refuse(
    "idempotency_key_reused_with_different_payload",
    "An earlier release stored this key without Lambda's tenant, so the work may be done, for this tenant or another. Check before you use a new key.",
  );
}

function newRecord(request: KeyedRequest): KeyRecord {
  const { scope, pk, fingerprint, requestHash, marks } = request;
  return reserved(scope, { pk, fingerprint, requestHash, marks: storedMarks(marks) }, leaseFor(request));
}

function leaseFor(request: KeyedRequest, record?: KeyRecord): Lease {
  const { settings, invocation, ttlSeconds } = request;
  // A durable execution keeps its key through its waits.
  const seconds = settings.leaseSeconds ?? (invocation.durable && (settings.ttlSeconds ?? DAY_SECONDS));
  const leaseMs = seconds ? seconds * 1000 : invocation.defaultLeaseMs();
  return {
    endsAtMs: Math.ceil(Date.now() + leaseMs),
    ttlSeconds,
    requestId: invocation.requestId,
    mark: markInAdvance(request, record?.steps !== undefined),
  };
}

function statusBefore({ history }: KeyRecord): string {
  const previous = history.at(-2)?.event;
  if (!previous) return "none";
  return previous === "released" || previous === "resolved" ? "failed" : "processing";
}
