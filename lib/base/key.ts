import { IdempotencyError } from "./errors.ts";

/** One record exists for each of these. */
export interface Scope {
  tenant: string;
  operation: string;
  resource: string;
  key: string;
  /** `context.tenantId`, under Lambda's tenant isolation. */
  lambdaTenant?: string;
}

/** Starts the key of a request that came without one, so that an operator can tell. */
export const KEYLESS = "keyless-";

export function invalidKey(reason: string): IdempotencyError {
  return new IdempotencyError("invalid_idempotency_key", reason);
}

/** `undefined` for a key that is absent or blank. */
export function checkKey(found: unknown, maxLength: number): string | undefined {
  const key = Number.isSafeInteger(found) || typeof found === "bigint" ? `${found}` : (found ?? "");
  if (typeof key === "string" && !key.trim()) return undefined;
  // A character may take two code units.
  const isTooLong = (text: string): boolean =>
    text.length > maxLength && [...text.slice(0, 2 * maxLength + 1)].length > maxLength;
  if (typeof key !== "string" || /[\p{Cc}\p{Cs}]/u.test(key) || isTooLong(key)) {
    throw invalidKey(
      `An idempotency key is text of at most ${maxLength} characters, none of them a control character.`,
    );
  }
  return key;
}
