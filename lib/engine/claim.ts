import { setTimeout as sleep } from "node:timers/promises";
import type { Refusal } from "../base/errors.ts";
import type { Invocation } from "../base/invocation.ts";
import { notify } from "../base/observe.ts";
import type { TraceContext } from "../base/trace.ts";
import type { KeyRecord } from "../format/record.ts";
import { type Lease, reserved, takenOver } from "../format/transitions.ts";
import type { Written } from "../store/key-table.ts";
import { Attempt } from "./attempt.ts";
import { outcomeForDuplicate, reportRejection, standingOf, storeUnavailable } from "./duplicate.ts";
import { type KeyedRequest, keyRequest } from "./identify.ts";
import type { Settings } from "./options.ts";
import { type Outcome, retryLater } from "./outcome.ts";
import type { Source } from "./source.ts";

export type Begun = { kind: "won"; attempt: Attempt } | Outcome;

type Claim = { kind: "won"; record: KeyRecord } | Outcome;

const BAD_REQUEST = /^(missing_idempotency_key|invalid_idempotency_key|invalid_json)$/;
/** Each lost race shows a newer record; a request that loses this many is told to come back. */
const MOST_CLAIMS = 4;
/** A waiting duplicate keeps this much of its invocation for answering. */
const ANSWER_MS = 500;

/** Decides whether the handler runs. If it does, the attempt ends the request. */
export async function begin(
  settings: Settings,
  source: Source,
  invocation: Invocation,
  trace?: TraceContext,
): Promise<Begun> {
  let request: KeyedRequest;
  try {
    request = await keyRequest(settings, source, invocation, trace);
  } catch (error) {
    const refusal = error as Refusal;
    if (!BAD_REQUEST.test(refusal?.code)) throw error;
    const operation = settings.operation ?? source.operation;
    notify(settings.observe, { type: "invalid", operation, reason: refusal.code, requestId: invocation.requestId });
    return { kind: "refused", refusal };
  }

  return admit(request).catch((error) => {
    reportRejection(error, request);
    throw error;
  });
}

async function admit(request: KeyedRequest): Promise<Begun> {
  const { settings } = request;
  const cached = settings.cache?.get(request.pk);
  if (request.invalid) return refuseUnlessSeen(request, request.invalid);
  if (standingOf(cached, request) !== "free") return outcomeForDuplicate(cached, request);

  const claim: Claim =
    settings.reserve === "at-commit" ? { kind: "won", record: newRecord(request) } : await claimKey(request);
  if (claim.kind !== "won") return claim;
  const { attempt } = claim.record;
  request.report(attempt > 1 ? "takeover" : "new", {
    attempt,
    transition: `${statusBefore(claim.record)}->processing`,
  });
  return { kind: "won", attempt: new Attempt(request, claim.record) };
}

async function claimKey(request: KeyedRequest): Promise<Claim> {
  const { store, settings, invocation } = request;
  const waitUntilMs = Date.now() + Math.min(settings.waitMs, invocation.remainingMs() - ANSWER_MS);
  let record: KeyRecord | undefined;
  let isCommitting = false;

  for (let claims = 0, polls = 0; claims < MOST_CLAIMS; ) {
    const standing = isCommitting ? "running" : standingOf(record, request);
    let found: Written | Awaited<ReturnType<typeof store.read>>;
    if (standing === "free") {
      claims++;
      found = await store.create(newRecord(request));
    } else if (standing === "abandoned" && record) {
      claims++;
      found = await store.change(record, takenOver(record, leaseFor(request)));
    } else if (standing === "running" && Date.now() < waitUntilMs) {
      // Waiting reads, because a write could cancel the winner's transaction.
      await sleep(Math.min(25 * ++polls, 250, waitUntilMs - Date.now()));
      found = await store.read(request.pk);
    } else break;

    if (found.kind === "written") return { kind: "won", record: found.record };
    if (found.kind === "unavailable" && found.why !== "conflict") return storeUnavailable(found, request);
    isCommitting = found.kind === "unavailable";
    record = "record" in found ? found.record : undefined;
  }
  return outcomeForDuplicate(record, request);
}

/** A deploy may have tightened the schema since this very request was accepted. */
async function refuseUnlessSeen(request: KeyedRequest, invalid: Outcome): Promise<Outcome> {
  const found = await request.store.read(request.pk);
  if (found.kind === "unavailable") return storeUnavailable(found, request);
  const standing = standingOf(found.record, request);
  if (standing === "abandoned" && found.record?.steps) {
    request.report("step_unknown", { reason: "invalid_payload" });
    return retryLater("outcome_unknown", "This request began under an earlier schema, and cannot go on.", 60_000);
  }
  if (["completed", "running", "held"].includes(standing)) return outcomeForDuplicate(found.record, request);
  request.report("invalid", { reason: "invalid_payload" });
  return invalid;
}

function newRecord(request: KeyedRequest): KeyRecord {
  return reserved(request.scope, request, leaseFor(request));
}

function leaseFor({ settings: { leaseSeconds, ttlSeconds, afterCrash }, invocation }: KeyedRequest): Lease {
  const leaseMs = leaseSeconds ? leaseSeconds * 1000 : invocation.defaultLeaseMs();
  return {
    endsAtMs: Math.ceil(Date.now() + leaseMs),
    ttlSeconds,
    requestId: invocation.requestId,
    afterCrash: afterCrash === "hold" ? afterCrash : undefined,
  };
}

function statusBefore({ history }: KeyRecord): string {
  const previous = history.at(-2)?.event;
  if (!previous) return "none";
  return previous === "released" || previous === "resolved" ? "failed" : "processing";
}
