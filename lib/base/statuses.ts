/** The same request, sent again unchanged, may succeed later. */
export function isRetryableStatus(status: number): boolean {
  return status >= 500 || [408, 425, 429].includes(status);
}

/** A 401 or 403 is not retried by itself, but its caller can come back with a better token, under the same key. */
export function isStoredStatus(status: number): boolean {
  return !isRetryableStatus(status) && status !== 401 && status !== 403;
}
