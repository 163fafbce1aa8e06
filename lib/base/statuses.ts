/** The same request, sent again unchanged, may succeed later. */
export function isRetryableStatus(status: number): boolean {
  return status >= 500 || [408, 425, 429].includes(status);
}

/** A 401 or 403 is not retried by itself, but its caller can come back with a better token, under the same key. */
export function isStoredStatus(status: number): boolean {
  return !isRetryableStatus(status) && status !== 401 && status !== 403;
}

/** `Retry-After` holds seconds or a date. 0 when it is absent or unreadable. */
export function retryAfterMs({ headers }: Response): number {
  const value = headers.get("Retry-After") ?? "";
  // A date is on the server's clock, and the user's may be hours from it.
  const nowMs = Date.parse(headers.get("Date") ?? "") || Date.now();
  const ms = Number.isNaN(Number(value)) ? Date.parse(value) - nowMs : Number(value) * 1000;
  return Math.max(ms || 0, 0);
}
