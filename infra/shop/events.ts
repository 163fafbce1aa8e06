import type { Domain } from "./declarations.ts";

/** A standard queue with a dead-letter queue, fed by one rule on the shop's bus and read by one function. */
export interface QueueDeclaration {
  name: string;
  /** The `detail-type`s that its rule matches. Default: every event from `EVENT_SOURCE`. */
  eventTypes?: string[];
  /** The function that reads it. It reports partial batch failures. */
  consumer: string;
  /** The environment variable that gives the consumer the queue's URL. */
  urlVariable?: string;
  batchSize: number;
  visibilityTimeoutSeconds: number;
  /** A message that fails this often goes to the dead-letter queue. */
  maxReceiveCount: number;
}

/** The `source` of the shop's events on its bus. */
export const EVENT_SOURCE = "shop";

export const shopQueues: QueueDeclaration[] = [
  {
    name: "Shipments",
    eventTypes: ["payment.succeeded"],
    consumer: "CreateShipment",
    batchSize: 10,
    visibilityTimeoutSeconds: 180,
    maxReceiveCount: 10,
  },
  {
    name: "Webhooks",
    consumer: "DeliverWebhook",
    urlVariable: "WEBHOOK_QUEUE_URL",
    batchSize: 10,
    visibilityTimeoutSeconds: 180,
    // With the delivery's backoff, an endpoint has more than a day to come back.
    maxReceiveCount: 12,
  },
];

export const events: Domain = {
  tables: [
    { name: "Shipments", variable: "SHIPMENTS_TABLE", partitionKey: "shipment_id" },
    { name: "WebhookEndpoints", variable: "WEBHOOK_ENDPOINTS_TABLE", partitionKey: "tenant" },
  ],
  functions: [
    {
      name: "CreateShipment",
      entry: "shipments/create-shipment.ts",
      timeoutSeconds: 30,
      isIdempotent: true,
      emits: true,
      tables: {
        ORDERS_TABLE: ["GetItem", "UpdateItem"],
        PAYMENTS_TABLE: ["GetItem", "ConditionCheckItem"],
        SHIPMENTS_TABLE: ["PutItem"],
      },
      secrets: ["STRIPE_API_KEY_SECRET"],
    },
    {
      name: "DeliverWebhook",
      entry: "events/deliver-webhook.ts",
      timeoutSeconds: 30,
      tables: { WEBHOOK_ENDPOINTS_TABLE: ["GetItem"] },
      secrets: ["WEBHOOK_MASTER_SECRET"],
    },
  ],
};
