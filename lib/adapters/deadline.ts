import type { Invocation } from "../base/invocation.ts";
import { type Settings, warnOnce } from "../engine/options.ts";

/** The default lease then fits no timeout: it blocks retries after a short one, and ends while a long one runs. */
export function warnOfNoDeadline(settings: Settings, invocation: Invocation, hint: string): void {
  if (!process.env.AWS_LAMBDA_FUNCTION_NAME || settings.leaseSeconds || invocation.remainingMs() < Infinity) return;
  const reason = `Lambda's deadline is not known, so each attempt holds its key for 300 s. ${hint}, or set \`leaseSeconds\` above the function's timeout.`;
  warnOnce(settings, reason);
}
