import { z } from "zod";
import { Currency } from "../orders/schemas.ts";

const PaymentRequest = z.strictObject({
  order_id: z.string().min(1).max(64),
  amount: z.int().min(0).describe("The order's total, in whole minor units. Stripe gives IDR two decimals."),
  currency: Currency,
  payment_method: z
    .string()
    .regex(/^[A-Za-z]\w{0,254}$/, "Expected the id of a payment method, such as pm_card_visa.")
    .optional()
    .describe("The provider's token for a card; never the card's number. Needed unless `amount` is 0."),
  customer: z
    .string()
    .regex(/^cus_\w{1,250}$/, "Expected the id of a customer, such as cus_sandbox_alice.")
    .optional()
    .describe("For a saved card: the provider's customer who holds it, whose `metadata.tenant` must name the caller."),
  reference: z
    .string()
    .trim()
    .min(1)
    .max(128)
    .refine((text) => !/[\p{Cc}\p{Cs}]/u.test(text), "Expected text without control characters.")
    .optional()
    .describe("Such as an invoice number. A caller can pay each reference once."),
  capture: z.boolean().default(true).describe("`false` only authorises."),
});

export const NewPayment = PaymentRequest.refine(({ amount, payment_method }) => !amount || payment_method, {
  path: ["payment_method"],
  error: "Expected the id of a payment method, such as pm_card_visa.",
});

export type NewPayment = z.infer<typeof NewPayment>;

/** Captures and refunds are in full. Ignoring an `amount` would move more money than was asked for. */
export const NoOptions = z.strictObject({}).nullish();

export const PaymentView = z.object({
  payment_id: z.uuid(),
  status: z.enum([
    "pending",
    "authorized",
    "capturing",
    "succeeded",
    "failed",
    "refunding",
    "refunded",
    "refund_failed",
  ]),
  amount: z.int(),
  provider_reference: z.string().optional().describe("The provider's id. Absent until the provider has given one."),
  order_id: z.uuid(),
  currency: z.string(),
  reference: z.string().optional(),
  failure_code: z.string().optional().describe("The provider's reason, or `abandoned`."),
  created_at: z.iso.datetime(),
});

export type PaymentView = z.infer<typeof PaymentView>;

/** The problems that payment routes add to the kit's own and to `order_not_found`. Each 4xx but 403 is stored with its key. */
export const PAYMENT_PROBLEMS = {
  payment_not_found: { status: 404, meaning: "There is no such payment." },
  amount_mismatch: { status: 422, meaning: "The amount is not the order's total, or not in its currency." },
  unexpected_query: { status: 422, meaning: "Captures and refunds are in full, and take no query." },
  payment_declined: { status: 402, meaning: "Nothing was charged. Pay again with a new key." },
  payment_not_accepted: {
    status: 422,
    meaning: "The provider does not take this amount, currency or customer. The card was not tried.",
  },
  order_already_paid: { status: 409, meaning: "The order has been paid." },
  payment_in_progress: { status: 409, meaning: "Another payment of this order is pending or authorised." },
  reference_already_used: { status: 409, meaning: "Another payment with this reference is paid or under way." },
  not_authorized: { status: 409, meaning: "The order has no authorisation to capture." },
  already_captured: { status: 409, meaning: "The order's payment has been captured, or is being captured." },
  not_refundable: { status: 409, meaning: "Only a payment that has taken money can be refunded." },
  already_refunded: { status: 409, meaning: "This payment has had its one refund." },
  refund_failed: { status: 402, meaning: "The provider did not make the refund." },
  insufficient_scope: { status: 403, meaning: "A refund needs a token with the scope payments/refund." },
  invalid_signature: { status: 400, meaning: "The webhook's signature is missing, wrong or too old." },
  payments_not_configured: { status: 503, meaning: "A secret that payments need has not been set." },
} as const;

export type PaymentProblemCode = keyof typeof PAYMENT_PROBLEMS;
