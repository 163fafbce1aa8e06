import Stripe from "stripe";
import { readSecret } from "../../shared/secrets.ts";
import type { Notice } from "../provider.ts";
import { stripeClient } from "./client.ts";
import { nothingIfMissing } from "./errors.ts";

/** An intent, or one of its charges or refunds. */
interface Subject {
  id?: string;
  payment_intent?: unknown;
  metadata?: Stripe.Metadata | null;
}

/** A snapshot event holds its subject, and a thin event names it. A ping does neither. */
interface SignedEvent {
  data?: { object?: Subject };
  related_object?: { id: string; type: string } | null;
}

/** `undefined` unless Stripe signed these very bytes within the last five minutes. */
export async function stripeNotice(body: Buffer, signature = ""): Promise<Notice | undefined> {
  // Each event destination has a secret of its own, and so has each side of a rotation.
  const secrets = (await readSecret("STRIPE_WEBHOOK_SECRET")).split(/\s+/);
  if (!secrets.some((secret) => isSigned(body, signature, secret))) return undefined;

  const { data, related_object: related }: SignedEvent = JSON.parse(body.toString());
  const subject = related ? await lookUp(related.type, related.id) : data?.object;
  const intentId = typeof subject?.payment_intent === "string" ? subject.payment_intent : undefined;
  // A refund made in the dashboard carries none of our metadata. Its intent does.
  const named = subject?.metadata?.payment_id || !intentId ? subject : await lookUp("payment_intent", intentId);
  return { payment_id: named?.metadata?.payment_id, provider_reference: intentId ?? subject?.id };
}

function isSigned(body: Buffer, signature: string, secret: string): boolean {
  const { webhooks } = Stripe;
  try {
    return webhooks.signature?.verifyHeader(body, signature, secret, webhooks.DEFAULT_TOLERANCE) === true;
  } catch (error) {
    if (error instanceof Stripe.errors.StripeSignatureVerificationError) return false;
    throw error;
  }
}

async function lookUp(type: string, id: string): Promise<Subject | undefined> {
  const { paymentIntents, charges, refunds } = await stripeClient();
  if (type === "payment_intent") return paymentIntents.retrieve(id).catch(nothingIfMissing);
  if (type === "charge") return charges.retrieve(id).catch(nothingIfMissing);
  return type === "refund" ? refunds.retrieve(id).catch(nothingIfMissing) : undefined;
}
