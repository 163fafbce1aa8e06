import { isRetryableStatus } from "../base/statuses.ts";

/**
 * - `retryable`: the same request, with the same key, may get a better answer. A mismatch never will.
 * - `settled`: a replay, a refusal by the kit, or a success. It holds for every try with this key.
 * - `unproven`: final for this try, but a gateway or a login page may have given it, knowing nothing of earlier ones.
 */
export type Standing = "retryable" | "settled" | "unproven";

const FINAL_REFUSALS: unknown[] = [
  "missing_idempotency_key",
  "invalid_idempotency_key",
  "invalid_json",
  "invalid_payload",
  "idempotency_key_reused_with_different_payload",
  "business_conflict",
  "response_not_replayable",
  "request_abandoned",
  "request_too_large",
];

export function standingOf({ status, ok, redirected, headers }: Response, body: ArrayBuffer): Standing {
  const code = ok ? undefined : problemCode(body);
  // A stored answer never changes, whatever its status. The code shows a replay where CORS hides the header.
  if (headers.get("Idempotent-Replayed") === "true" || code === "request_failed") return "settled";
  if (isRetryableStatus(status) || (status === 409 && code === "request_in_progress")) return "retryable";
  return FINAL_REFUSALS.includes(code) || (ok && !redirected) ? "settled" : "unproven";
}

function problemCode(body: ArrayBuffer): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(body)).code;
  } catch {
    return undefined;
  }
}
