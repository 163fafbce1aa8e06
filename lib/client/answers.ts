import { isRetryableStatus } from "../base/statuses.ts";

/** Whether the same request, with the same key, may get a better answer. A mismatch never will. */
export function isWorthRetrying(status: number, body: ArrayBuffer): boolean {
  if (status === 409) return problemCode(body) === "request_in_progress";
  return isRetryableStatus(status);
}

function problemCode(body: ArrayBuffer): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(body)).code;
  } catch {
    return undefined;
  }
}

/** `Retry-After` holds seconds or a date. 0 when it is absent or unreadable. */
export function retryAfterMs({ headers }: Response): number {
  const value = headers.get("Retry-After") ?? "";
  // A date is on the server's clock, and the user's may be hours from it.
  const nowMs = Date.parse(headers.get("Date") ?? "") || Date.now();
  const ms = Number.isNaN(Number(value)) ? Date.parse(value) - nowMs : Number(value) * 1000;
  return Math.max(ms || 0, 0);
}
