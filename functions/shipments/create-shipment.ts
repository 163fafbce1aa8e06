import { idempotentBatch } from "lambda-idempotency-kit";
import { z } from "zod";
import { findOrder, ordersTable } from "../orders/order.ts";
import { findPayment, type Payment } from "../payments/payment.ts";
import { stripeProvider } from "../payments/stripe/provider.ts";
import { requireUnrefunded } from "../payments/transitions.ts";
import { environment } from "../shared/environment.ts";
import { kitOptions } from "../shared/kit-options.ts";
import { logger } from "../shared/telemetry.ts";

const PaymentSucceeded = z.object({
  type: z.literal("payment.succeeded"),
  data: z.object({ order_id: z.uuid(), payment_id: z.string() }),
});

/** The event may have waited for hours, and the webhook of a refund in the provider's dashboard can be later still. */
async function isStillPaid(payment: Payment): Promise<boolean> {
  return payment.status === "succeeded" && (!payment.amount || (await stripeProvider()).keepsPayment(payment));
}

/** One shipment for each paid order. The key stops a repeated event, and the condition a second event. */
export const handler = idempotentBatch(
  async (_record, { idempotency: once }) => {
    const { order_id, payment_id } = once.input.data;
    const order = await findOrder(once.tenant, order_id);
    if (!order) throw new Error(`The event's tenant has no order ${order_id}.`);
    const payment = await findPayment(once.tenant, payment_id);
    if (payment?.order_id !== order_id) throw new Error(`Order ${order_id} has no payment ${payment_id}.`);
    if (order.shipment_id) return "already shipped";
    if (!(await isStillPaid(payment))) {
      logger.warn("An order is not shipped, since it is no longer paid in full", { order_id, payment_id });
      return "not paid";
    }
    requireUnrefunded(once, payment, "not paid");

    const shipment_id = once.id("shipment");
    const { tenant, items, shipping_address } = order;
    once.update(
      {
        TableName: ordersTable(),
        Key: { order_id },
        UpdateExpression: "SET shipment_id = :shipment",
        ConditionExpression: "attribute_exists(order_id) AND attribute_not_exists(shipment_id)",
        ExpressionAttributeValues: { ":shipment": shipment_id },
      },
      { onConditionFailed: "already shipped" },
    );
    once.put({
      TableName: environment("SHIPMENTS_TABLE"),
      Item: {
        shipment_id,
        order_id,
        payment_id,
        tenant,
        items,
        shipping_address,
        created_at: new Date().toISOString(),
      },
    });
    once.emit("shipment.created", { shipment_id, order_id }, { subject: shipment_id, version: 1 });
    return "shipped";
  },
  {
    ...kitOptions,
    operation: "shipments.create",
    schema: PaymentSucceeded,
    concurrency: 10,
    onError: (error, { messageId }) =>
      logger.warn("A shipment's message will be retried", { message_id: messageId, reason: `${error}` }),
  },
);
