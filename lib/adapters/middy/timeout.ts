import type { Untyped } from "../../base/checks.ts";
import type { Invocation, LambdaContext } from "../../base/invocation.ts";
import { invocationOf } from "../../base/invocation.ts";

/** Middy's early timeout fires with 5 ms left by default, and no commit would finish in that time. */
const OUT_OF_TIME_MS = 10;

/** `third` is a handler's third argument. There Middy has a signal, which it aborts on an early timeout, whatever it then returns. */
export function invocationUnderMiddy(context: LambdaContext | undefined, third?: Untyped): Invocation {
  const invocation = invocationOf(context);
  invocation.hasTimedOut = () => third?.signal?.aborted || invocation.remainingMs() <= OUT_OF_TIME_MS;
  return invocation;
}

/** Middy's timeout reaches the kit as an error, while the handler that it gave up on still runs. */
export function noteMiddyTimeout(error: Untyped, invocation: Invocation): void {
  // The SDK's timeouts have the same name.
  if (error?.name === "TimeoutError" && error.cause?.package === "@middy/core") giveUpOnHandler(invocation);
}

export function giveUpOnHandler(invocation: Invocation): void {
  invocation.hasTimedOut = () => true;
  invocation.hasLeftHandlerRunning = true;
}
