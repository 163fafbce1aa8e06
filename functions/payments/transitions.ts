// Every write to a payment, its order and its reference. The business rules are their conditions.
import { hash } from "node:crypto";
import type { Transaction, WriteOptions } from "lambda-idempotency-kit";
import { ordersTable } from "../orders/order.ts";
import { environment } from "../shared/environment.ts";
import { currentTrace } from "../shared/tracing.ts";
import { type PayableOrder, type Payment, paymentsTable, UNSETTLED_SHARDS } from "./payment.ts";
import type { Outcome } from "./provider.ts";
import { failure, refusal } from "./responses.ts";

type Status = Payment["status"];

const STATUS = { "#status": "status" };

/** Where the provider's word can take a payment. Any other outcome is old news, or none yet. */
const SETTLES_TO: Record<Status, Status[]> = {
  pending: ["authorized", "succeeded", "failed"],
  authorized: ["succeeded", "failed"],
  capturing: ["succeeded", "failed"],
  failed: [],
  succeeded: ["refunded"],
  refunding: ["refunded", "refund_failed"],
  // A bank can send a refund back days later, and a person can then make another.
  refunded: ["refund_failed"],
  refund_failed: ["refunded"],
};

const ORDER_STATUS: Partial<Record<Status, PayableOrder["status"]>> = { succeeded: "paid", failed: "failed" };

/** Takes the reference and the order for this payment alone. */
export function beginPayment(tx: Transaction, payment: Payment): void {
  const { payment_id, order_id } = payment;
  if (payment.reference) {
    const { TableName, Key } = referenceOf(payment);
    tx.put(
      { TableName, Item: { ...Key, payment_id }, ConditionExpression: "attribute_not_exists(reference_id)" },
      { onConditionFailed: refusal("reference_already_used") },
    );
  }
  tx.update(
    {
      TableName: ordersTable(),
      Key: { order_id },
      UpdateExpression: "SET #status = :pending, payment_id = :payment",
      ConditionExpression: "#status IN (:created, :failed)",
      ExpressionAttributeNames: STATUS,
      ExpressionAttributeValues: {
        ":pending": "payment_pending",
        ":payment": payment_id,
        ":created": "created",
        ":failed": "failed",
      },
    },
    { onConditionFailed: (order) => refusal(order?.status === "paid" ? "order_already_paid" : "payment_in_progress") },
  );
  tx.put({ TableName: paymentsTable(), Item: { ...payment, ...unsettled(payment), trace: currentTrace() } });
}

/** From here on, the reconciler can give the payment up only by cancelling it at the provider. */
export function beginCharge(tx: Transaction, { payment_id, provider_reference }: Payment): void {
  tx.update({
    TableName: paymentsTable(),
    Key: { payment_id },
    UpdateExpression: "SET provider_reference = :reference",
    ExpressionAttributeValues: { ":reference": provider_reference },
  });
}

export function beginCapture(tx: Transaction, payment: Payment, key: string, captures: PayableOrder["captures"]): void {
  tx.update(awaitProvider(payment, key, "authorized", "capturing"), { onConditionFailed: refusal("already_captured") });
  tx.update({
    TableName: ordersTable(),
    Key: { order_id: payment.order_id },
    UpdateExpression: "SET captures = :captures",
    ExpressionAttributeValues: { ":captures": captures },
  });
}

export function beginRefund(tx: Transaction, payment: Payment, key: string): void {
  // Only a person can try again, and the caller must not be told that the money is on its way.
  const onConditionFailed =
    payment.status === "refund_failed" ? failure("refund_failed", payment) : refusal("already_refunded");
  tx.update(awaitProvider(payment, key, "succeeded", "refunding"), { onConditionFailed });
}

/** Fails a transaction once a refund has begun. */
export function requireUnrefunded(tx: Transaction, { payment_id }: Payment, onConditionFailed: unknown): void {
  tx.check(
    {
      TableName: paymentsTable(),
      Key: { payment_id },
      ConditionExpression: "#status = :succeeded",
      ExpressionAttributeNames: STATUS,
      ExpressionAttributeValues: { ":succeeded": "succeeded" },
    },
    { onConditionFailed },
  );
}

