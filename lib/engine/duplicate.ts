import type { IdempotencyError } from "../base/errors.ts";
import { isExpired, type KeyRecord } from "../format/record.ts";
import type { Unavailable } from "../store/key-table.ts";
import { readResponse } from "../store/responses.ts";
import type { KeyedRequest } from "./identify.ts";
import { inProgress, type Outcome, type Refused, refuse, retryLater } from "./outcome.ts";

/** What a record means for a request with the same key. */
export type Standing = "free" | "mismatch" | "completed" | "running" | "held" | "abandoned";

const HELD_RETRY_MS = 60_000;

export function standingOf(record: KeyRecord | undefined, request: KeyedRequest): Standing {
  if (!record || isExpired(record)) return "free";
  if (record.fingerprint !== request.fingerprint && record.requestHash !== request.requestHash) return "mismatch";
  if (record.status === "completed") return "completed";
  if (record.status === "failed") return "abandoned";
  if (record.leaseEndsAtMs > Date.now()) return "running";
  return request.settings.afterCrash === "hold" ? "held" : "abandoned";
}

/** The answer for a request that does not hold the key. */
export async function outcomeForDuplicate(record: KeyRecord | undefined, request: KeyedRequest): Promise<Outcome> {
  const standing = standingOf(record, request);
  const attempt = record?.attempt;
  if (record && standing === "completed") return replay(record, request);
  if (standing === "mismatch") {
    request.report("mismatch", { attempt });
    return refuse(
      "idempotency_key_reused_with_different_payload",
      "This key was used with another payload. Send that payload, or use a new key.",
    );
  }
  if (standing === "held") {
    request.report("held", { attempt });
    return retryLater("outcome_unknown", "An attempt with this key died, and is held for an operator.", HELD_RETRY_MS);
  }
  request.report("in_progress", { attempt });
  if (!record || standing !== "running") return inProgress();
  // Most attempts end long before their lease does. Waiting as long again as this one has been silent backs off by itself.
  const silentMs = Date.now() - (record.history.at(-1)?.atMs ?? 0);
  return inProgress(Math.min(silentMs, record.leaseEndsAtMs - Date.now()));
}

async function replay(record: KeyRecord, request: KeyedRequest): Promise<Outcome> {
  const { attempt, made } = record;
  request.settings.cache?.keep(record);
  const stored = await readResponse(record, request.store);
  if (stored.kind === "unavailable") return storeUnavailable(stored, request);
  request.report(stored.kind === "replay" ? "replay" : "not_replayable", { attempt, made });
  if (stored.kind === "replay") return stored;
  return refuse("response_not_replayable", "This request was committed, but its response could not be stored.", {
    resource: made,
  });
}

export function storeUnavailable({ error }: Unavailable, request: KeyedRequest): Refused {
  request.report("store_error", { reason: `${error.code ?? error.name}: ${error.message}` });
  return retryLater("idempotency_store_unavailable", "The idempotency store is unavailable.", 0, error);
}

/** A missing table or permission is thrown rather than answered, but an alarm must see it too. */
export function reportRejection(error: unknown, request: KeyedRequest): void {
  const { code, message } = (error ?? {}) as IdempotencyError;
  if (code === "store_rejected") request.report("store_error", { reason: message });
}
