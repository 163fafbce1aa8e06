import { callerIdentity, type Idempotency, type Recovery, type StepOptions } from "lambda-idempotency-kit";
import { kitOptions } from "../shared/kit-options.ts";
import { logger } from "../shared/telemetry.ts";
import { conclude } from "./conclude.ts";
import { latest, type Payment } from "./payment.ts";
import type { Outcome } from "./provider.ts";
import { stripeProvider } from "./stripe/provider.ts";

/** An OAuth client pays for its own orders, as a user does, so `tenant` says that each identity is one caller. */
export const paymentOptions = { ...kitOptions, tenant: callerIdentity, ttlSeconds: 7 * 86_400, resumable: true };

const STEP_TIMEOUT_MS = 8000;
/** No news to `settle`, which leaves the stored payment as it is. */
const ALREADY_SETTLED: Outcome = { status: "processing" };

interface ProviderCall {
  prepare: StepOptions<Outcome>["prepare"];
  call(key: string): Promise<Outcome>;
  find(key: string): Promise<Outcome>;
  /** What `find` shows while the call has had no effect. */
  untouched?: Outcome["status"];
}

/** A step that ends only on the provider's definite answer. Under the resumer it concludes the payment instead. */
export function providerStep(
  { isResumed }: Pick<Idempotency, "isResumed">,
  payment: Payment,
  { prepare, call, find, untouched }: ProviderCall,
): StepOptions<Outcome> {
  const about = { payment_id: payment.payment_id, provider_reference: payment.provider_reference };

  async function ask(
    question: ProviderCall["call"],
    key: string,
    signal: AbortSignal,
    message: string,
  ): Promise<Recovery<Outcome>> {
    const deadlineMs = Date.now() + STEP_TIMEOUT_MS;
    // A webhook or the reconciler may have settled it, and a payment that was given up must not be charged.
    // This read follows `prepare`, so whoever gives it up later knows the provider's id, and cancels it there first.
    const stored = await latest(payment);
    if (!stored.unsettled_since) return { done: ALREADY_SETTLED };
    // A machine that was paused during that read wakes before its timers fire, so the clock is asked too.
    if (signal.aborted || Date.now() > deadlineMs) return "unknown";
    try {
      const outcome = await (isResumed ? conclude(await stripeProvider(), stored) : question(key));
      logger.info(message, { ...about, ...outcome });
      if (outcome.status === "processing") return "unknown";
      if (outcome.status !== untouched) return { done: outcome };
      // The resumer would close the key, while the call that `conclude` made may yet show.
      return isResumed ? "unknown" : "not-done";
    } catch (error) {
      logger.warn("The provider's answer is not known", { ...about, reason: `${error}` });
      throw error;
    }
  }

  return {
    timeoutMs: STEP_TIMEOUT_MS,
    prepare,
    async run(key, signal) {
      const answer = await ask(call, key, signal, "The provider answered");
      if (typeof answer === "string") throw new Error("The provider has not decided.");
      return answer.done;
    },
    recover: (key, signal) => ask(find, key, signal, "A retry asked the provider"),
  };
}
