import type { Domain, FunctionDeclaration } from "./declarations.ts";

/** Under API Gateway's 30, with room for a lookup and a call to the provider. */
const TIMEOUT_SECONDS = 25;

const movesMoney = {
  timeoutSeconds: TIMEOUT_SECONDS,
  isIdempotent: true,
  emits: true,
  secrets: ["STRIPE_API_KEY_SECRET"],
} satisfies Partial<FunctionDeclaration>;

export const payments: Domain = {
  tables: [
    {
      name: "Payments",
      variable: "PAYMENTS_TABLE",
      partitionKey: "payment_id",
      indexes: [{ name: "unsettled", partitionKey: "unsettled_shard", sortKey: "unsettled_since" }],
    },
    { name: "PaymentReferences", variable: "PAYMENT_REFERENCES_TABLE", partitionKey: "reference_id" },
  ],
  functions: [
    {
      ...movesMoney,
      name: "CreatePayment",
      entry: "payments/create-payment.ts",
      route: { method: "POST", path: "/payments" },
      tables: {
        ORDERS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENTS_TABLE: ["GetItem", "PutItem", "UpdateItem"],
        PAYMENT_REFERENCES_TABLE: ["PutItem", "DeleteItem"],
      },
    },
    {
      ...movesMoney,
      name: "CapturePayment",
      entry: "payments/capture-payment.ts",
      route: { method: "POST", path: "/orders/{id}/capture" },
      tables: {
        ORDERS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENTS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENT_REFERENCES_TABLE: ["DeleteItem"],
      },
    },
    {
      ...movesMoney,
      name: "RefundPayment",
      entry: "payments/refund-payment.ts",
      route: { method: "POST", path: "/payments/{id}/refund" },
      tables: { PAYMENTS_TABLE: ["GetItem", "UpdateItem"] },
    },
    {
      name: "GetPayment",
      entry: "payments/get-payment.ts",
      timeoutSeconds: 10,
      route: { method: "GET", path: "/payments/{id}" },
      tables: { PAYMENTS_TABLE: ["GetItem"] },
    },
    {
      ...movesMoney,
      name: "PaymentWebhook",
      entry: "payments/payment-webhook.ts",
      route: { method: "POST", path: "/webhooks/stripe", isOpen: true },
      secrets: ["STRIPE_API_KEY_SECRET", "STRIPE_WEBHOOK_SECRET"],
      tables: {
        ORDERS_TABLE: ["UpdateItem"],
        PAYMENTS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENT_REFERENCES_TABLE: ["DeleteItem"],
      },
    },
    {
      ...movesMoney,
      name: "ResumePayments",
      entry: "payments/resume-payments.ts",
      // One request gets half of this, and a run ends before the next.
      timeoutSeconds: 55,
      resumes: true,
      tables: {
        ORDERS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENTS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENT_REFERENCES_TABLE: ["DeleteItem"],
      },
    },
    {
      ...movesMoney,
      name: "ReconcilePayments",
      entry: "payments/reconcile-payments.ts",
      timeoutSeconds: 55,
      everyMinutes: 1,
      tables: {
        ORDERS_TABLE: ["UpdateItem"],
        PAYMENTS_TABLE: ["GetItem", "Query", "UpdateItem"],
        PAYMENT_REFERENCES_TABLE: ["DeleteItem"],
      },
    },
  ],
};
