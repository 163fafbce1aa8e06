import type middy from "@middy/core";
import { type ApiResponse, problem } from "../shared/http.ts";
import { MissingSecretError } from "../shared/secrets.ts";
import { logger } from "../shared/telemetry.ts";
import type { Payment } from "./payment.ts";
import { PAYMENT_PROBLEMS, type PaymentProblemCode } from "./schemas.ts";

export function refusal(code: PaymentProblemCode, more?: Record<string, unknown>): ApiResponse {
  const { status, meaning } = PAYMENT_PROBLEMS[code];
  return problem(status, code, meaning, more);
}

export function failure(code: PaymentProblemCode, { payment_id, failure_code }: Payment): ApiResponse {
  return refusal(code, { payment_id, failure_code });
}

const NOT_THE_CARD = [
  "amount_too_small",
  "amount_too_large",
  "invalid_currency",
  "unknown_customer",
  "customer_required",
];

/** For a payment that has failed. Another card is no cure for an amount under the provider's minimum. */
export function notCharged(payment: Payment): ApiResponse {
  return failure(
    NOT_THE_CARD.includes(`${payment.failure_code}`) ? "payment_not_accepted" : "payment_declined",
    payment,
  );
}

/** A new deployment has no secrets yet, and a bare 500 would not say so. */
export const nameMissingSecret: middy.MiddlewareObj = {
  onError(request) {
    if (!(request.error instanceof MissingSecretError)) return;
    logger.error(request.error.message);
    request.response = refusal("payments_not_configured", { detail: request.error.message });
  },
};
