import type { Payment } from "./payment.ts";

/** What the provider says of a payment. */
export interface Outcome {
  /** `open`: it can be charged, and has not been. `processing`: the provider does not know yet. */
  status: "open" | "processing" | "authorized" | "succeeded" | "failed" | "refunding" | "refunded" | "refund_failed";
  provider_reference?: string;
  failure_code?: string;
}

/**
 * A refusal is an outcome. A call throws when its outcome is not known, or when the shop itself asked wrongly.
 *
 * The flow leans on one rule, which must hold even after the provider has forgotten `key`: what `open` made is charged,
 * captured and refunded at most once each, and never once it has `failed`.
 */
export interface PaymentProvider {
  /** Gets an id for the payment, and moves no money. `open` or `failed`. */
  open(payment: Payment, key: string): Promise<Outcome>;
  /** Charges, or only authorises if the payment says so. */
  charge(payment: Payment, key: string): Promise<Outcome>;
  /** `failed` only once the authorisation has been let go. */
  capture(payment: Payment, key: string): Promise<Outcome>;
  refund(payment: Payment, key: string): Promise<Outcome>;
  /** Makes any later `charge` fail. If a charge got there first, gives its outcome. */
  cancel(payment: Payment): Promise<Outcome>;
  /** By `provider_reference`; never by a search that can lag. */
  findCharge(payment: Payment): Promise<Outcome>;
  /** `succeeded` while there is no refund. */
  findRefund(payment: Payment): Promise<Outcome>;
  /** Whether all of it was charged, and no refund of all of it is made or on its way. */
  keepsPayment(payment: Payment): Promise<boolean>;
}

/** A verified webhook. It says only which payment to look up: what it tells of that payment may be out of date. */
export interface Notice {
  payment_id: string | undefined;
  provider_reference: string | undefined;
}
