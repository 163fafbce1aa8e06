// Whose fault an error of Stripe's is: the payer's, the shop's, or nobody's yet.
import Stripe from "stripe";
import { logger, recordCount } from "../../shared/telemetry.ts";

type StripeError = Stripe.errors.StripeError;

/** Codes about the card, the amount, or what has already become of the payment. */
const ABOUT_THE_PAYMENT =
  /^(amount_too_|card_|charge_|payment_method_|refund_disputed_|payment_intent_(unexpected_state|authentication_failure|payment_attempt_))/;

/** The code of a definite no to this payment. Any other error is thrown, and leaves the payment undecided. */
export function refusalCode(error: StripeError): string {
  const code = refusalIn(error);
  if (!code) return rethrow(error);
  logger.info("Stripe refused a call", logged(error));
  return code;
}

/** For a lookup. */
export function nothingIfMissing(error: StripeError): undefined {
  return error.code === "resource_missing" ? undefined : rethrow(error);
}

/** Raises the errors that no retry cures: a parameter that the shop got wrong, or its API key. */
export function rethrow(error: StripeError): never {
  if ([400, 401, 403, 404].includes(error.statusCode ?? 0)) {
    logger.error("Stripe rejected the shop's own request", logged(error));
    recordCount("ProviderRejections", 1);
  }
  throw error;
}

function refusalIn(error: StripeError): string | undefined {
  const { code, param, message } = error;
  if (error instanceof Stripe.errors.StripeCardError) return code ?? "card_declined";
  if (!(error instanceof Stripe.errors.StripeInvalidRequestError) || code === "parameter_unknown") return undefined;
  if (param === "currency" && !code) return "invalid_currency";
  if (param === "customer") return code === "parameter_missing" ? "customer_required" : "unknown_customer";
  if (param === "payment_method") return code === "parameter_missing" ? "customer_required" : (code ?? "refused");
  if (code) return ABOUT_THE_PAYMENT.test(code) ? code : undefined;
  // A card's token that has been spent is told by its message alone.
  return !param && message.includes("PaymentMethod") ? "refused" : undefined;
}

/** The message can quote the request. The id finds it in Stripe's own log. */
function logged({ statusCode, code, param, requestId }: StripeError): Record<string, unknown> {
  return { status: statusCode, code, param, stripe_request_id: requestId };
}