export function isNews(payment: Payment, outcome: Outcome): boolean {
  return SETTLES_TO[payment.status].includes(outcome.status as Status);
}

/**
 * The one way an outcome is recorded, whether a request, a webhook or the reconciler learned it. Of those who read the
 * same `payment`, one commits, so there is one event. A request that loses reads again, and answers with what won.
 * Returns the payment as it will then be.
 */
export function settle(
  tx: Transaction,
  payment: Payment,
  outcome: Outcome,
  ifOvertaken: WriteOptions = { onConditionFailed: "rerun" },
): Payment {
  if (!isNews(payment, outcome)) return payment;
  const { payment_id, order_id, amount, currency, reference, provider_reference } = payment;
  const { status, failure_code } = outcome as Outcome & { status: Status };
  const version = payment.version + 1;

  tx.update(
    {
      TableName: paymentsTable(),
      Key: { payment_id },
      UpdateExpression: `SET #status = :status, version = :version${failure_code ? ", failure_code = :code" : ""}
      REMOVE unsettled_shard, unsettled_since${failure_code ? "" : ", failure_code"}`,
      // Without a provider's id nothing can have been charged, but only for as long as there is none.
      ConditionExpression: `#status = :seen AND version = :seenVersion
      ${provider_reference ? "" : "AND attribute_not_exists(provider_reference)"}`,
      ExpressionAttributeNames: STATUS,
      ExpressionAttributeValues: {
        ":status": status,
        ":version": version,
        ":code": failure_code,
        ":seen": payment.status,
        ":seenVersion": payment.version,
      },
    },
    ifOvertaken,
  );
  if (ORDER_STATUS[status]) {
    tx.update({
      TableName: ordersTable(),
      Key: { order_id },
      UpdateExpression: "SET #status = :status",
      ConditionExpression: "payment_id = :payment",
      ExpressionAttributeNames: STATUS,
      ExpressionAttributeValues: { ":status": ORDER_STATUS[status], ":payment": payment_id },
    });
  }
  if (status === "failed" && reference) tx.delete(referenceOf(payment));
  tx.emit(
    `payment.${status}`,
    { payment_id, order_id, amount, currency, reference, provider_reference, failure_code },
    { subject: payment_id, version },
  );
  return { ...payment, status, version, failure_code, unsettled_shard: undefined, unsettled_since: undefined };
}

function awaitProvider(payment: Payment, key: string, from: Status, to: Status): Parameters<Transaction["update"]>[0] {
  const { unsettled_shard, unsettled_since } = unsettled(payment);
  const trace = currentTrace();
  return {
    TableName: paymentsTable(),
    Key: { payment_id: payment.payment_id },
    UpdateExpression: `SET #status = :to, latest_key = :key, unsettled_shard = :shard, unsettled_since = :since${trace ? ", #trace = :trace" : " REMOVE #trace"}`,
    ConditionExpression: "#status = :from",
    ExpressionAttributeNames: { ...STATUS, "#trace": "trace" },
    ExpressionAttributeValues: {
      ":from": from,
      ":to": to,
      ":key": key,
      ":shard": unsettled_shard,
      ":since": unsettled_since,
      ":trace": trace,
    },
  };
}

/** Puts the payment in the reconciler's index. */
function unsettled({ payment_id }: Payment): Pick<Payment, "unsettled_shard" | "unsettled_since"> {
  return {
    unsettled_shard: `${Number.parseInt(payment_id.slice(0, 4), 16) % UNSETTLED_SHARDS}`,
    unsettled_since: new Date(Date.now()).toISOString(),
  };
}

function referenceOf({ tenant, reference }: Payment): { TableName: string; Key: { reference_id: string } } {
  return {
    TableName: environment("PAYMENT_REFERENCES_TABLE"),
    Key: { reference_id: hash("sha256", JSON.stringify([tenant, reference])) },
  };
}
