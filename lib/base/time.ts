export const DAY_SECONDS = 86_400;
/** SQS keeps a message for up to 14 days, and webhooks' senders retry for several. */
export const MESSAGE_TTL_SECONDS: number = 15 * DAY_SECONDS;

/** A longer delay would make `setTimeout` fire at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/**
 * Rejects after `ms` even if `work` ignores its signal, and does not start it when no time is left.
 * With `lastWord`, work that heeds the signal at once may give its own account instead.
 */
export function within<Result>(
  ms: number,
  work: (signal: AbortSignal) => Result,
  lastWord = false,
): Promise<Awaited<Result>> {
  return new Promise((resolve, reject) => {
    const timeout = (): Error => new DOMException("No answer came in time.", "TimeoutError");
    if (ms <= 0) throw timeout();
    const controller = new AbortController();
    function giveUp(): void {
      if (lastWord) setImmediate(reject, timeout());
      else reject(timeout());
      controller.abort(timeout());
    }
    const timer = setTimeout(giveUp, Math.min(ms, MAX_TIMEOUT_MS));
    async function settle(): Promise<void> {
      try {
        resolve(await work(controller.signal));
      } catch (error) {
        reject(error);
      }
      clearTimeout(timer);
    }
    settle();
  });
}

/** Of the time that an invocation has left, what one wait may take: the rest is for answering the caller. */
export function usableMs(remainingMs: number): number {
  return remainingMs - Math.min(250, remainingMs / 2);
}
