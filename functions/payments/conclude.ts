import { hasBeenPaid, type Payment } from "./payment.ts";
import type { Outcome, PaymentProvider } from "./provider.ts";

export function findOutcome(provider: PaymentProvider, payment: Payment): Promise<Outcome> {
  return hasBeenPaid(payment) ? provider.findRefund(payment) : provider.findCharge(payment);
}

/**
 * Ends an unsettled payment whose client has gone, and starts no charge. A frozen attempt may still call the provider,
 * so "not done yet" is never taken for "not done": a charge is called off there, and a capture or a refund, which
 * cannot be, is carried through.
 */
export async function conclude(provider: PaymentProvider, payment: Payment): Promise<Outcome> {
  // An attempt charges only after it has stored the provider's id, and then seen the payment still pending.
  if (!payment.provider_reference) return { status: "failed", failure_code: "abandoned" };
  const outcome = await findOutcome(provider, payment);
  // Not the step's key, with which the provider may have stored a 500.
  const key = `${payment.payment_id}-${payment.status}`;
  if (outcome.status === "open") return provider.cancel(payment);
  if (outcome.status === "authorized" && payment.status === "capturing") return provider.capture(payment, key);
  if (outcome.status === "succeeded" && payment.status === "refunding") return provider.refund(payment, key);
  return outcome;
}
