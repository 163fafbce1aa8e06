import type Stripe from "stripe";
import type { Payment } from "../payment.ts";
import type { Outcome, PaymentProvider } from "../provider.ts";
import { stripeClient } from "./client.ts";
import { nothingIfMissing, refusalCode, rethrow } from "./errors.ts";

const STATUSES: Record<string, Outcome["status"]> = {
  requires_confirmation: "open",
  requires_action: "open",
  requires_capture: "authorized",
  succeeded: "succeeded",
  canceled: "failed",
  // A decline takes the card off the intent, and `charge` sends none, so this too is final.
  requires_payment_method: "failed",
};

export async function stripeProvider(): Promise<PaymentProvider> {
  const { customers, paymentIntents, refunds } = await stripeClient();

  async function findCharge(payment: Payment): Promise<Outcome> {
    return outcomeOf(await paymentIntents.retrieve(intentOf(payment)).catch(rethrow));
  }

  /** A refusal may only mean that an earlier call did the work, so the intent has the last word. */
  async function cancel(payment: Payment): Promise<Outcome> {
    const made = await paymentIntents
      .cancel(intentOf(payment), { cancellation_reason: "abandoned" })
      .catch(refusalCode);
    return typeof made === "string" ? findCharge(payment) : outcomeOf(made);
  }

  /** A refusal can leave the intent as it was, in `from`. It is a failure only once nothing can charge the intent. */
  async function advance(
    payment: Payment,
    from: Outcome["status"],
    call: Promise<Stripe.PaymentIntent>,
  ): Promise<Outcome> {
    const made = await call.catch(refusalCode);
    if (typeof made !== "string") return outcomeOf(made);
    const found = await findCharge(payment);
    if (found.status !== from) return found;
    const closed = await cancel(payment);
    return closed.status === "failed" ? { ...closed, failure_code: made } : closed;
  }

  async function findRefund(payment: Payment): Promise<Outcome> {
    const all = await refunds
      .list({ payment_intent: intentOf(payment) })
      .autoPagingToArray({ limit: 1000 })
      .catch(rethrow);
    const isCoveredBy = (statuses: string[]): boolean =>
      all.reduce((sum, { status, amount }) => sum + (statuses.includes(`${status}`) ? amount : 0), 0) >= payment.amount;
    if (isCoveredBy(["succeeded"])) return { status: "refunded" };
    if (isCoveredBy(["succeeded", "pending", "requires_action"])) return { status: "refunding" };
    // A refund that someone tried in the dashboard says nothing of ours, which may still be on its way.
    const failed = all.find(
      ({ status, metadata }) =>
        (status === "failed" || status === "canceled") && (metadata?.payment_id || payment.status === "refunded"),
    );
    return failed ? { status: "refund_failed", failure_code: failed.failure_reason } : { status: "succeeded" };
  }

  /** The ids of a customer and a card are no secret: whoever learns them must not be able to spend with them. */
  async function isPayers(customer: string, tenant: string): Promise<boolean> {
    const found = await customers.retrieve(customer).catch(nothingIfMissing);
    return found !== undefined && !found.deleted && found.metadata.tenant === tenant;
  }

  return {
    findCharge,
    findRefund,
    cancel,

    async keepsPayment(payment) {
      const [intent, refund] = await Promise.all([
        paymentIntents.retrieve(intentOf(payment)).catch(rethrow),
        findRefund(payment),
      ]);
      // The dashboard can capture a part of an authorisation.
      return intent.amount_received >= payment.amount && refund.status === "succeeded";
    },

    async open({ payment_id, order_id, tenant, amount, currency, payment_method, customer, capture }, idempotencyKey) {
      if (customer && !(await isPayers(customer, tenant)))
        return { status: "failed", failure_code: "unknown_customer" };
      const intent: Stripe.PaymentIntentCreateParams = {
        amount,
        currency: currency.toLowerCase(),
        payment_method,
        customer,
        allowed_payment_method_types: ["card"],
        capture_method: capture ? "automatic" : "manual",
        metadata: { payment_id, order_id },
      };
      return paymentIntents
        .create(intent, { idempotencyKey })
        .catch((error: Stripe.errors.StripeError) => {
          // Stripe replays a 500 for a day. A spare intent is harmless, since only the stored one is ever confirmed.
          if (error.statusCode !== 500 || !error.headers?.["idempotent-replayed"]) throw error;
          return paymentIntents.create(intent);
        })
        .then(outcomeOf, (error) => ({ status: "failed", failure_code: refusalCode(error) }));
    },

    charge(payment, idempotencyKey) {
      const options = { error_on_requires_action: true };
      return advance(payment, "open", paymentIntents.confirm(intentOf(payment), options, { idempotencyKey }));
    },

    capture(payment, idempotencyKey) {
      return advance(payment, "authorized", paymentIntents.capture(intentOf(payment), {}, { idempotencyKey }));
    },

    async refund(payment, idempotencyKey) {
      const refund = { payment_intent: intentOf(payment), metadata: { payment_id: payment.payment_id } };
      const made = await refunds.create(refund, { idempotencyKey }).catch(refusalCode);
      if (typeof made !== "string" && made.status === "succeeded") return { status: "refunded" };
      const found = await findRefund(payment);
      const isRefused = typeof made === "string" && made !== "charge_already_refunded";
      return isRefused && found.status === "succeeded" ? { status: "refund_failed", failure_code: made } : found;
    },
  };
}

function intentOf({ payment_id, provider_reference }: Payment): string {
  if (!provider_reference) throw new Error(`Payment ${payment_id} has not been opened at Stripe.`);
  return provider_reference;
}

function outcomeOf({ id, status, last_payment_error: error, cancellation_reason }: Stripe.PaymentIntent): Outcome {
  const outcome: Outcome = { status: STATUSES[status] ?? "processing", provider_reference: id };
  if (outcome.status !== "failed") return outcome;
  // Not `decline_code`, which would tell a thief that the card is reported stolen.
  return { ...outcome, failure_code: error?.code ?? (cancellation_reason === "abandoned" ? "abandoned" : "canceled") };
}
