import { randomUUID } from "node:crypto";
import { IdempotencyError } from "./errors.ts";

/** One record exists for each of these. */
export interface Scope {
  tenant: string;
  operation: string;
  resource: string;
  key: string;
}

const VALID_KEY = /^[^\p{Cc}\p{Cs}]{1,255}$/u;
/** Starts the key of a request that came without one, so that an operator can tell. */
export const KEYLESS = "keyless-";

export function invalidKey(reason: string): IdempotencyError {
  return new IdempotencyError("invalid_idempotency_key", reason);
}

/** Requests without a key must never share a record: they are refused, or each gets its own. */
export function checkKey(found: unknown, required: boolean, whereToPutIt: string): string {
  const key = Number.isSafeInteger(found) ? `${found}` : (found ?? "");
  if (typeof key === "string" && !key.trim()) {
    if (!required) return KEYLESS + randomUUID();
    throw new IdempotencyError("missing_idempotency_key", `The request has no idempotency key. ${whereToPutIt}`);
  }
  if (typeof key !== "string" || !VALID_KEY.test(key)) {
    throw invalidKey("An idempotency key is text of at most 255 characters, none of them a control character.");
  }
  return key;
}
