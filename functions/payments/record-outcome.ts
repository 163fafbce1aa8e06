import type { Context } from "aws-lambda";
import { IdempotencyError, idempotent } from "lambda-idempotency-kit";
import { kitOptions } from "../shared/kit-options.ts";
import { inTrace } from "../shared/tracing.ts";
import { latest, type Payment } from "./payment.ts";
import type { Outcome } from "./provider.ts";
import { isNews, settle } from "./transitions.ts";

interface News {
  payment: Payment;
  outcome: Outcome;
}

/** Under the tenant, key and trace of the request that asked for it, so that the event does not depend on who learned the outcome. */
const commit = idempotent<News>(
  ({ payment, outcome }, { idempotency: once }) => {
    settle(once, payment, outcome, {});
  },
  {
    ...kitOptions,
    operation: "payments.settle",
    tenant: ({ payment }) => payment.tenant,
    key: ({ payment }) => payment.latest_key ?? payment.idempotency_key,
    resource: ({ payment }) => `${payment.payment_id}/${payment.version}`,
    fingerprint: () => null,
    reserve: "at-commit",
  },
);

/** Settles a payment outside its own request. Returns it as it is then stored, whoever won. */
export async function recordOutcome(payment: Payment, outcome: Outcome, context: Context): Promise<Payment> {
  if (!isNews(payment, outcome)) return payment;
  await inTrace(payment.trace, () => commit({ payment, outcome }, context)).catch((error) => {
    if (!(error instanceof IdempotencyError && error.code === "business_conflict")) throw error;
  });
  return latest(payment);
}
