/** Work that ignores its signal must not hold up its caller. */
export async function within<Result>(ms: number, work: (signal: AbortSignal) => Result): Promise<Awaited<Result>> {
  const controller = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const timedOut = new Promise<never>((_, reject) => {
    timer = setTimeout(() => {
      controller.abort(new DOMException("No answer came in time.", "TimeoutError"));
      // Later than the abort, so that work which heeds it can give its own account first.
      setImmediate(reject, controller.signal.reason);
    }, ms);
  });
  try {
    return await Promise.race([work(controller.signal), timedOut]);
  } finally {
    clearTimeout(timer);
  }
}
